"""A recorded graph as batched torch kernels, for a GPU. The tests run the same code on the CPU."""
