# @package _global_
model:
  name: hierarchical
  path: pipeline.models.hierarchical:hierarchical
  slopes: true      # false: only the intercept varies by group
  prior_scale: 2.5  # in sds of the target per sd of a feature

# The function's own `defaults`, which say why. They stand here too so that --help needs no torch.
nuts:
  target_accept: 0.95
