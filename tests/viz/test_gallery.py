"""docs/gallery.md: it is up to date, and its pictures and derivations compile with pdflatex."""

import re
import runpy

import pytest

from tests.helpers.drawings import compile_latex
from tests.helpers.paths import ROOT

SCRIPT = runpy.run_path(str(ROOT / "scripts/write_gallery.py"))


@pytest.fixture(scope="module")
def gallery(tmp_path_factory):
    directory = tmp_path_factory.mktemp("docs")
    return directory, SCRIPT["write_gallery"](directory)


def test_each_item_has_at_most_ten_lines():
    assert max(len(SCRIPT["get_code"](item).splitlines()) for item in SCRIPT["ITEMS"]) <= 10


def test_gallery_is_up_to_date(gallery):
    def read_contents(directory):  # of a picture only the text, since its layout depends on the libraries' versions
        pattern = r">([^<]+)</(?:text|title)>"
        images = {x.name: sorted(re.findall(pattern, x.read_text("utf-8"))) for x in directory.glob("images/gallery/*")}
        return (directory / "gallery.md").read_text("utf-8"), images

    assert read_contents(gallery[0]) == read_contents(ROOT / "docs"), "run scripts/write_gallery.py"


def test_each_picture_fits_a_beamer_slide(gallery):
    directory, results = gallery
    drawings = [drawing for drawing, _ in results if drawing is not None]
    for index, drawing in enumerate(drawings):
        drawing.save(directory / f"picture{index}.tikz")
    frames = "\n".join(rf"\begin{{frame}}\input{{picture{index}.tikz}}\end{{frame}}" for index in range(len(drawings)))
    preamble = r"\documentclass[aspectratio=169]{beamer}\usepackage{tikz}"
    (directory / "slides.tex").write_text(rf"{preamble}\begin{{document}}{frames}\end{{document}}")
    assert f"({len(drawings)} pages" in compile_latex(directory / "slides.tex")


def test_derivations_compile_without_overfull_boxes(gallery):
    directory, results = gallery
    path, parts = directory / "derivations.tex", []
    for explanation in (explanation for _, explanations in results for explanation in explanations):
        explanation.save(path)
        parts.append(re.split(r"\\(?:begin|end){document}", path.read_text("utf-8")))
    (preamble,) = {part[0] for part in parts}  # so one run of pdflatex can check them all
    path.write_text(preamble + r"\begin{document}" + r"\newpage".join(x[1] for x in parts) + r"\end{document}", "utf-8")
    assert int(re.search(r"\((\d+) pages", compile_latex(path))[1]) >= len(parts)
