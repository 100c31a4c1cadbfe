"""`fit`, `evaluate` and `predict` on tables and on the user's own labels."""

import copy
import re
import runpy
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image
from sklearn import datasets, metrics

import autograd_core as ag
import nn
import nn.functional as F
from tests.helpers.paths import ROOT

fit = partial(nn.fit, progress=False, compile=False, lr=0.05, epochs=15)
INDICES = np.arange(60) % 3
X = np.eye(3)[INDICES] + np.random.default_rng(0).normal(0, 0.05, (60, 3))
TABLE = pd.DataFrame(X, columns=["a", "b", "c"])
LABELS = np.array(["pear", "apple", "fig"])[INDICES]
IS_FIRST = INDICES == 0


def save_and_load(model, fresh_model, path):
    nn.save({"model": model.state_dict()}, path)
    fresh_model.load_state_dict(nn.load(path)["model"])
    return fresh_model


def test_example_matches_scikit_learn(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["tabular.py"])
    runpy.run_path(str(ROOT / "examples/tabular.py"))
    output = capsys.readouterr().out
    accuracy, peer_accuracy = map(float, re.findall(r"accuracy: (\S+)", output))
    assert accuracy >= peer_accuracy >= 0.9
    assert "setosa" in output


TARGETS = {
    "list of text": (LABELS.tolist(), 3, LABELS),
    "Series of text": (pd.Series(LABELS, index=range(60, 0, -1)), 3, LABELS),
    "column of text": (pd.DataFrame({"fruit": LABELS}), 3, LABELS),
    "more outputs than labels": (LABELS, 5, LABELS),
    "categorical with an unused category": (pd.Categorical(LABELS, ["pear", "kiwi", "fig", "apple"]), 4, LABELS),
    "categorical numbers": (pd.Series(INDICES * 10, dtype="category"), 3, INDICES * 10),
    "indices": (INDICES, 3, INDICES),
    "column of indices": (INDICES[:, None], 3, INDICES),
    "object array of indices": (INDICES.astype(object), 3, INDICES),
    "integers from 1": (INDICES + 1, 3, INDICES + 1),
    "one-hot": (np.eye(3, dtype=int)[INDICES], 3, INDICES),
    "dummies": (pd.get_dummies(LABELS), 3, LABELS),
    "booleans, one output": (IS_FIRST, 1, IS_FIRST),
    "booleans, two outputs": (IS_FIRST, 2, IS_FIRST),
    "0 and 1": (ag.tensor(IS_FIRST * 1), 1, IS_FIRST * 1),
    "-1 and 1": (IS_FIRST * 2 - 1, 1, IS_FIRST * 2 - 1),
    "yes and no": (np.where(IS_FIRST, "yes", "no"), 1, np.where(IS_FIRST, "yes", "no")),
    "multilabel": (1 - np.eye(3)[INDICES], 3, 1 - np.eye(3, dtype=int)[INDICES]),
}


@pytest.mark.parametrize(("y", "output_count", "expected"), TARGETS.values(), ids=TARGETS)
def test_predict_returns_labels_after_save_and_load(y, output_count, expected, path):
    model = nn.Linear(3, output_count)
    history = fit(model, (TABLE, y), validation=0.2, epochs=40)
    assert (history.accuracy[-1], history.validation_accuracy[-1], history.r2) == (1, 1, [])
    restored = save_and_load(model, nn.Linear(3, output_count), path)
    assert list(restored.state_dict()) == ["weight", "bias"]
    assert repr(nn.predict(restored, TABLE, batch_size=7).tolist()) == repr(expected.tolist())
    assert nn.evaluate(restored, (TABLE, y)).accuracy == 1


@pytest.mark.parametrize("layers", [[nn.Linear(3, 2)], [nn.Linear(3, 1)], [nn.Linear(3, 1), nn.Sigmoid()]])
def test_probabilities_give_scikit_learns_log_loss(layers):
    fit(model := nn.Sequential(*layers), (X, y := np.where(IS_FIRST, "yes", "no")))
    expected = metrics.log_loss(y, nn.predict(model, X, output="probabilities"))
    assert nn.evaluate(model, (X, y)).loss == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_regression_reports_scikit_learns_metrics(shape):
    y = (X @ [1, 2, 4]).reshape(shape)
    history = fit(model := nn.Linear(3, 1), (X.astype(object), y), "huber", validation=(X, y))
    predictions, score = nn.predict(model, X), nn.evaluate(model, (X, y), batch_size=7)
    assert predictions.shape == y.shape
    assert [score.r2, history.validation_r2[-1]] == pytest.approx([metrics.r2_score(y, predictions)] * 2, rel=1e-4)
    assert score == (pytest.approx(metrics.mean_squared_error(y, predictions), rel=1e-4), None)
    assert nn.evaluate(model, (X, y), "mae").loss == pytest.approx(abs(y - predictions).mean(), rel=1e-4)
    assert nn.plots.curves(history, Figure().subplots(1, 2))[1].get_ylabel() == "$R^2$"


@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_linear_model_on_unscaled_data_learns_least_squares_coefficients(unit):
    generator = np.random.default_rng(0)
    x = generator.normal([2000, 0, 1e6], [10, 1e-4, 1e5], (64, 3))
    y = (x @ [0.1, 2e4, -1e-5] + generator.normal(0, 0.1, 64)) * unit
    fit(model := nn.Linear(3, 1), (x, y), epochs=200)
    expected = np.linalg.lstsq((x - x.mean(0)) / x.std(0), y - y.mean())[0] / x.std(0)
    np.testing.assert_allclose(model.weight.detach().numpy()[0], expected, rtol=0.01)
    assert metrics.r2_score(y, model(x).detach().numpy()) > 0.99


def test_defaults_learn_unscaled_wine():
    x, y = datasets.load_wine(return_X_y=True)
    nn.fit(model := nn.MLP([13, 32, 3]), (x[::2], y[::2]), progress=False)
    assert nn.evaluate(model, (x[1::2], y[1::2])).accuracy > 0.93


def test_standardization_preserves_trained_weights():
    x, model = X * [1, 10, 100] + 5, nn.Linear(3, 3)
    fit(model, (x, INDICES), epochs=40)
    pretrained = nn.Linear(3, 3)
    pretrained.load_state_dict(dict(model.state_dict()))
    fit(pretrained, (x, INDICES), lr=0, epochs=1)
    np.testing.assert_allclose(nn.predict(pretrained, x, output="raw"), nn.predict(model, x, output="raw"), atol=1e-3)


def test_nearly_constant_column_does_not_disturb_training():
    x = np.c_[X, 1.7e9 + np.arange(60) * 10]
    assert fit(nn.Linear(4, 3), (x, INDICES), lr=0.01, epochs=200).accuracy[-1] == 1


def test_constant_table_is_not_divided_by_zero():
    assert np.isfinite(fit(nn.Linear(2, 1), (np.full((4, 2), 7.0), np.full(4, 2.5))).loss).all()


def test_columns_are_matched_by_name():
    fit(model := nn.Linear(3, 3), (TABLE, LABELS))
    reordered = TABLE[["c", "a", "b"]].assign(note="ignored")
    assert nn.predict(model, reordered).tolist() == nn.predict(model, X).tolist() == LABELS.tolist()
    assert nn.evaluate(model, (reordered, LABELS)).accuracy == 1
    with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
        nn.predict(model, TABLE.rename(columns={"b": "B"}))
    # A further fit, on other column orders and on two of the three labels, keeps the meaning of inputs and outputs.
    history = fit(model, (TABLE[["b", "c", "a"]][~IS_FIRST], LABELS[~IS_FIRST]), validation=(reordered, LABELS), lr=0)
    assert (history.accuracy[-1], history.validation_accuracy[-1]) == (1, 1)


def replace_cell(value, dtype=object):
    table = TABLE.astype({"b": dtype}).set_axis(range(100, 160))
    table.loc[107, "b"] = value
    return table


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": replace_cell(np.nan, float)}, r"x has a missing value \(nan\) in column 'b', row 7 \(index 107\)"),
        ({"x": replace_cell(pd.NA, "Float64")}, "missing value .* in column 'b', row 7"),
        ({"x": replace_cell(None).to_numpy()}, r"missing value \(None\) in column 1, row 7"),
        ({"x": ag.tensor(replace_cell(np.inf, float))}, "infinite value .* in column 1, row 7"),
        ({"x": replace_cell("?", str)}, r"text \('\?'\) in column 'b', row 7"),
        ({"x": TABLE.assign(c=pd.date_range("2020", periods=60))}, "date .* in column 'c', row 0"),
        ({"y": [*LABELS[:59], None]}, "y has a missing value .* in row 59"),
        ({"y": pd.Series([*LABELS[:59], None], dtype="string")}, "y has a missing value .* in row 59"),
        ({"y": np.r_[INDICES[:59], np.nan]}, "y has a missing value .* in row 59"),
        ({"y": pd.Series(pd.date_range("2020", periods=60))}, "y has a date"),
        ({"y": [*LABELS[:59], "Fig"]}, "4 distinct labels.*'Fig'.*needs 4 outputs"),
        ({"y": replace_cell("?", str)["b"], "output_count": 1}, r"y has text \('\?'\) in row 7"),
        ({"y": INDICES, "output_count": 1}, "ambiguous.*loss='mse'.*3 outputs"),
        ({"validation": (X, ["kiwi"] * 60)}, "validation y has the label 'kiwi' in row 0"),
        ({"validation": (replace_cell(np.nan, float), LABELS)}, "validation x has a missing value"),
        ({"validation": 20}, "fraction between 0 and 1, got 20"),
        ({"loss": "crossentropy"}, "one of .*'cross_entropy'.*got 'crossentropy'"),
        ({"loss": nn.MSELoss}, r"instance such as nn.MSELoss\(\)"),
        ({"early_stopping": 3}, "requires validation data"),
        ({"callbacks": print}, "list of functions"),
        ({"epochs": 2.5}, "epochs must be a non-negative integer, got 2.5"),
    ],
)
def test_invalid_data_is_reported_before_training(arguments, message):
    arguments = dict(arguments)
    model, data = nn.Linear(3, arguments.pop("output_count", 3)), (arguments.pop("x", X), arguments.pop("y", LABELS))
    original = copy.deepcopy(model)
    with pytest.raises((TypeError, ValueError), match=message):
        fit(model, data, **arguments)
    assert model.weight.equal(original.weight)


def test_unknown_order_of_labels_or_rows_is_rejected():
    model = nn.Linear(3, 3)
    assert nn.predict(model, X).shape == (60, 3)
    with pytest.raises(ValueError, match="no record of which output is which label"):
        nn.evaluate(model, (X, LABELS))
    with pytest.raises(ValueError, match="random order"):
        nn.predict(model, nn.DataLoader((X, INDICES), shuffle=True))
    fit(model, (X, LABELS))
    with pytest.raises(ag.ShapeError, match="one row per sample"):
        nn.predict(model, X[0])


def test_custom_loss_gets_numbers_unchanged():
    def compute_loss(output, y):
        assert (y.shape, y.min().item()) == ((60,), -1)
        return F.relu(1 - y * output[:, 0]).mean()

    fit(model := nn.Linear(3, 1), (X, IS_FIRST * 2 - 1), compute_loss, epochs=60)
    assert ((nn.predict(model, X)[:, 0] > 0) == IS_FIRST).all()


class Samples(nn.data.Dataset):
    def __init__(self, y):
        self.y = y

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return X[index], self.y[index]


class Stream(nn.data.IterableDataset):
    def __iter__(self):
        return zip(X, LABELS.tolist())


def test_datasets_take_text_and_flat_targets():
    fit(model := nn.Linear(3, 3), Samples(LABELS.tolist()), validation=0.2)
    assert nn.predict(model, Samples(LABELS.tolist())).tolist() == LABELS.tolist()
    assert fit(nn.Linear(3, 3), Stream(), progress=True).accuracy[-1] == 1
    loader = nn.DataLoader(Samples((X @ [1, 2, 4]).tolist()), 8)
    assert fit(nn.Linear(3, 1), loader).r2[-1] > 0.9


def test_image_folder_gives_class_names(tmp_path):
    for split, colours in {"train": ["blue", "green", "red"], "test": ["red"]}.items():
        for colour in colours:
            (tmp_path / split / colour).mkdir(parents=True)
            for index in range(4):
                Image.new("RGB", (2, 2), colour).save(tmp_path / split / colour / f"{index}.png")
    train, test = (
        nn.vision.datasets.ImageFolder(tmp_path / split, nn.vision.transforms.ToTensor()) for split in ("train", "test")
    )
    fit(model := nn.MLP([12, 3]), train, validation=0.25)
    assert nn.predict(model, test).tolist() == ["red"] * 4
    assert nn.evaluate(model, test).accuracy == 1  # although "red" is class 0 in that directory
    assert nn.plots.saliency(model, test[0][0], ax=Figure().subplots()).get_title() == "saliency for class red"


def test_plots_show_labels_and_column_names():
    table = TABLE[["a", "b"]]
    fit(model := nn.Linear(2, 3), (table, LABELS), epochs=40)
    ax = nn.plots.decision_boundary(model, table[["b", "a"]], LABELS, Figure().subplots())
    assert [ax.get_xlabel(), *ax.get_legend_handles_labels()[1]] == ["a", "apple", "fig", "pear"]
    predicted = np.roll(nn.predict(model, table), 1)
    ax = nn.plots.confusion_matrix(predicted, LABELS, ax=Figure().subplots())
    assert ax.images[0].get_array().tolist() == metrics.confusion_matrix(LABELS, predicted).tolist()
    assert [label.get_text() for label in ax.get_yticklabels()] == ["apple", "fig", "pear"]


@pytest.mark.parametrize("gpu", ["cupy"], indirect=True)
def test_gpu_matches_cpu_on_unscaled_table(gpu, tmp_path):
    results = []
    for device in ("cuda", "cpu"):
        ag.manual_seed(0)
        model, options = nn.MLP([3, 4, 1]).to(device), {"validation": 0.2, "early_stopping": 2, "compile": True}
        for epochs in (2, 3):
            fit(model, (TABLE * 100, X[:, 0] * 50), epochs=epochs, checkpoint=tmp_path / device, **options)
        results.append(nn.predict(model, TABLE * 100))
    np.testing.assert_allclose(*results, rtol=1e-3)


def test_standardization_preserves_small_trained_weights():
    x = X * 100 + 300
    model = nn.Linear(3, 1)  # these values are plausible for an untrained layer
    model.load_state_dict({"weight": ag.tensor([[0.3, -0.2, 0.4]]), "bias": ag.tensor([0.1])})
    y = nn.predict(model, x)
    fit(model, (x, y), lr=0, epochs=1)
    np.testing.assert_allclose(nn.predict(model, x), y, rtol=1e-4)


def test_standardization_preserves_a_trained_layer_under_a_new_head():
    x, model = (X - X.mean(0)) * 1000, nn.MLP([3, 32, 3])
    with ag.no_grad():
        model[0].weight /= 500
    expected = model[0].weight.tolist()
    fit(model, (x, INDICES), lr=0, epochs=1)
    np.testing.assert_allclose(model[0].weight.tolist(), expected, rtol=1e-4)


def test_standardization_rescales_a_custom_initializer():
    model = nn.MLP([3, 32, 3])
    nn.init.kaiming_normal_(model[0].weight)
    nn.init.zeros_(model[0].bias)
    assert fit(model, (X * [1, 100, 1000] + 5000, INDICES)).accuracy[-1] == 1


def test_labels_do_not_survive_a_head_of_another_width():
    fit(model := nn.MLP([3, 8, 3]), (X, LABELS), epochs=1)
    model[-1] = nn.Linear(8, 4)
    with pytest.raises(ValueError, match=r"has 4 outputs, but its labels .* a fit with 3"):
        nn.predict(model, X)
    with pytest.raises(ValueError, match="no record of which output"):
        nn.evaluate(model, (X, LABELS))
    fit(model, nn.data.TensorDataset(X, INDICES), epochs=30)
    assert nn.predict(model, X).tolist() == INDICES.tolist()


def test_misaligned_pandas_indexes_warn():
    with pytest.warns(UserWarning, match=r"y.loc\[x.index\]"):
        fit(nn.Linear(3, 3), (TABLE[::-1], pd.Series(LABELS)), epochs=1)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([(TABLE.assign(b=1e39), LABELS)], r"1e\+39 in column 'b', row 0.*float32"),
        ([(np.ma.masked_equal(X, X[4, 1]), LABELS)], "missing value .* column 1, row 4"),
        ([(TABLE, LABELS[1:])], "x and y must have the same size"),
        ([(TABLE["a"], LABELS)], "one feature must be a column"),
        ([(TABLE.to_dict("list"), LABELS)], "got a dict"),
        ([TABLE, LABELS], r"one pair \(x, y\)"),
    ],
)
def test_misshapen_data_is_named(arguments, message):
    with pytest.raises((TypeError, ValueError, ag.ShapeError), match=message):
        fit(nn.Linear(3, 3), *arguments)


def make_image_directory(root, colors):
    for color in colors:
        (root / color).mkdir(parents=True)
        Image.new("RGB", (1, 1), color).save(root / color / "0.png")
    return nn.vision.datasets.ImageFolder(root, nn.vision.transforms.ToTensor())


def test_concatenated_image_directories_keep_their_class_names(tmp_path):
    train = make_image_directory(tmp_path / "a", ["blue", "lime", "red"])
    test = make_image_directory(tmp_path / "b", ["lime", "red"])
    fit(model := nn.MLP([3, 3]), train + train, epochs=40)
    assert nn.predict(model, test).tolist() == ["lime", "red"]
    assert nn.evaluate(model, test + test).accuracy == 1
    with pytest.warns(UserWarning, match="different classes"):
        nn.evaluate(model, train + test)


def test_image_directory_at_the_wrong_level_warns(tmp_path):
    for split in "train", "val":
        make_image_directory(tmp_path / split, ["red"])
    with pytest.warns(UserWarning, match="look like splits"):
        nn.vision.datasets.ImageFolder(tmp_path)
    Image.new("RGB", (1, 1)).save(tmp_path / "train/unlabeled.JPG")
    with pytest.warns(UserWarning, match="skipped 1 images directly in"):
        nn.vision.datasets.ImageFolder(tmp_path / "train")


@pytest.mark.parametrize("labels", [[-1, 0, 1], [10001, 60601, 90210], [1.0, 2.0, 3.0]])
def test_confusion_matrix_of_numeric_labels(labels):
    predicted, y = np.array(labels)[[0, 1, 2, 2]], np.array(labels)[[0, 1, 1, 0]]
    ax = nn.plots.confusion_matrix(predicted, y, ax=Figure().subplots())
    assert ax.images[0].get_array().tolist() == metrics.confusion_matrix(y, predicted).tolist()
    assert [float(tick.get_text()) for tick in ax.get_xticklabels()] == labels


def test_legend_shows_a_label_with_a_leading_underscore():
    x, y = X[:, :2], np.where(IS_FIRST, "_other", "fig")
    fit(model := nn.Linear(2, 2), (x, y), epochs=1)
    legend = nn.plots.decision_boundary(model, x, y, Figure().subplots()).get_legend()
    assert [text.get_text().strip() for text in legend.get_texts()] == ["_other", "fig"]


def test_export_rejects_another_column_order(tmp_path):
    fit(model := nn.Linear(3, 3), (TABLE, LABELS), epochs=1)
    with pytest.raises(ValueError, match=r"in this order: \['a', 'b', 'c'\]"):
        nn.export_onnx(model, TABLE[["c", "b", "a"]], tmp_path / "model.onnx")


def test_estimator_warns_before_rescaling_the_inputs_of_a_trained_module():
    fit(model := nn.Linear(3, 3), (X, LABELS))
    with pytest.warns(UserWarning, match="standardize=False"):
        nn.sklearn.Classifier(model, epochs=1).fit(X, LABELS)
    assert nn.sklearn.Classifier(model, epochs=1, standardize=False).fit(X, LABELS).score(X, LABELS) == 1


def test_estimator_is_unfitted_after_a_failed_fit():
    estimator = nn.sklearn.Classifier(nn.Linear(3, 3), epochs=1).fit(X, LABELS)
    with pytest.raises(ag.ShapeError, match="module must return"):
        estimator.fit(X * 1000, IS_FIRST)
    with pytest.raises(ValueError, match="not fitted"):
        estimator.predict(X)


def test_further_fit_warns_about_moved_columns():
    fit(model := nn.Linear(3, 3), (TABLE, LABELS), epochs=1)
    with pytest.warns(UserWarning, match=r"lacks the columns \['b'\].*\['c', 'a'\] have moved"):
        fit(model, (TABLE.set_axis(["c", "B", "a"], axis=1), LABELS), epochs=1)
