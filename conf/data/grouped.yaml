function: pipeline.data.generators:grouped
seed: 0
rows: 600
test_rows: 1000
features: 2
groups: 20
