"""These numba kernels speed up the CNN encoder, attention and the search for KB paths on the CPU."""
