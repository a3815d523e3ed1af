"""Errors whose message is all that a user needs."""


class PyrometerError(Exception):
    """Bad input or settings. The command line prints the message with no traceback."""


class ModelError(PyrometerError):
    """A model that cannot be fitted as written. The message names the site."""
