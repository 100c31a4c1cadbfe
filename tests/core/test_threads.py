"""Concurrent threads lose no write, gradient or random number, and an interrupt restores the grad mode."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autograd_core as ag
from tests.helpers.subprocesses import run_python

THREAD_COUNT = 4


@pytest.fixture(autouse=True)
def switch_threads_often():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def run_threads(function):
    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        return list(executor.map(function, range(THREAD_COUNT)))


@pytest.mark.parametrize("write", ["rows[i] = row", "rows[i].copy_(row)", "rows[i] += row", "rows.T[:, i] = row"])
def test_concurrent_writes_to_different_rows_are_not_lost(write):
    rows, row = ag.zeros(400, 4096), ag.ones(4096)

    def write_rows(first_index):
        for index in range(first_index, 400, THREAD_COUNT):
            exec(write, {"rows": rows, "row": row, "i": index})

    run_threads(write_rows)
    assert rows.min().item() == rows.max().item() == 1


def test_recorded_writes_to_different_rows_all_get_their_gradients():
    rows, weight = ag.zeros(200, 64), ag.ones(64, requires_grad=True)
    run_threads(lambda first: [rows.__setitem__(index, weight * 2) for index in range(first, 200, THREAD_COUNT)])
    rows.sum().backward()
    assert weight.grad.tolist() == [400] * 64


def test_recorded_write_keeps_another_threads_writes_to_shared_array():
    rows, weight = ag.zeros(THREAD_COUNT, 100), ag.ones(100, requires_grad=True)
    array = rows.numpy()

    def write_row(index):
        for _ in range(2000):
            if index:
                array[index] += 1
            else:
                rows[0] = weight * 2

    run_threads(write_row)
    assert array[:, 0].tolist() == [2, 2000, 2000, 2000]


def test_every_backward_pass_adds_its_gradient():
    weight = ag.ones(200, 200, requires_grad=True)
    run_threads(lambda _: [(weight * 1).sum().backward() for _ in range(200)])
    assert weight.grad.min().item() == 200 * THREAD_COUNT


@pytest.mark.parametrize("size", [4, 20_000])
def test_no_random_numbers_repeat(size):
    draws = run_threads(lambda _: [ag.rand(size, dtype=ag.float64)[:4].tolist() for _ in range(100)])
    assert len(np.unique(draws)) == 4 * 100 * THREAD_COUNT


def test_thread_that_inherits_context_does_not_inherit_no_grad():
    program = """
import threading, autograd_core as ag
with ag.no_grad():
    threading.Thread(target=lambda: print(ag.is_grad_enabled())).start()
"""
    assert run_python("-X", "thread_inherit_context=1", "-c", program) == "True\n"


def test_interrupt_at_any_call_in_backward_restores_grad_mode():
    def run_backward(interrupted_call):
        loss, calls = (ag.ones(1, requires_grad=True) * 2).sum(), iter(range(10_000))

        def raise_interrupt(frame, event, argument):
            if next(calls) == interrupted_call:
                raise KeyboardInterrupt

        previous = sys.gettrace()
        sys.settrace(raise_interrupt)
        try:
            loss.backward()
        except KeyboardInterrupt:
            return False
        finally:
            sys.settrace(previous)
        return True

    call_index = 0
    while not run_backward(call_index):
        assert ag.is_grad_enabled()
        call_index += 1
    assert call_index > 10
