function: pipeline.data.generators:counts
seed: 0
rows: 300
test_rows: 1000
features: 4
