# @package _global_
# A rehearsal of the Slurm launcher on this machine. It starts all jobs at once, so keep them few.
defaults:
  - override /hydra/launcher: submitit_local

hydra:
  launcher:
    submitit_folder: .submitit/%j
