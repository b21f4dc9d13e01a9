"""The kernel and its drivers: Numba loops, CUDA, and whole arrays."""
