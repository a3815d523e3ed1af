"""One job of the command line: its settings, model and data, output and tracking."""
