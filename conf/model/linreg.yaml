name: linreg
path: pipeline.models.linear:linreg
prior_scale: 1.0
