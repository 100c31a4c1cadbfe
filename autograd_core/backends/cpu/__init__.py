"""Vectorized CPU kernels, written as Python loops and compiled by LLVM on first use.

`builder` is the kernel language, and `runtime` compiles kernels and runs their chunks on a thread pool. `gemm`, `conv`
and `kernels` contain the kernels, and `entry_points` lists those that the rest of the engine calls. Sizes are run-time
arguments, so a new shape reuses the compiled kernels.
"""
