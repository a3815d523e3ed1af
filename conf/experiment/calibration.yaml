# @package _global_
# Simulation-based calibration. The data give the design; the model simulates the rest.
defaults:
  - override /data: linear
  - override /model: linreg

calibration:
  datasets: 1000
nuts:
  warmup: 200
  draws: 200
