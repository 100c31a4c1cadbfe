"""The built site: its pages and links, JupyterLite in Chromium, and its Pyodide distribution in Node.js."""

import json
import math
import pickle
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import nbformat
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.cases.functions import FUNCTION_INPUTS, FUNCTION_LINES
from tests.cases.integer_width import INTEGER_LINES
from tests.helpers.paths import ROOT
from tests.helpers.subprocesses import run_command, run_python

pytestmark = pytest.mark.xdist_group("site")  # so that only one worker builds the site

HERE = Path(__file__).parent
COURSE = ROOT / "notebooks"
TIMEOUT = 180_000  # in milliseconds
NOTEBOOK_CELLS = [
    "import autograd_core as ag\n"
    "w, x = ag.scalar(0.5), ag.scalar(3.0)\n"
    "loss = (w * x).tanh()\n"
    "loss.backward()\n"
    "print(f'gradient={w.grad.item():.6f}')",
    "ag.draw(loss)",
    "ag.explain(loss)",
    "ag.stepper(loss)",
]
LINES = FUNCTION_LINES + INTEGER_LINES
TRAINING_PROGRAM = """
import pyodide_js, autograd_core as ag, nn
ag.manual_seed(0)
x = ag.randn(512, 64)
model, data = nn.MLP([64, 256, 2]), (x, (x[:, 0] > 0).long())
nn.fit(model, data, epochs=10, progress=False)
print(nn.evaluate(model, data).accuracy, pyodide_js._module.HEAP8.length)
"""


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-gpu"])


@pytest.fixture
def page(browser, site):
    """A page whose requests, and those of its workers, must all go to the test's server."""
    origin, foreign_urls = site.url.removesuffix("course/"), []
    with browser.new_context(viewport={"width": 1280, "height": 1600}) as context:
        context.set_default_timeout(TIMEOUT)
        pattern = re.compile(f"^(?!{re.escape(origin)})http")
        context.route(pattern, lambda route: (foreign_urls.append(route.request.url), route.abort()))
        yield context.new_page()
    assert foreign_urls == []


@pytest.fixture(scope="module")
def pyodide_run(site, tmp_path_factory):
    """The directory and the output of one Pyodide process that runs TRAINING_PROGRAM, and then evaluate_lines.py."""
    directory = tmp_path_factory.mktemp("pyodide")
    (directory / "lines.pickle").write_bytes(pickle.dumps((LINES, FUNCTION_INPUTS)))
    script = directory / "script.py"
    script.write_text(TRAINING_PROGRAM + (HERE / "evaluate_lines.py").read_text(encoding="utf-8"), encoding="utf-8")
    return directory, run_command("node", HERE / "run_in_pyodide.mjs", site.directory / "lite/pyodide", script)


def test_jupyterlite_runs_gradient_drawing_explanation_and_stepper(page, site):
    # The notebook starts with the install cell of the published notebooks.
    path = min((site.directory / "lite/files").glob("*.ipynb"))
    notebook = nbformat.read(path, as_version=4)
    install_cell = next(cell for cell in notebook.cells if cell.cell_type == "code")
    notebook.cells = [install_cell, *map(nbformat.v4.new_code_cell, NOTEBOOK_CELLS)]
    page.context.route(f"**/files/{path.name}*", lambda route: route.fulfill(json=notebook))

    page.goto(f"{site.url}notebooks/index.html")
    page.click(f"a[href$='{path.name}']")
    page.locator(".jp-Notebook-ExecutionIndicator[data-status=idle]").wait_for()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.get_by_text("Run All Cells", exact=True).click()
    page.locator("iframe[title=stepper], .jp-OutputArea-output[data-mime-type$=stderr]").first.wait_for()

    assert page.locator(".jp-OutputArea-output[data-mime-type$=stderr]").all_inner_texts() == []
    gradient = 3 / math.cosh(1.5) ** 2
    printed, drawing, explanation, _ = page.locator(".jp-OutputArea-output").all()
    assert printed.inner_text().strip() == f"gradient={gradient:.6f}"
    labels = re.findall(r"<text[^>]*>(.*?)</text>", unquote(drawing.locator("img").get_attribute("src")))
    assert {"tanh", f"{gradient:.4f}"} <= set(labels)
    expect(explanation.locator("mjx-container").first).to_be_visible(timeout=TIMEOUT)
    stepper = page.frame_locator("iframe[title=stepper]")
    stepper.locator("#next").click()
    expect(stepper.locator("#equations")).to_contain_text("1.5")
    stepper.locator("#next").press("End")
    expect(stepper.locator("#equations")).to_contain_text(f"{gradient:.4f}")


def test_search_finds_docstring_and_formulas_are_typeset(page, site):
    page.goto(f"{site.url}docs/gallery.html")
    assert page.locator(".arithmatex").count() == page.locator(".arithmatex .katex").count() > 0
    page.keyboard.press("Control+k")
    page.get_by_role("combobox", name="Search").fill("stepper")
    page.get_by_text("Build an interactive page").first.click()
    page.wait_for_url("**/api/autograd_core.html*")


def test_links_resolve(site):
    pages = [path for path in site.directory.rglob("*.html") if "lite" not in path.relative_to(site.directory).parts]
    assert {f"{path.stem}.html" for path in ROOT.glob("docs/*.md")} <= {path.name for path in pages}
    texts = {path: path.read_text(encoding="utf-8") for path in pages if path.name != "404.html"}
    ids = {path: {"", *re.findall(r' id="(.*?)"', text)} for path, text in texts.items()}
    broken_links = []
    for path, text in texts.items():
        for url in map(urlsplit, set(re.findall(r'<(?:a|img|script|link) [^>]*?(?:href|src)="(.*?)"', text))):
            target = (path.parent / url.path).resolve() if url.path else path
            if notebook := parse_qs(url.query).get("path"):
                target = target.parent.parent / "files" / notebook[0]
            if not url.scheme and not (target.exists() and url.fragment in ids.get(target, [""])):
                broken_links.append((str(path.relative_to(site.directory)), url.geturl()))
    assert broken_links == []


def test_api_reference_includes_generated_functions(site):
    text = (site.directory / "api/autograd_core.html").read_text(encoding="utf-8")
    for name in "exp", "conv2d", "draw", "Tensor", "Tensor.backward":
        assert f'id="autograd_core.{name}"' in text


def test_lessons_and_handouts_are_published_without_solutions(site):
    directory = site.directory / "lite/files"
    expected = {path.relative_to(COURSE) for path in [*COURSE.glob("*.ipynb"), *COURSE.glob("assignments/*.ipynb")]}
    assert {path.relative_to(directory) for path in directory.rglob("*.*")} == expected
    for path in directory.rglob("*.ipynb"):
        text = path.read_text(encoding="utf-8")
        assert not re.search("BEGIN (SOLUTION|HIDDEN TESTS)", text)
        (wheel_path,) = re.findall(rf'PACKAGE_URL = \\"{re.escape(site.url)}(\S+\.whl)', text)
        assert (site.directory / wheel_path).is_file()


def test_links_in_notebooks_resolve(site):
    targets = [
        site.directory / urlsplit(url.removeprefix(site.url)).path if url.startswith(site.url) else path.parent / url
        for path in (site.directory / "lite/files").rglob("*.ipynb")
        for cell in nbformat.read(path, as_version=4).cells
        if cell.cell_type == "markdown"
        for url in re.findall(r"\]\(([\w./:#-]+)\)", cell.source)
    ]
    assert site.directory / "autograd_core/graph.py.html" in targets
    assert [target for target in targets if not target.is_file()] == []


def test_downloaded_notebook_installs_package_from_site(site, tmp_path):
    # The new environment reads this one's libraries, but not its .pth files, so it lacks an editable install.
    venv.create(tmp_path / "venv", symlinks=True)
    library_directory = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "venv"}))
    (library_directory / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    notebook = nbformat.read(min((site.directory / "lite/files").glob("*.ipynb")), as_version=4)
    notebook.cells = [notebook.cells[1], nbformat.v4.new_code_cell("import nn.course; print(nn.__file__)")]
    nbformat.write(notebook, tmp_path / "lesson.ipynb")
    command = tmp_path / "venv/bin/python", "-m", "IPython", "lesson.ipynb"
    environment = {"PYTHONPATH": None, "PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1", "PIP_COMPILE": "0"}
    assert str(library_directory / "nn/__init__.py") in run_command(*command, cwd=tmp_path, **environment)


def test_project_depends_on_pyodide_builds_of_its_libraries(site):
    packages = json.loads((site.directory / "lite/pyodide/pyodide-lock.json").read_bytes())["packages"]
    assert {"matplotlib", "numpy", "scikit-learn", "scipy"} <= set(packages["autograd-core"]["depends"])
    assert re.fullmatch(r"http://127.0.0.1:\d+/missing/matplotlib-.*\.whl", packages["matplotlib"]["file_name"])


def test_build_does_not_replace_unrelated_directory(tmp_path):
    (tmp_path / "thesis.tex").touch()
    command = sys.executable, "-m", "website", "--output", tmp_path
    assert "--output must be" in subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stderr
    assert (tmp_path / "thesis.tex").exists()


def test_pyodide_matches_native_values_dtypes_and_gradients(pyodide_run):
    directory, _ = pyodide_run
    run_python(HERE / "evaluate_lines.py", cwd=directory, AUTOGRAD_CORE_KERNELS="numpy")
    actual, expected = (pickle.loads((directory / f"{x}.pickle").read_bytes()) for x in ("emscripten", sys.platform))
    scipy_lines = [line for line in LINES if str(actual[line])[:200].endswith("No module named 'scipy'")]
    assert len(scipy_lines) < 20
    for line in set(LINES).difference(scipy_lines):
        assert not isinstance(actual[line], str), f"{line}: {actual[line]}"
        for x, y in zip(actual[line], expected[line], strict=True):
            np.testing.assert_allclose(x, y, rtol=1e-4, atol=1e-5, err_msg=line, strict=True)


def test_training_in_pyodide_keeps_heap_small(pyodide_run):
    accuracy, heap_bytes = map(float, pyodide_run[1].split())
    assert accuracy > 0.9
    assert heap_bytes < 200e6
