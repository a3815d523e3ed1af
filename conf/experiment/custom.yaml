# @package _global_
# Your own Pyro function: set model.path, and data.path or data.function for its arguments.
defaults:
  - override /data: json
  - override /model: custom
