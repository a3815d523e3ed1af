# @package _global_
# linreg with little noise, and an inverse-gamma guide on its variance.
defaults:
  - override /data: linear
  - override /model: linreg

data:
  noise: 0.2
svi:
  guide: inverse_gamma
  steps: 600  # 300 epochs of two batches
  learning_rate: 0.02
  batch_size: 50
