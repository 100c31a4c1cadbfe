"""Tensor names with characters that are special in DOT, HTML, LaTeX or Python."""

SPECIAL_NAMES = [
    "a\\",
    "<a> <b>",
    "a::b",
    '"',
    "$x_1",
    "</script>",
    "∂ℓ/∂s",
    "\\N\\n",
    "&amp;",
    "a]|{b}",
    "x'); exit() #",
]
