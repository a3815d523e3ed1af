"""What the stages hand to each other, and its files: NumPy only, no torch, no pickle."""
