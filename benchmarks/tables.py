"""Time nn.sklearn.Classifier beside scikit-learn's MLPClassifier, with the same network, batch size and epochs.

    python benchmarks/tables.py [--float32]

Each library gets its own process for each case, so the first fit includes everything that is compiled on first use.
"""

import json
import subprocess
import sys
import time
import warnings

from sklearn import datasets
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale

import nn.sklearn

BATCH_SIZE = 200  # MLPClassifier's default
# name -> (function that returns x and y, hidden layer sizes, epochs, whether to run a grid search)
CASES = {
    "iris": (lambda: datasets.load_iris(return_X_y=True), (100,), 200, True),
    "breast cancer": (lambda: datasets.load_breast_cancer(return_X_y=True), (100,), 200, True),
    "digits": (lambda: datasets.load_digits(return_X_y=True), (100,), 200, False),
    "50,000 x 100": (
        lambda: datasets.make_classification(50_000, 100, n_informative=30, n_classes=5, random_state=0),
        (256, 128),
        5,
        False,
    ),
}


def measure_seconds(estimator, x, y):
    start = time.perf_counter()
    estimator.fit(x, y)
    return time.perf_counter() - start


def measure_case(name, library, dtype):
    load_data, sizes, epochs, has_search = CASES[name]
    x, y = load_data()
    x, test_x, y, test_y = train_test_split(scale(x).astype(dtype), y, random_state=0)
    options = {"hidden_layer_sizes": sizes, "batch_size": BATCH_SIZE, "random_state": 0}
    if library == "ours":
        estimator, lr_name = nn.sklearn.Classifier(epochs=epochs, weight_decay=1e-4 / BATCH_SIZE, **options), "lr"
    else:
        estimator, lr_name = MLPClassifier(max_iter=epochs, n_iter_no_change=epochs, **options), "learning_rate_init"
    result = {"first fit": measure_seconds(estimator, x, y)}
    result["later fit"] = min(measure_seconds(estimator, x, y) for _ in range(2))
    if has_search:
        grid = {lr_name: [1e-3, 3e-3, 1e-2], "hidden_layer_sizes": [(50,), (100,)]}
        result["grid search"] = measure_seconds(GridSearchCV(estimator, grid, cv=3), x, y)
    return result | {"accuracy": estimator.score(test_x, test_y)}


def run_case(*arguments):
    return json.loads(subprocess.check_output([sys.executable, __file__, "--case", *arguments]))


def main():
    dtype = "float32" if "--float32" in sys.argv else "float64"  # MLPClassifier computes in the dtype of x
    print(f"{'table':14} {'':12} {'ours':>8} {'sklearn':>8} {'speedup':>8}")
    for name in CASES:
        ours, peer = run_case(name, "ours", dtype), run_case(name, "sklearn", dtype)
        for key in ours:
            speedup = "" if key == "accuracy" else f"{peer[key] / ours[key]:7.1f}x"
            print(f"{name:14} {key:12} {ours[key]:8.3f} {peer[key]:8.3f} {speedup}", flush=True)


if __name__ == "__main__":
    if "--case" in sys.argv:
        warnings.simplefilter("ignore")  # MLPClassifier warns that it reached max_iter
        print(json.dumps(measure_case(*sys.argv[2:])))
    else:
        main()
