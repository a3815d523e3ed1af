# @package _global_
model:
  name: bnn
  path: pipeline.models.network:network
  hidden: [50]
  activation: tanh      # rbf, relu, sin or tanh
  varying_noise: false  # true: the noise depends on the features

# The function's own `defaults`, which say why. They stand here too so that --help needs no torch.
nuts:
  warmup: 300
  draws: 300
  max_depth: 7
  target_accept: 0.9
  metric: diagonal
svi:
  steps: 20000
  learning_rate: 0.003
  batch_size: 128
  init_loc: normal
  init_scale: 0.01
  draws: 1000
