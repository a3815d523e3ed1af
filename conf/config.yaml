defaults:
  - _self_
  - method@svi: svi
  - method@nuts: nuts
  - method@hmc: hmc
  - data: none
  - model: custom
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

name: null            # of the MLflow experiment; null: that of the experiment file
methods: [svi, nuts]  # any of svi, nuts and hmc; or [auto]
seed: 0               # of the fit; data.seed makes and splits the data
engine: auto          # auto, compiled or pyro
device: auto          # auto, cpu or cuda
precision: float64    # of the arithmetic on a GPU: float64 or float32
cores: null           # null: all
judge: auto           # what the verdict is about: auto, parameters or predictions
out: null             # null: results/<name>
stage: all            # DVC runs data, fit and evaluate apart
tracking:
  uri: null           # null: MLFLOW_TRACKING_URI, else ./mlflow.db
  log_data: false     # true: a store that is not a local file also gets your data's rows
calibration:
  datasets: null      # a number: fit that many data sets simulated from the model

hydra:
  output_subdir: null
  run:
    dir: .
  job:
    chdir: false
  help:
    template: |
      Fit a Pyro model several ways, and learn which posterior to trust.

        python -m pipeline +experiment=bnn
        python -m pipeline +experiment=linreg 'methods=[svi,nuts]' seed=3 out=results/try
        python -m pipeline +experiment=table data.path=houses.csv data.target=price model=bnn
        python -m pipeline +experiment=custom model.path=mine.py:model data.path=data.json
        python -m pipeline -m +experiment=linreg seed=0,1,2 launcher=joblib

      Choices (+experiment=..., data=..., model=..., launcher=...):

      $APP_CONFIG_GROUPS
      Settings (key=value; add +experiment=... to --help to see that experiment's):

      $CONFIG
      `pyrometer dashboard` compares the runs. --hydra-help lists Hydra's own flags.
