"""Decides by its arguments' shapes whether a call is worth a trace, which costs as much as some 40 eager calls.

The decision depends on counts and not on timings, so that two runs round in the same way.
"""

from collections import Counter
from typing import Any

import numpy as np

from autograd_core.tensors import Tensor
from autograd_core.transforms.pytree import tree_leaves

IMMEDIATE_SIGNATURE_COUNT = 4  # traced at once: enough for full and last batches, in training and in evaluation
MIN_SCORE = 64  # for any other signature; each call adds 1
REPETITION_SCORE = 16  # added instead by a call with the signature of the call just before it
FAILURES_BEFORE_BACKOFF = 3  # failed traces in a row of one signature; then the interval between them doubles
MAX_SIGNATURE_COUNT = 1024

Signature = tuple[tuple[int, ...], ...]  # the shapes of a call's tensors and arrays


class ShapeFilter:
    def __init__(self) -> None:
        self._immediate_signatures: set[Signature] = set()
        self._scores: Counter[Signature] = Counter()
        self._failure_counts: Counter[Signature] = Counter()  # calls that ran eagerly since the latest successful trace
        self._latest_miss: tuple[Signature, int] = (), -2  # with the index of the call

    def should_trace(self, arguments: Any, call_index: int) -> bool:
        """Count a call that matched no program, and return whether its shapes are common and have not kept failing."""
        signature = tuple(x.shape for x in tree_leaves(arguments) if isinstance(x, Tensor | np.ndarray))
        if len(self._immediate_signatures) < IMMEDIATE_SIGNATURE_COUNT:
            self._immediate_signatures.add(signature)
        if len(self._scores) >= MAX_SIGNATURE_COUNT:
            self._scores.clear()
            self._failure_counts.clear()
        self._scores[signature] += REPETITION_SCORE if self._latest_miss == (signature, call_index - 1) else 1
        self._latest_miss = signature, call_index
        if signature not in self._immediate_signatures and self._scores[signature] < MIN_SCORE:
            return False
        self._failure_counts[signature] += 1  # until `record_success`
        excess = self._failure_counts[signature] - FAILURES_BEFORE_BACKOFF
        return excess <= 0 or excess.bit_count() == 1

    def record_success(self) -> None:
        """Note that the latest call was compiled."""
        del self._failure_counts[self._latest_miss[0]]
