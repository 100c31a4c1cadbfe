"""A seeded subset of PyTorch's own op samples. `python -m tests.helpers.op_samples` compares all of them."""

from collections import Counter

import numpy as np
import pytest

from tests.helpers.op_samples import DTYPES, Outcome, compare_op, describe_difference, list_offered_ops


def test_samples_agree_or_are_rejected_by_name():
    results = [
        (op.full_name, *result)
        for index, op in enumerate(list_offered_ops())
        for result in compare_op(op, [DTYPES[0], DTYPES[1 + index % 4]], max_sample_count=3)
    ]
    assert [result for result in results if result[1] in (Outcome.CRASHES, Outcome.DIFFERS)] == []
    counts = Counter(outcome for _, outcome, _ in results)
    assert counts[Outcome.AGREES] >= max(1500, 0.97 * (counts.total() - counts[Outcome.EXCLUDED]))


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ([1.0], [1.00001]),
        ([1.0], [[1.0]]),
        ([1], [1.0]),
        ([float("nan")], [0.0]),
        ([2], [3]),
        ([1e300], [float("inf")]),
    ],
)
def test_comparison_detects_difference(actual, expected):
    assert describe_difference([np.array(actual)], [np.array(expected)])
