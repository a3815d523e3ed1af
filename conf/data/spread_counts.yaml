function: pipeline.data.generators:spread_counts
seed: 0
rows: 300
test_rows: 1000
features: 4
concentration: 2.0
