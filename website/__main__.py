"""Build the static site: the manual, the API reference, and the course in JupyterLite."""

import argparse
import shutil
import tempfile
from pathlib import Path

from jupyterlite_pyodide_kernel.constants import PYODIDE_VERSION

from website.course import build_jupyterlite
from website.distribution import CDN_URL
from website.manual import build_manual
from website.tools import ROOT, SOURCE_DIRECTORY, run_command

MARKER_FILE = ".autograd-core-site"  # identifies an earlier build, which may be replaced


def parse_base_url(url):
    if not url.startswith(("http://", "https://")):
        raise argparse.ArgumentTypeError(f"must start with http:// or https://, got {url!r}")
    return url.rstrip("/") + "/"


def parse_arguments():
    parser = argparse.ArgumentParser("python run.py site", description=__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / "build/site", help="the default is build/site")
    parser.add_argument(
        "--url",
        type=parse_base_url,
        help="where the site will be hosted; a notebook that is downloaded from it installs the package from there",
    )
    parser.add_argument(
        "--package-url",
        type=parse_base_url,
        default=CDN_URL,
        help="where browsers get Matplotlib, SciPy and Pyodide's other packages; the default is %(default)s",
    )
    arguments = parser.parse_args()
    output = arguments.output
    if output.exists() and not (output / MARKER_FILE).exists() and (output.is_file() or any(output.iterdir())):
        parser.error(f"--output must be a new or empty directory, or an earlier build, got {str(output)!r}")
    if shutil.which("npm") is None:
        parser.error("npm is not on PATH: install Node.js, which is needed to download Pyodide, Viz.js and KaTeX")
    return arguments


def install_npm_packages(build_directory):
    """Install the packages of package.json, and the Pyodide that JupyterLite's kernel expects."""
    shutil.copy(SOURCE_DIRECTORY / "package.json", build_directory)
    options = "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"
    run_command(shutil.which("npm"), "install", *options, f"pyodide@{PYODIDE_VERSION}", cwd=build_directory)


def main():
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as name:
        build_directory = Path(name)
        install_npm_packages(build_directory)
        site_directory = build_manual(build_directory, arguments.url)
        build_jupyterlite(build_directory, site_directory, arguments.url, arguments.package_url)
        (site_directory / MARKER_FILE).touch()
        (site_directory / ".nojekyll").touch()  # or GitHub Pages omits the files whose names start with an underscore
        if arguments.output.exists():
            shutil.rmtree(arguments.output)
        shutil.move(site_directory, arguments.output)
    print(f"To view the site: python -m http.server --bind 127.0.0.1 --directory {arguments.output}")


if __name__ == "__main__":
    main()
