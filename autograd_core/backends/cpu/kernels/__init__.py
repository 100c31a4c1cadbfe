"""The kernels other than GEMM and convolution, one family per module."""
