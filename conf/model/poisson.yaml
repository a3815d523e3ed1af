name: poisson
path: pipeline.models.counts:poisson
prior_scale: 1.0  # in the log of the mean per sd of a feature
