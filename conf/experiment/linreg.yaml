# @package _global_
# MCMC beside SVI, on a posterior that is known exactly.
defaults:
  - override /data: linear
  - override /model: linreg

svi:
  steps: 2000
  learning_rate: 0.005
  batch_size: 50
hmc:
  step_size: 0.01
  leapfrog_steps: 10
  warmup: 5000
  draws: 10000
  init: zeros
