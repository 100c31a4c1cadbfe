"""`nn.sklearn`, against scikit-learn's own estimator checks and tools."""

import numpy as np
import pytest
from sklearn import datasets
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import autograd_core as ag
import nn
from nn.sklearn import Classifier, Regressor
from nn.training import step_cache

X, Y = datasets.load_wine(return_X_y=True)


@pytest.mark.parametrize("cls", [Classifier, Regressor])
def test_estimator_checks_pass(cls):
    estimator = cls(hidden_layer_sizes=16, epochs=20, lr=0.02)
    results = check_estimator(estimator, on_skip=None)
    assert {result["check_name"] for result in results if result["status"] != "passed"} <= {"check_array_api_input"}
    check_dataframe_column_names_consistency(cls.__name__, estimator)


def test_grid_search_over_modules_in_pipeline():
    module = nn.Sequential(nn.LazyLinear(8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))
    pipeline = make_pipeline(SimpleImputer(), Classifier(epochs=10, lr=0.03, random_state=0))
    grid = {"classifier__module": [module, nn.Linear], "classifier__lr": [0, 0.03]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(X, np.array(["a", "b", "c"])[Y])
    assert (search.cv_results_["mean_test_score"] > 0.85).tolist() == [False, False, True, True]
    assert module[0].weight.numel() == 0


class ScaledNetwork(nn.Module):
    def __init__(self, factor):
        self.factor, self.offset = factor, ag.randn(3)
        self.layers = nn.Sequential(nn.Linear(13, 3), nn.Dropout(0.1))

    def forward(self, x):
        return self.layers(x) * self.factor + self.offset


def test_result_does_not_depend_on_earlier_fits():
    def compute_probabilities(module, **options):
        return Classifier(module, epochs=3, random_state=0, **options).fit(X, Y).predict_proba(X)

    module, random_state = ScaledNetwork(2.0), ag.get_rng_state()
    step_cache._idle_steps.clear()
    first = Classifier(module, epochs=3, random_state=0).fit(X, Y)
    expected = first.predict_proba(X)
    assert ag.get_rng_state().equal(random_state)
    compute_probabilities(ScaledNetwork(2.0), lr=0.1, weight_decay=0.1)
    assert len(step_cache._idle_steps) == 1
    assert np.array_equal(compute_probabilities(module), expected)
    assert np.array_equal(first.predict_proba(X), expected)
    module.factor = 0.0
    assert np.ptp(compute_probabilities(module), 0).max() == 0


def test_binary_module_and_early_stopping():
    module = nn.Sequential(nn.Linear(13, 1), nn.Sigmoid())
    classifier = Classifier(module, lr=0.3, early_stopping=2, validation=0.3, random_state=0).fit(X, Y == 1)
    assert classifier.score(X, Y == 1) > 0.9
    assert classifier.n_iter_ < 100


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (Classifier(nn.Linear(13, 2)), r"must return shape \(N, 3\)"),
        (Classifier(nn.Linear(13, 3), hidden_layer_sizes=(5,)), "applies only if module is None"),
        (Classifier(loss="mse"), "does not apply to the classification task"),
        (Regressor(epochs=0), "epochs == 0"),
        (Regressor("mlp"), "module must be a Module"),
    ],
)
def test_invalid_parameters_raise(estimator, message):
    with pytest.raises((ag.ShapeError, TypeError, ValueError), match=message):
        estimator.fit(X, Y)
