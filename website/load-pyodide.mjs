// JupyterLite's kernel imports this in place of pyodide.mjs. Graphviz starts asynchronously and `ag.draw` is
// synchronous, so it is started here, and registered as the Python module `viz_js`.
import { loadPyodide as loadRuntime } from "./pyodide.mjs";
import { instance as loadViz } from "./viz.mjs";

export async function loadPyodide(options) {
  const [pyodide, viz] = await Promise.all([loadRuntime(options), loadViz()]);
  pyodide.registerJsModule("viz_js", viz);
  return pyodide;
}
