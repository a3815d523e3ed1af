"""A user's Pyro function as a log density over one unconstrained vector."""
