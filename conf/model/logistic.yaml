name: logistic
path: pipeline.models.classes:logistic
prior_scale: 2.5  # in log odds per sd of a feature
