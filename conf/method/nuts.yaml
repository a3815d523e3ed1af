chains: 4
warmup: 1000
draws: null          # a chain; null: 1,000, and more if only draws are lacking
target_accept: 0.8
max_depth: 10
metric: auto         # auto, diagonal, low_rank or dense
init: prior          # or zeros, in the unconstrained space
non_centred: false
