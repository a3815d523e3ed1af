"""The Streamlit dashboard. It reads MLflow alone, and never imports torch, Pyro, Numba or Hydra."""
