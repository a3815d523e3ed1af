name: negative_binomial
path: pipeline.models.counts:negative_binomial
prior_scale: 1.0  # in the log of the mean per sd of a feature
