function: pipeline.data.synthetic:cosine_with_gap
seed: 0
rows: 40
test_rows: 200
noise: 0.1
