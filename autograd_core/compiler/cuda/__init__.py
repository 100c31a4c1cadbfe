"""The CUDA backend of the compiler: each consecutive sequence of native instructions becomes one CUDA graph."""
