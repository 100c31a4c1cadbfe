"""Layout of an explanation as plain text, an `aligned` environment, Markdown or a LaTeX document."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Mapping
from itertools import groupby

from autograd_core.viz.explain.equations import Equation
from autograd_core.viz.explain.glossary import NO_BREAK_SPACE
from autograd_core.viz.model.typesetting import format_latex_name, format_latex_number

Paragraph = list[Equation | str]  # equations and sentences. Those after a leading equation are indented.
Names = Mapping[str, str]  # the LaTeX of the names that a sentence may contain
MAX_LINE_WIDTH = 100  # of plain text, in characters
MAX_ROW_WIDTH = 80  # of typeset mathematics, in characters
ACCENTS_IN_PDFLATEX = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
# TeX breaks the lines between pieces, and scales down a piece that is wider than a line.
PREAMBLE = r"""\documentclass[11pt]{article}
\usepackage[a4paper, margin=2cm]{geometry}
\usepackage{amsmath, amssymb, graphicx}
\newsavebox{\piecebox}
\newcommand{\piece}[1]{\sbox{\piecebox}{$\displaystyle #1$}%
  \ifdim\wd\piecebox>0.82\linewidth\resizebox{0.82\linewidth}{!}{\usebox{\piecebox}}\else\usebox{\piecebox}\fi}
\newcommand{\entry}[2]{{\leftskip=#1\hangindent=2em\relax #2\par}}
\raggedright\raggedbottom
\setlength{\parskip}{6pt}
\setlength{\lineskip}{5pt}
\setlength{\lineskiplimit}{2pt}
"""


def _split_chains(equation: Equation) -> list[list[str]]:
    """Return the chains of equal expressions. Formulas about elements and the whole array's value are separate."""
    if equation.subject and equation.numbers:
        return [equation.formulas, [equation.subject, *equation.numbers]]
    return [equation.formulas + equation.numbers]


def _iter_entries(paragraph: Paragraph) -> Iterator[tuple[Equation | str, bool]]:
    """Yield each entry, and whether it is indented."""
    for index, entry in enumerate(paragraph):
        yield entry, index > 0 and isinstance(paragraph[0], Equation)


def _wrap_sentence(sentence: str, width: int) -> list[str]:
    lines = textwrap.wrap(sentence, width, break_long_words=False, break_on_hyphens=False)
    return [line.replace(NO_BREAK_SPACE, " ") for line in lines]


def _format_text_equation(equation: Equation, indent: str) -> list[str]:
    chains = [" = ".join(chain) for chain in _split_chains(equation)]
    lines = [indent + ",   ".join(chains)]
    if len(lines[0]) > MAX_LINE_WIDTH and equation.numbers:
        continuation = (
            indent + " " * 4 + equation.subject if equation.subject else " " * len(indent + equation.formulas[0])
        )
        lines = [indent + " = ".join(equation.formulas), " = ".join([continuation, *equation.numbers])]
        if len(lines[1]) > MAX_LINE_WIDTH:
            lines[1:] = [f"{continuation} = {expression}" for expression in equation.numbers]
    return lines + ([f"{indent}    ({equation.remark})"] if equation.remark else [])


def format_text(paragraphs: list[Paragraph]) -> str:
    def format_entry(entry: Equation | str, is_indented: bool) -> list[str]:
        indent = "    " * is_indented
        if isinstance(entry, Equation):
            return _format_text_equation(entry, indent)
        return [indent + line for line in _wrap_sentence(entry, MAX_LINE_WIDTH)]

    blocks = ([line for entry in _iter_entries(paragraph) for line in format_entry(*entry)] for paragraph in paragraphs)
    return "\n\n".join(map("\n".join, blocks))


def _split_sentence(sentence: str, names: Names) -> list[tuple[str, bool]]:
    """Return the LaTeX of each token, and whether it is mathematics. Only letters and punctuation are ever text."""
    tokens = []
    for word in re.findall(r"\S+| ", sentence.replace(NO_BREAK_SPACE, " ")):
        prefix, core, suffix = re.fullmatch(r"(\(?)(.*?)(\)?[,.:;]?)", word).groups()  # type: ignore[union-attr]
        is_text = re.fullmatch(r" ?|[aA]|[A-Za-z]+-?[A-Za-z]+|\.\.", core) and (core not in names or core in "aA")
        is_text = is_text or (core in names and names[core] == rf"\mathrm{{{core}}}")
        format_math = format_latex_number if re.fullmatch(r"[\d.]+(e-?\d+)?", core) else format_latex_name
        latex = core if is_text else names.get(core) or format_math(core)
        tokens += [(prefix, False), (latex, not is_text), (suffix, False)]
    return [token for token in tokens if token[0]]


def _format_inline_sentence(sentence: str, names: Names, math_template: str) -> str:
    return "".join(math_template % latex if is_math else latex for latex, is_math in _split_sentence(sentence, names))


def _format_sentence_rows(sentence: str, names: Names) -> Iterator[str]:
    for line in _wrap_sentence(sentence, MAX_ROW_WIDTH):
        runs = groupby(_split_sentence(line, names), key=lambda token: token[1])
        yield "".join(("%s" if is_math else r"\text{%s}") % "".join(text for text, _ in run) for is_math, run in runs)


def _split_at_operators(latex: str) -> list[str]:
    """Split an expression before each binary operator that is not inside braces or stretched brackets."""
    pieces, depth, start = [], 0, 0
    for match in re.finditer(r" (?:[-+]|\\odot|\\cdot|\\star) |\\[A-Za-z]+|\\.|[{}]", latex):
        depth += (match[0] in ("{", r"\left", r"\begin")) - (match[0] in ("}", r"\right", r"\end"))
        if depth == 0 and match[0][0] == " " and latex[match.start() - 1] != "\\":
            pieces.append(latex[start : match.start()])
            start = match.start()
    return [*pieces, latex[start:]]


def _estimate_width(latex: str) -> float:
    """Return the approximate typeset width of `latex`, in characters."""
    latex = re.sub(
        r"\\begin{bmatrix}(.*?)\\end{bmatrix}",
        lambda m: max(m[1].split(r"\\"), key=len).replace("&", "xx") + "xx",
        latex,
    )
    latex = re.sub(r"\\frac{\\partial [^{}]*}|\\(?:left|right|frac|math[a-z]+|text)|[{}^_]", "", latex)
    return len(re.sub(r"\\[A-Za-z]+ ?|\\.", "x", latex))


def _format_equation_rows(equation: Equation) -> Iterator[str]:
    """Yield rows of at most `MAX_ROW_WIDTH`. They break before an equals sign or, failing that, before an operator."""
    row = ""
    for chain in _split_chains(equation):
        for expression in [(r",\qquad " if row else "") + " = ".join(chain[:2]), *(f" = {x}" for x in chain[2:])]:
            is_too_wide = _estimate_width(expression) > MAX_ROW_WIDTH
            for piece in _split_at_operators(expression) if is_too_wide else [expression]:
                if row and _estimate_width(row + piece) > MAX_ROW_WIDTH:
                    yield row
                    row, piece = r"\qquad {}", piece.removeprefix(r",\qquad ")
                row += piece
    yield row


def format_aligned(paragraphs: list[Paragraph], names: Names) -> str:
    def format_rows(paragraph: Paragraph) -> Iterator[str]:
        for entry, is_indented in _iter_entries(paragraph):
            start = r"& \qquad " if is_indented else "& "
            if isinstance(entry, str):
                yield from (start + row for row in _format_sentence_rows(entry, names))
                continue
            yield from (start + row for row in _format_equation_rows(entry))
            yield from (rf"{start}\qquad {{\scriptstyle {row}}}" for row in _format_sentence_rows(entry.remark, names))

    body = " \\\\[2.5ex]\n".join(" \\\\[0.5ex]\n".join(format_rows(paragraph)) for paragraph in paragraphs)
    return f"\\begin{{aligned}}\n{body}\n\\end{{aligned}}"


def format_markdown(paragraphs: list[Paragraph], names: Names) -> str:
    blocks = []
    for paragraph in paragraphs:
        if all(isinstance(entry, str) for entry in paragraph):
            blocks += [_format_inline_sentence(str(entry), names, "$%s$") for entry in paragraph]
        else:
            blocks.append(f"$$\n{format_aligned([paragraph], names)}\n$$")
    return "\n\n".join(blocks) + "\n"


def _format_document_equation(equation: Equation, names: Names) -> str:
    def format_expression(expression: str) -> str:
        return "\\penalty700\n    ".join(rf"\piece{{{{}}{piece}}}" for piece in _split_at_operators(expression))

    def format_chain(chain: list[str]) -> str:
        first, *rest = [format_expression(chain[0]), *(format_expression(f" = {x}") for x in chain[1:])]
        return "\\penalty900\n  ".join([first, "\\penalty0\n  ".join(rest)])

    text = "\\piece{,\\qquad}\\penalty0\n  ".join(map(format_chain, _split_chains(equation)))
    remark = _format_inline_sentence(equation.remark, names, r"\piece{%s}")
    return text + (rf"\quad{{\small ({remark})}}" if remark else "")


def _declare_characters(body: str) -> Iterator[str]:
    """Make pdflatex print the code point of each character that its default fonts lack, instead of failing."""
    for character in sorted(set(body)):
        letter, *accents = list(unicodedata.normalize("NFD", character))
        if not (
            letter.isascii()
            and len(accents) < 2
            and set(accents) <= set(ACCENTS_IN_PDFLATEX)
            and ord(character) < 0x180
        ):
            yield rf"\DeclareUnicodeCharacter{{{ord(character):04X}}}{{[U+{ord(character):04X}]}}"


def format_latex_document(paragraphs: list[Paragraph], names: Names) -> str:
    def format_entry(entry: Equation | str, is_indented: bool) -> str:
        if isinstance(entry, str):
            text = _format_inline_sentence(entry, names, r"\piece{%s}")
        else:
            text = _format_document_equation(entry, names)
        return rf"\entry{{{2 * is_indented}em}}{{{text}}}"

    blocks = ("\n".join(format_entry(*entry) for entry in _iter_entries(x)) for x in paragraphs)
    # \filbreak moves a step to the next page unless it fits on this one.
    body = "\n\n\\filbreak\\medskip\n".join(blocks)
    return "\n".join([PREAMBLE, *_declare_characters(body), r"\begin{document}", body, r"\end{document}", ""])
