"""The execution backends: NumPy defines every op, and native kernels replace it for large arrays."""
