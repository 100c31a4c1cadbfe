"""Conversion of names and sentences between Unicode text and LaTeX."""

import re
import unicodedata

from autograd_core.eager.metadata import TypesetName

SUPERSCRIPTS = dict(zip("0123456789+-=()abcdefghijklmnoprstuvwxyzLNT", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁼⁽⁾ᵃᵇᶜᵈᵉᶠᵍʰⁱʲᵏˡᵐⁿᵒᵖʳˢᵗᵘᵛʷˣʸᶻᴸᴺᵀ"))
SUBSCRIPTS = dict(zip("0123456789+-=()aehijklmnoprstuvx", "₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎ₐₑₕᵢⱼₖₗₘₙₒₚᵣₛₜᵤᵥₓ"))
SCRIPTS = {"^": SUPERSCRIPTS, "_": SUBSCRIPTS}
GREEK_LETTERS = "αβγδζηθικμνξπρστυχψωΓΔΘΞΠΣΦΨΩ"  # their commands are their Unicode names
COMMANDS = {c: "\\" + (str.title if c.isupper() else str.lower)(unicodedata.name(c).split()[-1]) for c in GREEK_LETTERS}
COMMANDS |= {"ϵ": r"\epsilon", "ε": r"\varepsilon", "ϕ": r"\phi", "φ": r"\varphi", "λ": r"\lambda", "Λ": r"\Lambda"}
COMMANDS |= {"ℓ": r"\ell", "∂": r"\partial", "×": r"\times", "⊙": r"\odot", "·": r"\cdot", "∞": r"\infty"}
COMMANDS |= {"⟨": r"\langle", "⟩": r"\rangle", "≤": r"\le", "≥": r"\ge", "≠": r"\ne", "∇": r"\nabla", "→": r"\to"}
COMMANDS |= {"⋆": r"\star", "𝟏": r"\mathbf{1}"}
ACCENTS = {"\u0302": r"\hat", "\u0304": r"\bar", "\u0303": r"\tilde"}
# Math-mode escapes, which LaTeX, MathJax and KaTeX all accept. They disagree on escapes inside \text.
ESCAPES = {c: "\\" + c for c in "#$%&_{} "} | {c: "{" + c + "}" for c in "<>:;=+*,.|/[]!?"}
ESCAPES |= {"\\": r"{\backslash}", "^": r"{\wedge}", "~": r"{\sim}", "−": "{-}", "-": "{-}"}
ESCAPES |= {character: "{" + command + "}" for character, command in COMMANDS.items()}
SCRIPT_PATTERN = "|".join(f"[{''.join(table.values())}]+" for table in SCRIPTS.values())


def _convert_script(script: str) -> str:
    """Convert a run of Unicode superscripts or subscripts, such as ⁽¹⁾, to LaTeX."""
    marker = "^" if script[0] in SUPERSCRIPTS.values() else "_"
    return f"{marker}{{{unicodedata.normalize('NFKC', script).replace('−', '-')}}}"


def escape_latex(text: str) -> str:
    """Return math-mode LaTeX that shows `text` literally, in upright letters."""

    def escape_match(match: re.Match[str]) -> str:
        if match[1]:
            return "{}" + _convert_script(match[1])
        return ESCAPES.get(match[0]) or rf"\text{{{match[0]}}}"

    return rf"\mathrm{{{re.sub(f'({SCRIPT_PATTERN})|[^A-Za-z0-9()]', escape_match, text)}}}"


def format_latex_name(name: str) -> str:
    """Return a name as math-mode LaTeX. One letter, with its accent and scripts, is a variable; the rest is text."""
    if isinstance(name, TypesetName):
        return name.latex
    subscripts, superscripts = ("".join(table.values()) for table in (SUBSCRIPTS, SUPERSCRIPTS))
    pattern = f"(.)([{''.join(ACCENTS)}]?)([0-9]+|[{subscripts}]*)([{superscripts}]*)"
    match = re.fullmatch(pattern, unicodedata.normalize("NFD", name))
    if not match or not (match[1] in COMMANDS or (match[1].isascii() and match[1].isalpha())):
        return escape_latex(name)
    letter = COMMANDS.get(match[1], match[1])
    letter = f"{ACCENTS[match[2]]}{{{letter}}}" if match[2] else letter
    return letter + "".join(_convert_script(script) for script in match.groups()[2:] if script)


def format_latex_number(text: str) -> str:
    """Convert the result of `format_number` to LaTeX."""
    text = re.sub(r"e(-?\d+)", r"{\\times}10^{\1}", text)
    return text.replace("inf", r"\infty").replace("nan", r"\mathrm{NaN}")


def convert_latex_to_text(latex: str) -> str | None:
    """Return the Unicode form of `latex`, such as x⁽ˡ⁾ for x^{(l)}, or None if it has none."""

    def convert_script(match: re.Match[str]) -> str:
        table, script = SCRIPTS[match[1]], match[2] or match[3]
        return "".join(table[c] for c in script) if set(script) <= table.keys() else match[0]

    characters = {command: character for character, command in (COMMANDS | ACCENTS).items()}
    text = re.sub(r"\\[A-Za-z]+ *", lambda m: characters.get(m[0].strip(), m[0]), latex).replace(" ", "")
    text = re.sub(f"([{''.join(ACCENTS)}])(?:{{(.)}}|(.))", lambda m: (m[2] or m[3]) + m[1], text)
    text = re.sub(r"([_^])(?:{([^{}]+)}|([^{}]))", convert_script, text)
    return None if re.search(r"[\\{}_^]", text) else text
