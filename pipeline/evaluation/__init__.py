"""Diagnostics, scores and the verdict: NumPy and SciPy."""
