"""Kernel compilation for the host processor, and kernel launch on the thread pool."""
