"""Nodes for the ops whose NumPy definitions write to memory, or are not elementwise."""

from autograd_core.backends.cuda.lowering import indexing, products, reductions  # which register NumPy's functions
