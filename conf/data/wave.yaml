function: pipeline.data.generators:wave
seed: 0
rows: 300
test_rows: 1000
