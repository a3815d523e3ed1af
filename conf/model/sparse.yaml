name: sparse
path: pipeline.models.linear:sparse
prior_scale: 2.5  # of the weights that escape shrinkage, in sds of the target per sd of a feature
