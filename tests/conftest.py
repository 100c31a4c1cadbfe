import os
import sys
import zlib
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

import autograd_core as ag
from autograd_core.backends import dispatch
from autograd_core.backends.cuda import array
from tests.helpers import cuda_emulator, fake_cupy
from tests.helpers.execution_modes import run_compiled, run_eager
from tests.helpers.paths import ROOT

settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=500, derandomize=False)
settings.load_profile("quick")

# With a timeout of more than 2³¹ ms, the HTTP client of huggingface_hub raises OverflowError.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "600"

FASHION_MNIST = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))  # Debian's package
CIFAR_SAMPLE = Path(os.environ.get("CIFAR_SAMPLE", ROOT.parent / "shared/data/cifar-10-sample-binary.tar.gz"))
NAMES = Path(os.environ.get("NAMES", ROOT.parent / "shared/data/names.txt"))


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the GPU tests on a real GPU, not on the fake CuPy")
    parser.addoption("--no-memory-pool", action="store_true", help="allocate per array, for compute-sanitizer")
    parser.addoption("--emulate-all", action="store_true", help="run every row of the tables on the CUDA emulator")


def pytest_configure(config):
    if config.getoption("--no-memory-pool"):
        import_module("cupy").cuda.set_allocator(None)


def pytest_collection_finish():
    threadpool_limits(1)  # the spinning threads of BLAS and PyTorch would slow the other test process


def pytest_collection_modifyitems(config, items):
    """The emulator runs a C++ compiler for each kernel, so by default it gets a fixed sixth of the tables' rows."""

    def is_selected(item):
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        is_table_row = parameters.get("gpu") == "kernels" and parameters.keys() & {"line", "name", "seed", "change"}
        return not is_table_row or (zlib.crc32(item.name.encode()) % 6 == 0 and parameters.get("name") != "resnet")

    if not config.getoption("--gpu") and not config.getoption("--emulate-all"):
        config.hook.pytest_deselected(items=[item for item in items if not is_selected(item)])
        items[:] = filter(is_selected, items)


@pytest.fixture(autouse=True)
def seed_generator():
    ag.manual_seed(0)


@pytest.fixture
def gpu(request, monkeypatch):
    """Back "cuda" with the fake CuPy and the kernel emulator or, with --gpu, with a real GPU.

    Generated kernels are enabled unless the indirect parameter is "cupy".
    """
    monkeypatch.setattr(array, "uses_generated_kernels", getattr(request, "param", "kernels") == "kernels")
    if not request.config.getoption("--gpu"):
        for name, module in fake_cupy.MODULES.items():
            monkeypatch.setitem(sys.modules, name, module)
        cuda_emulator.install(monkeypatch)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


def require_path(path, variable):
    if not path.exists():
        pytest.skip(f"{path} does not exist; set {variable} to its location")
    return path


@pytest.fixture(scope="session")
def fashion_path():
    return require_path(FASHION_MNIST, "FASHION_MNIST")


@pytest.fixture(scope="session")
def cifar_path():
    return require_path(CIFAR_SAMPLE, "CIFAR_SAMPLE")


@pytest.fixture(scope="session")
def names_path():
    return require_path(NAMES, "NAMES")


def pytest_sessionfinish(session):
    if os.environ.get("CI") and session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED  # in CI, a skip is a failure


@pytest.fixture(scope="session")
def resnet_path():
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except OSError as error:
        pytest.skip(f"the pretrained ResNet-18 could not be downloaded: {error}")


@pytest.fixture(params=["kernels", "numpy", "compiled"])
def run_in_mode(request, monkeypatch):
    """`run_in_mode(function, *arguments)` returns the function's result. It may call `function` more than once."""
    monkeypatch.setattr(dispatch, "_enabled", request.param != "numpy")
    return run_compiled if request.param == "compiled" else run_eager
