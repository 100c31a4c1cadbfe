"""The examples that use solvers, complex numbers and Fourier transforms. Each asserts that it solved its problem."""

import pytest

from tests.helpers.paths import ROOT
from tests.helpers.subprocesses import run_on_one_thread


@pytest.mark.parametrize("example", ["fit_ode", "phase_retrieval", "fourier_operator"])
def test_example_solves_its_problem(example):
    assert "relative error" in run_on_one_thread(ROOT / f"examples/{example}.py")
