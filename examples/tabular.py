"""Classify the rows of a CSV file with text labels, and compare the accuracy with scikit-learn's MLP.

python examples/tabular.py [table.csv --target column]
"""

import argparse
import io
import tempfile
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import autograd_core as ag
import nn


def make_iris_csv():
    iris = load_iris(as_frame=True)
    return io.StringIO(iris.data.assign(species=iris.target_names[iris.target]).to_csv(index=False))


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("path", nargs="?", help="a CSV file; default: Fisher's iris measurements")
parser.add_argument("--target", help="the column of labels; default: the last")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

x = pd.read_csv(options.path or make_iris_csv())
y = x.pop(options.target or x.columns[-1])
train_x, test_x, train_y, test_y = train_test_split(x, y, stratify=y, random_state=options.seed)

ag.manual_seed(options.seed)
sizes = [x.shape[1], 100, y.nunique()]
model = nn.MLP(sizes)
nn.fit(model, (train_x, train_y))

# The labels and the column names are saved with the weights.
restored = nn.MLP(sizes)
with tempfile.TemporaryDirectory() as directory:
    nn.save(model.state_dict(), path := Path(directory, "model.safetensors"))
    restored.load_state_dict(nn.load(path))
predictions = nn.predict(restored, test_x)
print(test_x.assign(label=test_y, predicted=predictions).head().to_string())

peer = make_pipeline(StandardScaler(), MLPClassifier(max_iter=1000, random_state=options.seed)).fit(train_x, train_y)
print(f"accuracy: {(predictions == test_y).mean():.3f}")
print(f"scikit-learn's accuracy: {peer.score(test_x, test_y):.3f}")
