"""Training steps in the style of course code compile with no eager fallback and match eager execution."""

import pytest

from tests.cases.training_steps import TENSOR_STEP_FACTORIES, make_scalar_neuron_step
from tests.helpers.compile_equivalence import check_training_step_matches_eager


@pytest.mark.parametrize("make_step", [*TENSOR_STEP_FACTORIES, make_scalar_neuron_step])
def test_training_step_matches_eager(make_step):
    check_training_step_matches_eager(make_step)
