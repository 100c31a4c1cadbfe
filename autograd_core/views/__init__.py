"""Views and in-place writes, by functionalization.

A View stores its parent, and the view op that derives it from the parent. A write to a view becomes a write to its
parent ("the parent, with this region replaced"), and so on up to the root, which gets a new value and a new node. The
views are recomputed when next read. So writes are differentiated like any other op, and whether a tensor is a view
does not depend on the memory layout that a kernel chose.
"""

from autograd_core.views.mutation import (
    check_writable,
    drop_unshared_storage,
    ensure_unique_array,
    make_writable_copy,
    record_in_place,
    write_in_place,
    write_tensor,
)
from autograd_core.views.sharing import (
    SnapshotStorage,
    apply_view_in_place,
    copy_with_aliases,
    export_array,
    import_array,
    share_data,
)
from autograd_core.views.view import (
    Storage,
    View,
    ensure_storage,
    get_logical_layout,
    is_only_reshaped,
    make_detached_view,
    make_view,
)
