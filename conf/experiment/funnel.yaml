# @package _global_
# What a Gaussian guide gets wrong.
defaults:
  - override /data: none
  - override /model: funnel

svi:
  steps: 2000
  learning_rate: 0.1
  particles: 2000
  init_loc: -1.0
  init_scale: 0.006737947  # exp(-5)
