"""Convolution algorithms. `direct` has the entry points, and selects the algorithm."""
