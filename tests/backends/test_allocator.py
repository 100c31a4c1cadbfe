"""The memory pool from which kernel buffers are allocated."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import autograd_core as ag
import nn
from autograd_core.backends.cpu import allocator


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 6)), max_size=60))
def test_live_buffers_never_overlap_and_all_memory_is_reclaimed(steps):
    region, live = allocator.MemoryPool(), []
    initial_free_list = [list(span) for span in region.free_spans]
    for number, (should_free, size) in enumerate(steps):
        if should_free and live:
            del live[size % len(live)]
        else:
            array = region.allocate(size * 64, (size * 8,), np.dtype("d"), None)
            array[:] = number
            live.append((number, array[::-1].reshape(2, -1)))  # only a view of a view remains
            del array
        assert all((view == number).all() for number, view in live)
    live.clear()
    assert region.allocate(allocator.POOL_BYTES, (1,), np.dtype("d"), None) is None
    assert region.free_spans == initial_free_list


def test_training_leaks_no_buffers():
    model, x, y = nn.ConvNet((3, 16, 16), 10, batch_norm=True), ag.randn(32, 3, 16, 16), ag.randint(10, (32,))
    optimizer, losses, counts = nn.optim.Adam(model.parameters()), [], []
    for _ in range(30):
        optimizer.zero_grad()
        losses.append(nn.functional.cross_entropy(model(x), y))
        losses[-1].backward()
        optimizer.step()
        counts.append(sum(lease() is not None for lease in allocator._pool.allocations.values()))
    assert counts[-1] <= counts[2]
