"""`exercise`: running a check on fresh random inputs, and printing its result as one line."""

import os
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial
from typing import Any

import numpy as np

import autograd_core as ag

Check = Callable[[np.random.Generator], object]


def _run_trials(check: Check, trial_count: int) -> None:
    seed = os.environ.get("NN_COURSE_SEED")
    rng, saved_state = np.random.default_rng(int(seed) if seed else None), ag.get_rng_state()
    try:
        # nbgrader fails a cell that writes to stderr, which a correct answer's warning or progress bar must not cause.
        with redirect_stderr(sys.stdout), warnings.catch_warnings(action="ignore"), ag.enable_grad():
            for _ in range(trial_count):
                ag.manual_seed(int(rng.integers(2**32)))
                if check(rng) is not None:
                    raise TypeError(f"{check.__name__} must assert, and not return or yield a value")
    finally:
        ag.set_rng_state(saved_state)


def _describe_error(error: Exception, check: Check) -> str:
    """Return `error` as one line, with the innermost statement of the notebook that led to it."""
    message = " ".join(str(error).split())
    if isinstance(error, AssertionError) and message:
        return message
    frames = zip(traceback.walk_tb(error.__traceback__), traceback.extract_tb(error.__traceback__))
    summaries = [summary for (frame, _), summary in frames if frame.f_globals is check.__globals__]
    location = "".join(f" in {summary.name}, at `{summary.line}`" for summary in summaries[-1:])
    return f"{type(error).__name__}{location}: {message}".removesuffix(": ")


def exercise(check: Check | None = None, *, trial_count: int = 3) -> Any:
    """Run the decorated check on fresh random inputs, and print a one-line mark.

    The check takes a NumPy generator, and asserts. The engine's generator is reseeded for it too, and restored
    afterwards. The environment variable `NN_COURSE_SEED` fixes both. Any mark but "✓ Right." goes to stderr, for which
    nbgrader gives the cell no points.

    Args:
        trial_count: How many times the check must pass.

    Returns:
        A function that marks the exercise again. With `debug=True` it raises the exception, for a full traceback.

    Example:
        >>> from nn.course import assert_close, exercise
        >>> @exercise
        ... def check_doubling(rng):
        ...     x = rng.normal(size=3)
        ...     assert_close(x + x, 2 * x)
        ✓ Right.
    """
    if trial_count < 1:
        raise ValueError(f"exercise: trial_count must be at least 1, got {trial_count}")
    if check is None:
        return partial(exercise, trial_count=trial_count)

    def print_mark(debug: bool = False) -> None:
        try:
            _run_trials(check, trial_count)
        except Exception as error:
            if debug:
                raise
            is_stub = isinstance(error, NotImplementedError) and not str(error)
            print("Not answered yet." if is_stub else f"✗ {_describe_error(error, check)}", file=sys.stderr)
        else:
            print("✓ Right.")

    print_mark()
    return print_mark
