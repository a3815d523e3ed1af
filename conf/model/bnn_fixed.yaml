name: bnn_fixed
path: pipeline.models.network:fixed_scale_network
hidden: [10, 10]
activation: rbf  # rbf, relu, sin or tanh
prior_variance: 50.0
noise_variance: 0.005
