"""Running Graphviz's `dot`: through pygraphviz, or in Pyodide through Viz.js, which is Graphviz in WebAssembly."""

import json
import os
import sys
from functools import cache
from typing import Any


@cache
def _import_pygraphviz() -> Any:
    """Import pygraphviz, which bundles the Graphviz libraries, so no `dot` executable is needed."""
    try:
        import pygraphviz
    except ImportError as error:
        raise ImportError(
            "draw and stepper require the package pygraphviz; install it, or use ag.explain, which does not need it"
        ) from error

    # On first use, its bundled fontconfig warns on stderr about configuration written for the system's newer version.
    saved_stderr = os.dup(2)
    try:
        with open(os.devnull, "wb") as devnull:
            os.dup2(devnull.fileno(), 2)
            pygraphviz.AGraph(string="digraph { a }").layout("dot")
    finally:
        os.dup2(saved_stderr, 2)
        os.close(saved_stderr)
    return pygraphviz


def _import_viz_js() -> Any:
    try:
        import viz_js
    except ImportError as error:
        raise ImportError(
            "in Pyodide, draw and stepper require Viz.js: the page must call "
            'pyodide.registerJsModule("viz_js", await Viz.instance()), as the site of autograd-core does'
        ) from error
    return viz_js


def compute_layout(source: str) -> dict[str, Any]:
    """Lay out `source`, a graph in the DOT language, and return the attributes of each node and subgraph by name."""
    if sys.platform == "emscripten":
        output = _import_viz_js().renderString(source, format="json0")
    else:
        output = _import_pygraphviz().AGraph(string=source).draw(format="json0", prog="dot")
    return {obj["name"]: obj for obj in json.loads(output).get("objects", [])}
