name: robust
path: pipeline.models.linear:robust
prior_scale: 2.5  # in sds of the target per sd of a feature
