"""Turns a torch function into a native one. Nothing here knows Pyro or the samplers."""
