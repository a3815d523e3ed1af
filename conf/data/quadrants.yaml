function: pipeline.data.generators:quadrants
seed: 0
rows: 300
test_rows: 1000
