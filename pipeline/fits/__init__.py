"""The Python calls, and what a fit can do: be judged, saved, loaded and asked to predict."""
