"""The docs, the generated files, the benchmarks and the built package."""

import os
import re
import runpy
import shutil
import sysconfig

import pytest
import torch

import autograd_core as ag
from tests.helpers.paths import ROOT
from tests.helpers.subprocesses import run_command, run_python


def read_python_blocks(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))


@pytest.mark.parametrize(
    "page", [page for page in sorted(ROOT.glob("docs/*.md")) if read_python_blocks(page)], ids=lambda page: page.name
)
def test_docs_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(read_python_blocks(page), page, "exec"), {})


def test_generated_files_are_up_to_date():
    for path, lines in runpy.run_path(str(ROOT / "scripts/write_stubs.py"))["build_files"]().items():
        assert path.read_text(encoding="utf-8") == "\n".join(lines) + "\n", "run scripts/write_stubs.py"


def test_import_does_not_load_heavy_dependencies():
    program = (
        "import sys, autograd_core as ag, nn; ag.ones(3, requires_grad=True).sum().backward(); print(*sys.modules)"
    )
    loaded = set(run_python("-c", program).split())
    assert loaded.isdisjoint({"llvmlite", "matplotlib", "pooch", "safetensors", "scipy", "sklearn", "torch", "tqdm"})


@pytest.mark.parametrize("source_type", ["wheel", "git"])
def test_installed_outside_checkout(source_type, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    if source_type == "wheel":
        run_python("-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, source)
        (package,) = tmp_path.glob("*.whl")
    else:
        for command in "init", "add .", "-c user.name=test -c user.email=test@example.com commit --message=test":
            run_command("git", *command.split(), cwd=source)
        package = f"git+{source.as_uri()}"
    run_python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, package)
    shutil.move(source, tmp_path / "moved")

    # -S disables the editable install of the checkout; PYTHONPATH still provides the dependencies.
    path = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
    options = {"cwd": tmp_path, "PYTHONPATH": path, "OMP_NUM_THREADS": "1"}
    example = run_python("-S", "-c", read_python_blocks(ROOT / "README.md") + "print(nn.__file__)", **options)
    assert example.startswith("[0.0026 -0.0050]\ntest accuracy: 9")
    assert str(site) in example
    assert float(re.search(r"test accuracy: (.*)%", run_python("-S", "-m", "nn.demo", **options))[1]) >= 97
    assert (site / "autograd_core/py.typed").exists()
    assert (site / "autograd_core/eager/methods.pyi").exists()


def test_benchmarks_match_pytorch(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from worker import BENCHMARKS

    for name, (contenders, workload) in BENCHMARKS.items():
        if "PyTorch" in contenders:
            with ag.enable_grad(), torch.enable_grad():  # the inference benchmarks disable grad mode
                step, torch_step = (
                    contenders.get("eager", contenders.get("ours"))(workload),
                    contenders["PyTorch"](workload),
                )
                assert [step(), step()] == pytest.approx([torch_step(), torch_step()], rel=1e-3), name


NEW_OPS = """
import numpy as np

from autograd_core.op import Family, Op
from autograd_core.ops.elementwise import elementwise, where
from autograd_core.ops.shapes import count_reduced_elements, total

elementwise("new_cube", lambda x: x * x * x, lambda g, out, x: g * 3 * x * x)
Op(
    "nansum",
    lambda x, axes: np.nansum(x, axes, keepdims=True),
    lambda g, out, x, axes: where(x != x, 0, g),
    family=Family.REDUCTION,
    doc="The sum of what is not NaN.",
)
Op(
    "new_centred",
    lambda x, axes: x - x.mean(axes, keepdims=True),
    lambda g, out, x, axes: g - total(g, axes, True) / count_reduced_elements(x.shape, axes),
    family=Family.SLICEWISE,
    doc="Less the mean.",
)
Op(
    "new_gram",
    lambda x, y, scale=2.0: scale * np.einsum("ik,jk->ij", x, y),
    lambda g, out, x, y, scale: scale * g @ y,
    lambda g, out, x, y, scale: scale * g.mT @ x,
    doc="The inner products of rows.",
)
"""


def test_new_op_needs_only_its_definition(tmp_path):
    """An op in a new file under ops/ is published, and is covered by the tests that run on every op."""
    for directory in "autograd_core", "nn", "tests":
        shutil.copytree(ROOT / directory, tmp_path / directory)
    (tmp_path / "autograd_core/ops/new.py").write_text(NEW_OPS)
    files = "tests/ops/test_ops.py", "tests/viz/test_explain.py"
    report = run_python("-m", "pytest", "-v", *files, "-k", "new_ or nansum", cwd=tmp_path)
    assert "test_against_pytorch[nansum] PASSED" in report
    for name in "new_cube", "nansum", "new_centred", "new_gram":
        for check in "central_differences", "under_vmap", "under_compile", "gives_the_gradients":
            assert f"{check}[{name}] PASSED" in report


def test_training_needs_no_home_and_does_not_write_to_install_directory(tmp_path):
    for package in ("autograd_core", "nn"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    before = set(tmp_path.rglob("*"))
    program = """
import autograd_core as ag, nn
nn.fit(nn.MLP([300, 99, 2]), (ag.randn(256, 300), ag.randint(2, (256,))), epochs=1, progress=False)
print(nn.__file__)
"""
    environment = {"HOME": None, "XDG_CACHE_HOME": str(tmp_path / "nn/__init__.py"), "PYTHONPATH": str(tmp_path)}
    assert run_python("-BP", "-c", program, **environment).startswith(str(tmp_path))
    assert set(tmp_path.rglob("*")) == before
