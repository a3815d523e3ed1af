# @package _global_
# Uncertainty where there are no data.
defaults:
  - override /data: cosine
  - override /model: bnn_fixed

svi:
  steps: 1000
  learning_rate: 0.1
  particles: 20
  init_loc: normal
  init_scale: 0.36787944  # exp(-1)
  average_last: 0.0
nuts:
  warmup: 500
  draws: 500
  max_depth: 8
