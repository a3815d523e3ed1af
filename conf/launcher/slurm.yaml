# @package _global_
# One Slurm job array. The login node and the compute nodes must share the working directory.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  launcher:
    name: pyrometer
    submitit_folder: .submitit/%j  # each job's log
    partition: null
    cpus_per_task: 4               # one for each chain, unless cores is set
    mem_gb: 8
    timeout_min: 60
    max_num_timeout: 3             # a job that runs out of time is queued again, and resumes from its checkpoint
    array_parallelism: 64
