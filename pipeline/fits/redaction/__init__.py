"""Copies of a fit's records that hold no row of its data, for a tracking store that is not a local file."""
