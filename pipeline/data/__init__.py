"""Synthetic generators, and readers of users' files."""
