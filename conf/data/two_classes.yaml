function: pipeline.data.generators:two_classes
seed: 0
rows: 400
test_rows: 1000
features: 4
