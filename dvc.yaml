# Each experiment runs as three stages of the one command line. A stage that DVC skips, or restores from its
# cache, logs no MLflow run. DVC cannot know which of your files an experiment reads, so the data stage always
# runs, and its outputs change if the data or the model have.
vars:
  - experiments: {funnel: {}, bnn: {}, linreg: {}}

stages:
  data:
    foreach: ${experiments}
    do:
      cmd: python -m pipeline +experiment=${key} stage=data
      always_changed: true
      outs:
        - results/${key}/dataset.npz
        - results/${key}/inputs.json

  fit:
    foreach: ${experiments}
    do:
      cmd: python -m pipeline +experiment=${key} stage=fit
      deps:
        - pipeline
        - conf/method
        - conf/model
        - results/${key}/dataset.npz
        - results/${key}/inputs.json
      params:
        - conf/config.yaml:
        - conf/experiment/${key}.yaml:
      outs:
        - results/${key}/draws

  evaluate:
    foreach: ${experiments}
    do:
      cmd: python -m pipeline +experiment=${key} stage=evaluate
      deps:
        - pipeline
        - results/${key}/dataset.npz
        - results/${key}/draws
      params:
        - conf/config.yaml:
        - conf/experiment/${key}.yaml:
      outs:
        - results/${key}/svi
        - results/${key}/nuts
        - results/${key}/report.html
        - results/${key}/config.yaml
      metrics:
        - results/${key}/summary.json

plots:
  - funnel ELBO: {x: step, y: {results/funnel/svi/elbo.csv: elbo}}
  - bnn ELBO: {x: step, y: {results/bnn/svi/elbo.csv: elbo}}
  - linreg ELBO: {x: step, y: {results/linreg/svi/elbo.csv: elbo}}
  - bnn coverage:
      x: level
      y: {results/bnn/svi/coverage.csv: coverage, results/bnn/nuts/coverage.csv: coverage}
  - linreg coverage:
      x: level
      y: {results/linreg/svi/coverage.csv: coverage, results/linreg/nuts/coverage.csv: coverage}
