"""NumPy's ufuncs and functions on Tensors."""
