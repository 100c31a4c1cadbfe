"""Inspection of a `Drawing`, and compilation of LaTeX."""

import shutil
import subprocess
from xml.etree import ElementTree

import pytest


def get_text_positions(drawing):
    """Return (text, x, y) for each text and formula in the SVG of `drawing`. A formula gives its plain form."""
    positions = []
    for element in ElementTree.fromstring(drawing.svg()).iter():
        if element.tag.endswith("}text"):
            positions.append((element.text.strip(), float(element.get("x")), float(element.get("y"))))
        elif element.get("class") == "formula":
            x, y = map(float, element.get("transform").removesuffix(")").split()[-2:])
            positions.append((element.find("{*}title").text, x, y))
    return positions


def get_texts(drawing):
    return [text for text, _, _ in get_text_positions(drawing)]


def compile_latex(path):
    """Run pdflatex on `path`, check that it reports no overfull box or missing character, and return its log."""
    executable = shutil.which("pdflatex") or pytest.skip("pdflatex is not on PATH")
    command = [executable, "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", path.name]
    result = subprocess.run(command, cwd=path.parent, capture_output=True, check=False)
    log = path.with_suffix(".log").read_text(errors="replace")
    assert result.returncode == 0, log[-2000:]
    assert "Overfull" not in log
    assert "Missing character" not in log
    return log
