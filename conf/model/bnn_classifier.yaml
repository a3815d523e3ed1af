# @package _global_
model:
  name: bnn_classifier
  path: pipeline.models.network:classifier
  hidden: [50]
  activation: tanh      # rbf, relu, sin or tanh

# A network's trajectories fill any depth, and its predictions settle long before its weights.
nuts:
  warmup: 300
  draws: 300
  max_depth: 7
  target_accept: 0.9
  metric: diagonal
