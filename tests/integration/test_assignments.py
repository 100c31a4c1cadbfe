"""Each assignment's solution gets full marks, typical wrong answers do not, and nbgrader grades a class."""
# ruff: noqa: E501

import csv
import json
import os
import re
import runpy
import sys
from contextlib import redirect_stderr
from io import StringIO

import matplotlib.pyplot as plt
import pytest

from tests.helpers.paths import ROOT

pytestmark = pytest.mark.xdist_group("assignments")  # so that only one worker imports nbgrader

HANDOUT_DIRECTORY = ROOT / "notebooks" / "assignments"
SCRIPT = ROOT / "scripts" / "assignments.py"
SOURCES = sorted((HANDOUT_DIRECTORY / "source").glob("*.ipynb"))
parametrize_sources = pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)

# (assignment number, test cell, part of the solution, its replacement, part of the expected mark)
WRONG_ANSWERS = [
    (1, "numerical-derivative", "return (f(x + h)", "(f(x + h)", "is a `return` missing?"),
    (1, "numerical-derivative", "f(x - h)) / (2 * h)", "f(x)) / h", "the central difference for a large h"),
    (1, "arithmetic", "-a.data / b.data**2", "a.data / b.data**2", "gradient of b in divide is wrong: the sign"),
    (1, "arithmetic", "(1.0, 1.0)", "(1.0,)", "expected 2 values"),
    (1, "functions", "1 - output**2", "1 - x.data**2", "gradient of x in tanh"),
    (1, "functions", "1 - output**2", "float(ag.grad(ag.tanh)(x.data))", "use only Python and NumPy"),
    (1, "topological-sort", "return order", "return order[::-1]", "before its parent"),
    (1, "backward", "parent.grad +=", "parent.grad =", "gradient of a"),
    (1, "backward", "node.grad = 0.0", "pass", "after a second backward call"),
    (1, "loss", "return sum(", "return len(points) * sum(", "a mean, and not a sum"),
    (1, "loss", "exp(-y * run_network(network, point)[0])", "Value(exp(-y * run_network(network, point)[0]).data)", "it is zero"),
    (1, "training", "lr=0.5", "lr=0", "at least 95%"),
    (2, "unbroadcast", ", keepdims=True)\n    # END", ")\n    # END", "an operand of shape (2, 1, 4)"),
    (2, "shapes", "np.argsort(axes)", "axes", "gradient of x in transpose"),
    (2, "matmul", "g @ b.data.mT", "g @ b.data", "gradient of a in matmul"),
    (2, "backward", "g if node.grad is None else node.grad + g", "g", "gradient of x"),
    (2, "cross-entropy", " - logits.data.max(axis=1, keepdims=True)", "", "NaN or infinity"),
    (2, "parameters", "list(dict.fromkeys(parameters))", "parameters", "more than once"),
    (2, "adam", " / (1 - 0.9**self.t)", "", "after step 1"),
    (3, "loss-steps", "dl_dp / t + dl_dt", "dl_dp / t", "gradient of e is wrong: it omits a path"),
    (3, "cross-entropy", "(np.exp(log_p) - one_hot) / len(y)", "np.exp(log_p) - one_hot", "constant factor"),
    (3, "linear", "dl_ds @ w.T, x.T @ dl_ds, dl_ds.sum(axis=0)", "0, 0", "expected 3 values"),
    (3, "tanh", "dl_dh * (1 - h**2)", "ag.vjp(ag.tanh, np.arctanh(h))[1](dl_dh)", "use only Python and NumPy"),
    (3, "batch-norm-forward", "s.var(axis=0) + EPSILON", "s.var(axis=0, ddof=1) + EPSILON", "r is wrong"),
    (3, "batch-norm-backward", " - s_hat * (g * s_hat).mean(axis=0)", "", "gradient of s is wrong"),
    (4, "correlate-backward", "return dl_dx, dl_dw\n", "return dl_dw, dl_dx\n", "its shape is (3, 2)"),
    (4, "correlate", "width] * w).sum()", "width] * w[::-1, ::-1]).sum()", "s is wrong"),
    (4, "scatter-windows", "+= g[:, :, u, v]", "= g[:, :, u, v]", "gradient of x"),
    (4, "convolution", 'np.einsum("fcuv,ncuvij->nfij", w, windows, optimize=True)', "functional.conv2d(ag.tensor(x), ag.tensor(w), None, stride, padding).numpy()", "use only Python and NumPy"),
    (4, "convolution-backward", "g.sum(axis=(0, 2, 3))", "g.mean(axis=(0, 2, 3))", "gradient of b"),
    (4, "max-pool", "None] * mask", "None] * (windows == windows.max(axis=(2, 3), keepdims=True))", "gradient of x"),
    (4, "network", "dl_dh * (s > 0)", "dl_dh", "gradient of b1"),
]  # fmt: skip


@pytest.fixture(autouse=True)
def set_seed(monkeypatch):
    monkeypatch.setenv("NN_COURSE_SEED", "0")


@pytest.fixture
def run_script(monkeypatch):
    """`run_script(*arguments)` runs scripts/assignments.py in this process, since importing nbgrader takes seconds."""
    monkeypatch.setenv("PATH", os.environ["PATH"])  # the script changes it

    def run_with_arguments(*arguments):
        monkeypatch.setattr(sys, "argv", [str(SCRIPT), *map(str, arguments)])
        runpy.run_path(str(SCRIPT), run_name="__main__")

    return run_with_arguments


def read_notebook(path):
    notebook = json.loads(path.read_text(encoding="utf-8"))
    for cell in notebook["cells"]:
        cell["source"] = "".join(cell["source"])
    return notebook


def run_cells(notebook, include_pictures=False, last_test=None):
    """Run the code cells in this process, and return each test cell's stderr, which is empty if it earns its points."""
    namespace, marks = {"__name__": "__main__"}, {}
    for cell in notebook["cells"]:
        metadata = cell["metadata"].get("nbgrader", {})
        is_picture = "picture" in cell["metadata"].get("tags", ())
        if cell["cell_type"] == "code" and (metadata or (is_picture and include_pictures)):
            with redirect_stderr(StringIO()) as stderr:
                exec(cell["source"], namespace)
            if metadata.get("grade"):
                marks[metadata["grade_id"]] = stderr.getvalue()
                if metadata["grade_id"] == last_test:
                    break
    plt.close("all")
    return marks


@parametrize_sources
def test_solution_gets_full_marks(source):
    marks = run_cells(read_notebook(source), include_pictures=True)
    assert len(marks) >= 10 and marks == dict.fromkeys(marks, "")


@parametrize_sources
def test_handout_gets_no_marks(source):
    marks = run_cells(read_notebook(HANDOUT_DIRECTORY / source.name))
    assert set(marks.values()) == {"Not answered yet.\n"}


@pytest.mark.parametrize(("number", "test", "old", "new", "expected"), WRONG_ANSWERS)
def test_wrong_answer_loses_its_points(number, test, old, new, expected):
    notebook = read_notebook(SOURCES[number - 1])
    cell = next(cell for cell in notebook["cells"] if "BEGIN SOLUTION" in cell["source"] and old in cell["source"])
    cell["source"] = cell["source"].replace(old, new)
    for cell in notebook["cells"]:  # a student sees only the visible checks
        cell["source"] = cell["source"].partition("# BEGIN HIDDEN TESTS")[0]
    marks = run_cells(notebook, last_test=test)
    assert expected in marks.pop(test)
    assert not any(marks.values())


def test_handouts_are_current_and_have_no_solutions(run_script, tmp_path):
    run_script("handouts", "--output-directory", tmp_path)
    for source in SOURCES:
        handout = (HANDOUT_DIRECTORY / source.name).read_text(encoding="utf-8")
        assert (tmp_path / source.name).read_text(encoding="utf-8") == handout, "run scripts/assignments.py handouts"
        assert not re.search("SOLUTION|HIDDEN|Marking:", handout)


def grade_submissions(run_script, directory, source, submissions, timeout):
    """Grade `submissions`, a dict from file stem to content, and return the CSV's rows by file stem."""
    (directory / "class").mkdir()
    for name, content in submissions.items():
        (directory / "class" / f"{name}.ipynb").write_text(content, encoding="utf-8")
    run_script("grade", source, directory / "class", directory / "output", f"--timeout={timeout}")
    with (directory / "output" / "grades.csv").open(encoding="utf-8") as file:
        return {row["file"].removesuffix(".ipynb"): row for row in csv.DictReader(file)}


def test_directory_is_graded_to_csv(run_script, tmp_path):
    solution, handout = read_notebook(SOURCES[0]), read_notebook(HANDOUT_DIRECTORY / SOURCES[0].name)
    for cell, solution_cell in zip(handout["cells"], solution["cells"]):
        if "BEGIN SOLUTION" in solution_cell["source"]:
            cell["source"] = solution_cell["source"]
    text = json.dumps(handout)
    submissions = {
        # Only a hidden test detects this change.
        "Doe, Jane [1]": text.replace("(b.data, a.data)", "(b.data if a.data else 0.0, a.data)"),
        "crash": text.replace("return (f(x + h) - f(x - h)) / (2 * h)", "import os; os._exit(1)"),
        "truncated": text[:1000],
    }
    rows = grade_submissions(run_script, tmp_path, SOURCES[0], submissions, timeout=600)
    assert {name: (row["status"], row["score"], row["max_score"]) for name, row in rows.items()} == {
        "Doe, Jane [1]": ("graded", "22.0", "24.0"),
        "crash": ("failed", "", "24.0"),
        "truncated": ("failed", "", "24.0"),
    }
    assert rows["Doe, Jane [1]"]["arithmetic"] == "0.0"
    (graded_path,) = tmp_path.glob("output/autograded/*Jane*/*/*.ipynb")
    assert "ag.draw(" in text and "ag.draw(" not in graded_path.read_text(encoding="utf-8")  # pictures are skipped


def test_grading_continues_after_a_timeout(run_script, tmp_path):
    # The cells import and compute nothing, so only the sleep reaches the timeout, even on a slow machine.
    notebook = read_notebook(SOURCES[0])
    cells = [cell for cell in notebook["cells"] if cell["metadata"].get("nbgrader", {}).get("grade")][:2]
    cells[0]["source"], cells[1]["source"] = "import time; time.sleep(1000)", "pass"
    cells.insert(0, next(cell for cell in notebook["cells"] if "BEGIN SOLUTION" in cell["source"]))
    source, text = tmp_path / "timeout.ipynb", json.dumps(notebook | {"cells": cells})
    source.write_text(text, encoding="utf-8")
    row = grade_submissions(run_script, tmp_path, source, {"hang": text}, timeout=3)["hang"]
    assert (row["status"], row["numerical-derivative"], row["arithmetic"]) == ("timeout", "0.0", "2.0")
