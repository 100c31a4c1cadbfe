"""A Pyodide distribution for the site: the runtime, Graphviz, and the wheels that the kernel and the engine need.

Those come from npm and PyPI. Matplotlib, SciPy, scikit-learn, Pillow and safetensors have no WebAssembly wheels there,
so the lock file refers to Pyodide's own builds of them.
"""

import hashlib
import json
import shutil

from jupyterlite_pyodide_kernel.constants import PYODIDE_CDN_URL, PYODIDE_PYTHON_VERSION
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from pkginfo import Wheel

from website.tools import ROOT, SOURCE_DIRECTORY, run_module, write_text

CDN_URL = f"{PYODIDE_CDN_URL}/"
LOADER_NAME = "load-pyodide.mjs"
RUNTIME_FILES = "pyodide.mjs", "pyodide.asm.mjs", "pyodide.asm.wasm", "python_stdlib.zip"
LOCKED_PACKAGES = "cloudpickle", "ipython", "jedi", "joblib", "micropip", "tqdm"  # pure Python: Pyodide's versions
LATEST_PACKAGES = "comm", "graphviz", "numpy"  # Pyodide lacks them, or PyPI lacks its version for WebAssembly
MARKER_ENVIRONMENT = {"sys_platform": "emscripten", "platform_machine": "wasm32", "extra": ""}


def find_dependencies(packages, names):
    """Return `names` and their transitive dependencies, according to the lock file's `packages`."""
    names = set(map(canonicalize_name, names))
    return names.union(*(find_dependencies(packages, packages[name]["depends"]) for name in names))


def download_wheels(lock, directory):
    packages = lock["packages"]
    pins = [f"{name}=={packages[name]['version']}" for name in find_dependencies(packages, LOCKED_PACKAGES)]
    platform = f"--platform=pyemscripten_{lock['info']['abi_version']}_wasm32"
    options = "--no-deps", "--only-binary=:all:", platform, f"--python-version={PYODIDE_PYTHON_VERSION}"
    run_module("pip", "download", *options, "--dest", directory, *pins, *LATEST_PACKAGES)


def add_wheel(packages, path):
    """Make the lock file's entry for the wheel `path` refer to that file. Return the entry."""
    name, version, *_ = parse_wheel_filename(path.name)
    defaults = {"name": name, "depends": [], "imports": [name], "install_dir": "site", "package_type": "package"}
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    packages[name] = packages.get(name, defaults) | {"file_name": path.name, "sha256": sha256, "version": str(version)}
    return packages[name]


def write_distribution(node_modules, directory, package_url):
    """Write the distribution to `directory`. Return the path of the project's wheel, which is part of it."""
    directory.mkdir(parents=True)
    for path in [node_modules / "pyodide" / name for name in RUNTIME_FILES]:
        shutil.copy(path, directory)
    shutil.copy(node_modules / "@viz-js/viz/dist/viz.js", directory / "viz.mjs")
    shutil.copy(SOURCE_DIRECTORY / LOADER_NAME, directory)

    lock = json.loads((node_modules / "pyodide/pyodide-lock.json").read_bytes())
    packages = lock["packages"]
    for entry in packages.values():
        entry["file_name"] = package_url + entry["file_name"]
    download_wheels(lock, directory)
    for path in directory.glob("*.whl"):
        add_wheel(packages, path)

    run_module("hatchling", "build", "--target", "wheel", "--directory", directory, cwd=ROOT)
    (wheel,) = directory.glob("autograd_core-*.whl")
    requirements = map(Requirement, Wheel(wheel).requires_dist)
    names = [x.name for x in requirements if x.marker is None or x.marker.evaluate(MARKER_ENVIRONMENT)]
    # Pyodide loads these with the first cell that imports the project. It lacks pooch, which could download nothing.
    add_wheel(packages, wheel).update(depends=[x for x in names if x in packages], imports=["autograd_core", "nn"])
    write_text(directory / "pyodide-lock.json", json.dumps(lock))
    return wheel
