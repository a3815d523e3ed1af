"""Runs a model at posterior draws."""
