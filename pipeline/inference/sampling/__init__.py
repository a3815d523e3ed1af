"""NUTS and HMC on a model, by either engine."""
