"""Which of NumPy's functions return views, promote their operands or write, for the array type of the transforms."""

from operator import attrgetter
from typing import Any

import numpy as np


def _get_functions(names: str) -> set[Any]:
    """For a literal set of NumPy's functions, mypy would take minutes to join their overloads."""
    return {attrgetter(name)(np) for name in names.split()}


VIEW_FUNCTIONS = _get_functions(
    "reshape ravel transpose matrix_transpose swapaxes moveaxis rollaxis squeeze expand_dims atleast_1d atleast_2d "
    "atleast_3d broadcast_to broadcast_arrays real imag real_if_close diagonal split array_split hsplit vsplit dsplit "
    "unstack flip flipud fliplr rot90 einsum linalg.diagonal linalg.matrix_transpose"
)
# These give a 0-d array where other functions give a scalar.
LIKE_FUNCTIONS = _get_functions("copy astype zeros_like ones_like empty_like full_like where select array full zeros")
# Their results are integers, booleans, dtypes or text, which have no gradient to lose.
CONSTANT_FUNCTIONS = _get_functions(
    "searchsorted digitize flatnonzero isin argpartition lexsort linalg.matrix_rank diag_indices_from "
    "triu_indices_from tril_indices_from result_type array2string array_str array_repr iscomplex isreal isposinf "
    "isneginf nanargmax nanargmin ix_ unravel_index ravel_multi_index can_cast common_type"
)
WRITING_FUNCTIONS = _get_functions("fill_diagonal copyto put_along_axis")  # each writes to its first argument
# For each function that promotes its operands to one dtype, their positions.
PROMOTED_OPERANDS: dict[Any, slice] = {
    **dict.fromkeys(_get_functions("concatenate stack hstack vstack dstack column_stack"), slice(1)),
    **dict.fromkeys(_get_functions("append dot inner vdot outer tensordot kron cross polyval"), slice(2)),
    **dict.fromkeys(_get_functions("linalg.vecdot linalg.outer linalg.tensordot"), slice(2)),
    np.where: slice(1, 3),
    np.clip: slice(3),
}
