"""Pyrometer beside Pyro, NumPyro and nutpie: `python -m benchmarks --help`."""
