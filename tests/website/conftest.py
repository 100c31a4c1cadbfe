import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.helpers.paths import ROOT
from tests.helpers.subprocesses import run_python


class Site(NamedTuple):
    directory: Path
    url: str


class SilentHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """The site, served from a subdirectory on localhost. Pyodide's own packages, such as Matplotlib, give 404."""
    root = tmp_path_factory.mktemp("server")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SilentHandler, directory=root)) as server:
        origin = f"http://127.0.0.1:{server.server_port}"
        site = Site(root / "course", f"{origin}/course/")
        options = "--output", site.directory, "--url", site.url, "--package-url", f"{origin}/missing"
        run_python("-m", "website", *options, cwd=ROOT)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield site
        server.shutdown()
