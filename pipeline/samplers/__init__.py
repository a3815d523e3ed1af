"""NUTS, HMC and Adam as native loops over a Density. Nothing here knows Pyro."""
