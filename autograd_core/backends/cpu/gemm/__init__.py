"""GEMM (C = A B, with A of m × k and B of k × n): packing, cache blocking and the register-tiled microkernel.

The names follow BLIS. A micro-tile of C has `mr` rows and `nr` columns, which are `nr_vectors` vectors. B is packed
into panels of `nr` columns, at most `KC` rows at a time.
"""
