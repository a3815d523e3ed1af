chains: 4
warmup: 1000
draws: null
step_size: null      # a number: nothing adapts, and warm-up is only burn-in
leapfrog_steps: 10
target_accept: 0.8
metric: auto
init: prior
non_centred: false
