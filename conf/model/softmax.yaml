name: softmax
path: pipeline.models.classes:softmax
prior_scale: 2.5  # in log odds per sd of a feature
