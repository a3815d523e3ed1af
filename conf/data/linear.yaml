function: pipeline.data.synthetic:linear_rows
seed: 111
rows: 100
test_rows: 1000
features: 4
noise: 1.0
