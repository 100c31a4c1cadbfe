// node run_in_pyodide.mjs DISTRIBUTION_DIRECTORY SCRIPT: run a Python script with NumPy and the project's wheel only.
import { readFileSync, readdirSync } from "node:fs";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";

const [directory, script] = process.argv.slice(2);
const { loadPyodide } = await import(pathToFileURL(join(directory, "load-pyodide.mjs")));
const pyodide = await loadPyodide({ indexURL: directory });
const wheels = readdirSync(directory).filter((name) => /^(autograd_core|numpy|tqdm)-/.test(name));
await pyodide.loadPackage(wheels.map((name) => join(directory, name)), { messageCallback() {} });
pyodide.mountNodeFS("/host", dirname(script));
pyodide.FS.chdir("/host");
try {
  pyodide.runPython(readFileSync(script, "utf8"));
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
}
