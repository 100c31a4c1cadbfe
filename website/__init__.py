"""The generator of the static site. `python run.py site` runs it, and docs/browser.md describes the result."""
