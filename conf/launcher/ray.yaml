# @package _global_
# A private Ray on this machine; or, given its address, a running cluster.
defaults:
  - override /hydra/launcher: ray

hydra:
  launcher:
    ray:
      init:
        address: ${oc.env:RAY_ADDRESS,local}
        _node_ip_address: 127.0.0.1
        include_dashboard: false
        logging_level: error
      remote:
        num_cpus: 1  # for each job, unless cores is set
