guide: auto_normal   # auto_normal, full_rank, low_rank, delta, laplace, flow or inverse_gamma
steps: null          # null: until it has converged
learning_rate: null  # null: lowered as the fit settles
particles: null
batch_size: null     # null: all rows
estimator: plain     # or flipout or local: each row gets its own weight noise
average_last: 0.25   # the reported guide averages this share of the iterates
init_loc: prior      # starting means: prior, normal (random draws) or a number
init_scale: null
rank: null           # of the low_rank guide
draws: 4000
