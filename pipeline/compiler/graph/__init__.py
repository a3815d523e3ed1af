"""What a recorded function computes: a graph of a few tensor primitives, simplified as it is built."""
