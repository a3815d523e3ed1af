"""Fit methods and prediction: the one place that knows Pyro's handlers."""
