"""Plain Pyro functions, written as a user would."""
