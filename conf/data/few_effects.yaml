function: pipeline.data.generators:few_effects
seed: 0
rows: 100
test_rows: 1000
features: 40
effects: 3
