"""`ag.sparse`: products with the sparse matrices that `ag.sparse_coo_tensor` and `Tensor.to_sparse` create."""

from autograd_core.functions import mm
from autograd_core.functions.sparse import SparseMatrix

__all__ = ["SparseMatrix", "mm"]
