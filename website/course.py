"""The course in JupyterLite: the lessons and the handouts of the assignments, without solutions."""

import json
import re
import shutil
import sys
from pathlib import Path

import nbformat
from jupyterlite_pyodide_kernel.constants import PYODIDE_KERNEL_NPM_NAME, PYODIDE_KERNEL_PLUGIN_ID

from website.distribution import LOADER_NAME, write_distribution
from website.tools import ROOT, run_module, write_text

COURSE_DIRECTORY = ROOT / "notebooks"
LITE_PATH = "lite"  # relative to the site
PYODIDE_PATH = "pyodide"  # relative to LITE_PATH
SOLUTIONS_LINK = re.compile(r"\[Solutions\]\(solutions/.*?\)( · )?")
PAGE_LINK = re.compile(r"\[(?P<text>[^]]+)\]\((?P<target>[\w./-]+\.(?:md|py))(?P<fragment>#[\w-]+)?\)")


def list_notebooks():
    """Return the notebooks to publish. The solutions are in other subdirectories."""
    return [*COURSE_DIRECTORY.glob("*.ipynb"), *COURSE_DIRECTORY.glob("assignments/*.ipynb")]


def get_notebook_url(path):
    """Return the URL, relative to the site, that opens `path` in Jupyter Notebook, which unlike Lab fits a phone."""
    return f"{LITE_PATH}/notebooks/index.html?path={path.relative_to(COURSE_DIRECTORY).as_posix()}"


def list_linked_pages():
    """Return the Markdown and Python files that the notebooks link to."""
    return {
        (path.parent / match["target"]).resolve()
        for path in list_notebooks()
        for cell in nbformat.read(path, as_version=4).cells
        for match in PAGE_LINK.finditer(cell.source)
    }


def rewrite_links(markdown, directory, site_url):
    """Point the links of a notebook in `directory` to the manual, or reduce them to text if `site_url` is None.

    Jupyter resolves a relative link in its file browser, which has only the published notebooks.
    """

    def rewrite_link(match):
        page = (directory / match["target"]).resolve().relative_to(ROOT).as_posix()
        page = page.replace("README.md", "index").removesuffix(".md")
        return f"[{match['text']}]({site_url}{page}.html{match['fragment'] or ''})" if site_url else match["text"]

    return PAGE_LINK.sub(rewrite_link, SOLUTIONS_LINK.sub("", markdown))


def write_notebooks(directory, site_url, wheel_name):
    for path in list_notebooks():
        notebook = nbformat.read(path, as_version=4)
        notebook.metadata.kernelspec = {"name": "python", "display_name": "Python (Pyodide)", "language": "python"}
        for cell in notebook.cells:
            if cell.cell_type == "markdown":
                cell.source = rewrite_links(cell.source, path.parent, site_url)
            elif site_url:
                wheel_url = f"{site_url}{LITE_PATH}/{PYODIDE_PATH}/{wheel_name}"
                cell.source = cell.source.replace('PACKAGE_URL = ""', f"PACKAGE_URL = {json.dumps(wheel_url)}")
        write_text(directory / path.relative_to(COURSE_DIRECTORY), nbformat.writes(notebook))


def build_jupyterlite(build_directory, site_directory, site_url, package_url):
    source_directory, output_directory = build_directory / "lite", site_directory / LITE_PATH
    pyodide_directory = build_directory / PYODIDE_PATH
    wheel = write_distribution(build_directory / "node_modules", pyodide_directory, package_url)
    write_notebooks(source_directory / "files", site_url, wheel.name)
    settings = {PYODIDE_KERNEL_PLUGIN_ID: {"pyodideUrl": f"./{PYODIDE_PATH}/{LOADER_NAME}"}}
    config = {"appName": "autograd-core", "litePluginSettings": settings}
    write_text(source_directory / "jupyter-lite.json", json.dumps({"jupyter-config-data": config}))
    # Other installed extensions, such as nbgrader's, would be included by default, and need a server.
    kernel_extension = Path(sys.prefix, "share/jupyter/labextensions", PYODIDE_KERNEL_NPM_NAME)
    options = [f"--apps={app}" for app in ("lab", "notebooks", "tree")]
    options += ["--no-sourcemaps", "--no-unused-shared-packages", "--ignore-sys-prefix"]
    options.append(f"--LiteBuildConfig.federated_extensions={kernel_extension}")
    run_module("jupyterlite_core", "build", *options, "--output-dir", output_directory, cwd=source_directory)
    shutil.move(pyodide_directory, output_directory)
