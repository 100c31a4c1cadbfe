"""CPU kernels with several threads, after fork, and under KeyboardInterrupt."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import autograd_core as ag
from tests.helpers.subprocesses import needs_fork, run_python


@pytest.mark.parametrize("wrap", [lambda function: function, ag.compile], ids=["plain", "compiled"])
def test_kernels_from_several_threads(wrap):
    x, w = ag.randn(16, 16, 20, 20), ag.randn(32, 16, 3, 3)
    function = wrap(lambda x: ag.conv2d(x, w).tanh().flatten(1) @ ag.ones(32 * 18 * 18, 7))
    expected = [function(x) for _ in range(3)][-1]
    with ThreadPoolExecutor(4) as executor:
        assert [result.equal(expected) for result in executor.map(function, [x] * 120)] == [True] * 120


@needs_fork
def test_kernels_after_fork():
    program = """
import os, autograd_core as ag
x = ag.randn(300, 300)
expected = x @ x
if os.fork() == 0:
    os._exit(0 if (x @ x).equal(expected) else 1)
print(os.wait()[1], (x @ x).equal(expected))
"""
    assert run_python("-c", program) == "0 True\n"


INTERRUPT_AT_RANDOM_TIMES = """
import random, signal, sys, autograd_core as ag, nn
ag.manual_seed(0)
model, data = nn.ConvNet((3, 12, 12), 4, (16, 16), batch_norm=True), (ag.randn(64, 3, 12, 12), ag.randint(4, (64,)))
optimizer = nn.optim.Adam(model.parameters(), 0.003)
nn.fit(model, data, optimizer=optimizer, epochs=3, batch_size=32, progress=False)
nn.evaluate(model, data)
signal.signal(signal.SIGALRM, signal.default_int_handler)
random.seed(0)
for _ in range(int(sys.argv[1])):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.002 + random.random() / 15, 1)  # repeats if a finalizer ignores it
        nn.fit(model, data, optimizer=optimizer, epochs=10**6, batch_size=32, progress=False)
    except KeyboardInterrupt:
        signal.setitimer(signal.ITIMER_REAL, 0)
    assert ag.is_grad_enabled() and nn.evaluate(model, data).loss < 99
nn.fit(model, data, optimizer=optimizer, epochs=60, batch_size=32, progress=False)
print(nn.evaluate(model, data).accuracy)
"""


@needs_fork
def test_training_resumes_after_keyboard_interrupt():
    assert float(run_python("-c", INTERRUPT_AT_RANDOM_TIMES, "25")) > 0.9
