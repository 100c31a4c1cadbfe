"""Call counts and memory scale linearly with the workload, and long runs do not leak. Nothing here is timed."""

import gc
import sys
import tracemalloc

import pytest

import autograd_core as ag
import nn
import nn.functional as F
from autograd_core.backends.cpu import allocator


def make_ones_leaf(*shape):
    return ag.ones(shape, requires_grad=True)


def run_long_graph(n):
    y = make_ones_leaf(8)
    for _ in range(3 * n):
        y = (y * 0.5).tanh()
    y.sum().backward()


def run_view_chain(n):
    y = make_ones_leaf(8, 4)
    for _ in range(n):
        y = y.T.reshape(4, 8).T
    y.sum().backward()


def read_rows(n):
    sum(row.sum() for row in make_ones_leaf(n, 2000) * 2).backward()


def read_rows_second_order(n):
    x = make_ones_leaf(n, 2000)
    ag.autograd.grad(sum((row * row).sum() for row in x), x, create_graph=True)[0].sum().backward()


def read_masked_rows(n):
    rows = ag.stack(list(make_ones_leaf(n, 2000) * 2))
    ag.where(rows > 0, rows, 0).sum().backward()


def fill_rows(n):
    w, out = make_ones_leaf(2000), ag.zeros(n, 2000)
    for t in range(1, n):
        out[t] = (out[t - 1] * w).tanh()
        out[t] += w


def fill_rows_and_run_backward(n):
    w, out = make_ones_leaf(64, 64), ag.zeros(n, 64, 64)
    for t in range(n):
        out[t] = w * t
    out.sum().backward()


def clone_and_write_rows(n):
    rows = ag.zeros(n, 2000)
    for t in range(1, n):
        rows[t] = rows[t - 1].clone() + 1


def detach_reshaped_state(n):
    state = ag.zeros(1, 4)
    for _ in range(n):
        state = state.squeeze(0).unsqueeze(0).detach()


def train_many_parameters(n):
    model = nn.Sequential(*[nn.Linear(4, 4) for _ in range(n // 2)])
    optimizer = nn.optim.Adam(model.parameters())
    model(ag.ones(2, 4)).sum().backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()
    model.load_state_dict(model.state_dict())
    optimizer.load_state_dict(optimizer.state_dict())


def run_large_batch(n):
    F.cross_entropy(nn.ConvNet((1, 12, 12), 10)(ag.ones(4 * n, 1, 12, 12)), [0] * 4 * n).backward()


def run_long_sequence(n):
    nn.LSTM(16, 32)(make_ones_leaf(n, 8, 16))[0].sum().backward()


def run_many_shapes(n):
    for k in range(n // 2):
        (make_ones_leaf(40 + k % 9, 220 + k // 9).tanh() @ make_ones_leaf(220 + k // 9, 20)).softmax(1).sum().backward()


def measure_costs(workload, n):
    """Return the call count, the total bytes allocated, and the peak bytes of `workload(n)`."""
    call_count = allocated_bytes = peak_bytes = live_bytes = 0

    def record_event(frame, event, argument):
        nonlocal call_count, allocated_bytes, peak_bytes, live_bytes
        current, peak = tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        call_count, allocated_bytes, peak_bytes, live_bytes = (
            call_count + 1,
            allocated_bytes + max(peak - live_bytes, 0),
            max(peak_bytes, peak),
            current,
        )

    workload(n)  # compiles its kernels
    tracemalloc.start()
    sys.setprofile(record_event)
    try:
        workload(n)
    finally:
        sys.setprofile(None)
        tracemalloc.stop()
    return call_count, allocated_bytes, peak_bytes


@pytest.mark.parametrize(
    "workload",
    [
        *(run_long_graph, run_view_chain, read_rows, read_masked_rows, fill_rows),
        *(fill_rows_and_run_backward, clone_and_write_rows, detach_reshaped_state),
        *(read_rows_second_order, train_many_parameters, run_large_batch, run_long_sequence, run_many_shapes),
    ],
)
def test_costs_scale_linearly(workload, monkeypatch):
    monkeypatch.setattr(allocator, "MAX_POOLED_BYTES", 0)  # so that tracemalloc sees each buffer
    assert max(large / small for small, large in zip(measure_costs(workload, 20), measure_costs(workload, 200))) < 15


def test_row_clone_does_not_retain_base_array(monkeypatch):
    monkeypatch.setattr(allocator, "MAX_POOLED_BYTES", 0)
    tracemalloc.start()
    clones = [ag.ones(1000, 1000)[0].clone() for _ in range(5)]
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert retained_bytes < 10 * len(clones) * 4000


def test_long_run_leaks_no_objects():
    model = nn.ConvNet((3, 8, 8), 10, (16,), batch_norm=True)
    optimizer = nn.optim.Adam(model.parameters())

    def count_objects_after(step_count):
        for step in range(step_count):
            optimizer.zero_grad()
            batch_size = 8 + step % 10
            F.cross_entropy(model(ag.randn(batch_size, 3, 8, 8)), ag.randint(10, (batch_size,))).backward()
            optimizer.step()
        return len(gc.get_objects())

    count_objects_after(20)
    gc.disable()
    try:
        baseline = count_objects_after(100)
        assert count_objects_after(200) - baseline < 100
    finally:
        gc.enable()
