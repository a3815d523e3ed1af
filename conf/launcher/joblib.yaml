# @package _global_
# Several jobs at once on this machine, which share its cores.
defaults:
  - override /hydra/launcher: joblib

hydra:
  launcher:
    n_jobs: -1  # -1: as many as there are cores for
