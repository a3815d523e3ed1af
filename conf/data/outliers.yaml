function: pipeline.data.generators:outliers
seed: 0
rows: 300
test_rows: 1000
features: 4
degrees: 3.0
