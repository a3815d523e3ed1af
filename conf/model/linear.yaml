name: linear
path: pipeline.models.linear:linear
prior_scale: 2.5  # in sds of the target per sd of a feature
