"""The lessons run offline, their experiments support their text, and their solutions and saved outputs are correct."""

import os
import re

import nbformat
import pytest
from nbclient import NotebookClient

from tests.helpers.paths import ROOT

pytestmark = pytest.mark.xdist_group("lessons")  # so that only one worker starts the kernel

COURSE = ROOT / "notebooks"
LESSONS = sorted(COURSE.glob("*.ipynb"))
BLOCK_NETWORK = """
import sys

def reject_network_access(event, arguments):
    assert event not in ("socket.connect", "socket.getaddrinfo"), "a lesson used the network"

sys.addaudithook(reject_network_access)
"""
DISABLE_CROPPING = "%config InlineBackend.print_figure_kwargs = {'bbox_inches': None}"  # cropping draws a figure twice
# Discard the previous notebook's variables and global settings.
RESET_KERNEL = """
import os, matplotlib, numpy
os.chdir({directory!r})
os.environ.update(NN_COURSE_SEED="0", FASHION_MNIST={data_path!r})
matplotlib.rcdefaults()
numpy.set_printoptions(precision=8, suppress=False)
%reset -f
"""
# What the text says about each experiment, by lesson number. Each expression is asserted in the lesson's kernel.
CLAIMS = {
    4: ["min(accuracies[0.3] - accuracies[0]) > 0.03", "max(accuracies[30]) < min(accuracies[0])"],
    5: [
        "max(ring_accuracies['Identity']) < 0.65 < 0.95 < min(ring_accuracies['Tanh'] + ring_accuracies['ReLU'])",
        "max(accuracies['linear']) < min(accuracies['two layers'])",
    ],
    6: [
        "max(batch_losses['batch of 32']) < min(batch_losses['batch of 128'] + batch_losses['batch of 512'])",
        "2 * max(optimizer_losses['momentum'] + optimizer_losses['Adam']) < min(optimizer_losses['SGD'])",
        "np.allclose(optimizer_losses['SGD, 10× rate'], optimizer_losses['momentum'], rtol=0.2)",
    ],
    7: [
        "max(he_losses + norm_losses) < 1.8 < 2.25 < min(default_losses)",
        "2 * max(shallow_losses + residual_losses) < min(plain_losses)",
    ],
    8: [
        "all((scores[name][:, 0] < scores['none'][:, 0]).all() for name in settings)",
        "max(stopped_losses) < min(scores['none'][:, 0])",
        "max(stopped_losses) < min(*scores['dropout'][:, 0], *scores['augmentation'][:, 0])",
        "min(shifted_accuracies['augmentation'] - shifted_accuracies['none']) > 0.03",
        "2 * max(final_losses['cosine from 0.2']) < min(final_losses['constant 0.2'] + final_losses['constant 0.005'])",
    ],
    9: ["max(held_out_losses[5]) + 0.8 < min(held_out_losses[1])"],
    11: ["all(cnn[1] > mlp[1] + 0.04 for cnn, mlp in zip(accuracies['CNN'], accuracies['MLP']))"],
    12: ["abs(gaps[1]) < 1e-4 < min(gaps[0], gaps[2])", "min(std_ratios) > 15", "max(test_losses) < 0.6 * baseline"],
    13: ["max(accuracies['RNN', 50]) < 0.4 < 0.95 < min(accuracies['RNN', 5] + accuracies['LSTM', 50])"],
    14: ["max(accuracies['LSTM'] + accuracies['no positions']) < 0.7 < 0.99 < min(accuracies['Transformer'])"],
    15: ["np.allclose(curvatures, 20)"],
}
parametrize_lessons = pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)


@pytest.fixture(scope="module")
def client():
    """One kernel for all lessons: starting it, importing and compiling take as long as a typical lesson."""
    client = NotebookClient(nbformat.v4.new_notebook(), timeout=300, shutdown_kernel="immediate")
    with client.setup_kernel(env=os.environ | {"OMP_NUM_THREADS": "1"}):  # the other cores run other tests
        execute_sources(client, [BLOCK_NETWORK, DISABLE_CROPPING])
        yield client


def get_solutions_path(lesson):
    return COURSE / "solutions" / lesson.name


def read_code_cells(path):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]


def execute_sources(client, sources):
    client.nb.cells = list(map(nbformat.v4.new_code_cell, sources))
    return [client.execute_cell(cell, index) for index, cell in enumerate(client.nb.cells)]


def execute_cells(client, cells, directory, data_path=""):
    """Execute `cells` in an empty namespace in `directory`, and return them with their outputs."""
    reset = RESET_KERNEL.format(directory=str(directory), data_path=str(data_path))
    return execute_sources(client, [reset, *(cell.source for cell in cells)])[1:]


def get_stream_text(cells, stream):
    return "".join(output.text for cell in cells for output in cell.outputs if output.get("name") == stream)


def count_images(cells):
    return sum("image/png" in output.get("data", {}) for cell in cells for output in cell.outputs)


@parametrize_lessons
def test_lesson_and_its_solutions_run(lesson, client, tmp_path, request):
    saved, (rerun, *answers) = read_code_cells(lesson), read_code_cells(get_solutions_path(lesson))
    assert rerun.source.endswith(f"%run ../{lesson.name}")  # skipped: the answers run in the lesson's kernel
    data_path = request.getfixturevalue("fashion_path") if "FASHION_MNIST" in saved[1].source else ""
    claims = [nbformat.v4.new_code_cell(f"assert {claim}") for claim in CLAIMS.get(int(lesson.name[:2]), [])]
    executed = execute_cells(client, saved + answers + claims, tmp_path, data_path)  # a lesson needs no other file
    cells, answers = executed[: len(saved)], executed[len(saved) :]
    exercise_count = sum("@exercise" in cell.source for cell in cells)
    assert exercise_count >= 3
    assert get_stream_text(executed, "stderr").count("Not answered yet.") == exercise_count
    assert get_stream_text(answers, "stdout") == "✓ Right.\n" * exercise_count
    assert "Warning" not in get_stream_text(executed, "stderr")
    assert count_images(cells) == count_images(saved) > 0, "run the notebook and save it"


def test_solutions_run_standalone(client):
    path = get_solutions_path(LESSONS[0])
    assert get_stream_text(execute_cells(client, read_code_cells(path), path.parent), "stdout") == "✓ Right.\n" * 3


def test_lesson_uses_digits_without_fashion_mnist(client, tmp_path):
    cells = read_code_cells(COURSE / "04-linear-classifier.ipynb")
    # An empty data_path raises an OSError, as a failed download does.
    text = get_stream_text(execute_cells(client, cells, tmp_path, data_path=tmp_path), "stdout")
    assert text.startswith("Using the 8×8 digits")
    assert "1437 training images of shape (1, 8, 8)" in text


def test_notebooks_start_with_same_install_cell():
    (source,) = {read_code_cells(path)[0].source for path in [*LESSONS, *COURSE.glob("assignments/**/[1-9]-*.ipynb")]}
    assert 'install --quiet "autograd-core @ {url}"' in source  # a direct reference: the name is not on PyPI


@parametrize_lessons
def test_committed_notebooks_are_clean(lesson):
    assert f"]({lesson.name})" in (COURSE / "README.md").read_text(encoding="utf-8")
    for path in lesson, get_solutions_path(lesson):
        text, cells = path.read_text(encoding="utf-8"), read_code_cells(path)
        assert path.stat().st_size < 800_000
        assert not re.search(r"[\s\"'(]/(tmp|home|root|work|usr|Users)/", text), "it holds a path of one machine"
        assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1)), "run it from top to bottom"
        assert "Using the 8×8 digits" not in get_stream_text(cells, "stdout"), "run it with Fashion-MNIST"
        for link in re.findall(r"\]\(([\w./-]+\.(?:ipynb|md|py))[)#]", text):
            assert (path.parent / link).exists(), link
