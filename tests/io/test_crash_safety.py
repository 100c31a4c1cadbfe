"""Checkpoints and downloads under corruption, a killed process, a full disk and server errors."""

import functools
import gzip
import hashlib
import http.server
import os
import pickle
import shutil
import threading

import pytest
import torch

import autograd_core as ag
import nn
import nn.demo
from nn.datasets import downloads
from tests.helpers.assertions import is_unchanged
from tests.helpers.sample_files import FILES, assert_matches_sample, write_files
from tests.helpers.subprocesses import needs_fork, run_python


def test_any_checkpoint_corruption_is_detected(path):
    nn.save({"w": ag.arange(3.0), "step": 12}, path)
    original = path.read_bytes()
    for offset in range(len(original)):
        for corrupted in (
            original[:offset],
            original[:offset] + bytes([original[offset] ^ 1]) + original[offset + 1 :],
        ):
            path.write_bytes(corrupted)
            with pytest.raises(ag.FileFormatError, match=r"state\.safetensors"):
                nn.load(path)


def test_mismatched_checkpoint_is_rejected_atomically(path):
    model = nn.MLP([2, 3, 4])
    before = model.state_dict()
    nn.save(nn.MLP([2, 3, 5, 1]).state_dict(), path)
    with pytest.raises(ag.ShapeError) as error:
        model.load_state_dict(nn.load(path))
    assert "unexpected: 4.weight" in str(error.value)
    assert "2.weight: expected shape (4, 3), got (5, 3)" in str(error.value)
    assert is_unchanged(model, before)


def test_pickle_is_rejected_without_execution(path, tmp_path):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (tmp_path / "ran",)

    path.write_bytes(pickle.dumps(CreatesDirectory()))
    with pytest.raises(ag.FileFormatError, match=r"a pickle that torch\.save did not write"):
        nn.load(path)
    for is_zip in True, False:
        torch.save({"hook": [CreatesDirectory()]}, path, _use_new_zipfile_serialization=is_zip)
        with pytest.raises(ag.FileFormatError, match=r"\.mkdir at state\['hook'\]\[0\]"):
            nn.load(path)
    assert not (tmp_path / "ran").exists()


KILL_DURING_SAVE = """
import itertools, os, pathlib, random, signal, sys, time
import numpy as np, autograd_core as ag
path, temporary_count = pathlib.Path(sys.argv[1]), 0
def save(step):
    ag.save({"step": step, "w": np.full(300_000, step)}, path)
save(0)
random.seed(0)
for _ in range(int(sys.argv[2])):
    if (child := os.fork()) == 0:
        for step in itertools.count():
            save(step)
    while len(os.listdir(path.parent)) == 1:  # until the temporary file exists
        pass
    time.sleep(random.random() ** 3 / 100)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    state = ag.load(path)
    assert (state["w"] == state["step"]).all()
    for temporary_file in path.parent.glob(".*"):
        temporary_file.unlink()
        temporary_count += 1
print(temporary_count)
"""


@needs_fork
def test_killed_save_leaves_complete_file(path):
    assert int(run_python("-c", KILL_DURING_SAVE, str(path), "100")) > 0  # some kills interrupted a write


@needs_fork
def test_save_on_full_disk_preserves_old_file(path):
    program = """
import resource, sys, autograd_core as ag
resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))
try:
    ag.save({"w": ag.ones(9999)}, sys.argv[1])
except OSError:
    print("raised OSError")
"""
    nn.save({"step": 1}, path)
    assert run_python("-B", "-c", program, str(path)) == "raised OSError\n"
    assert nn.load(path) == {"step": 1}
    assert list(path.parent.iterdir()) == [path]


@pytest.fixture
def served_directory(tmp_path, monkeypatch):
    """The directory that a local server publishes as MNIST's second mirror. The first mirror returns 404."""
    directory = write_files(tmp_path / "site/good", FILES, "{}.gz", gzip.compress)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        mirrors = tuple(f"http://127.0.0.1:{server.server_port}/{name}/" for name in ("missing", "good"))
        checksums = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in directory.iterdir()}
        monkeypatch.setattr(downloads, "SOURCES", {"mnist": downloads.Source(mirrors, checksums)})
        monkeypatch.setenv("AUTOGRAD_CORE_DATA", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield directory
        server.shutdown()


@pytest.mark.parametrize("corrupt", [lambda contents: contents[:-5], lambda contents: b"<html>Try later</html>"])
def test_corrupt_download_is_not_cached(served_directory, tmp_path, corrupt):
    for file in served_directory.iterdir():
        file.write_bytes(corrupt(file.read_bytes()))
    with pytest.raises(OSError, match=r"(?s)could not download mnist.*404.*SHA256"):
        nn.datasets.mnist()
    assert not list((tmp_path / "cache/mnist").iterdir())


def test_download_is_cached_and_corrupt_cache_is_repaired(served_directory, tmp_path):
    assert_matches_sample(nn.datasets.mnist())
    (tmp_path / "cache/mnist/t10k-labels-idx1-ubyte.gz").write_bytes(b"damaged")
    assert_matches_sample(nn.datasets.mnist())
    shutil.rmtree(served_directory)
    assert_matches_sample(nn.datasets.mnist())
    assert nn.demo.main(["--data", "mnist", "--model", "linear", "--epochs", "1"]) in (0, 0.5, 1)


def test_download_is_retried_and_inherits_directory_permissions(served_directory, tmp_path, monkeypatch):
    requests, send_file = [], http.server.SimpleHTTPRequestHandler.do_GET

    def fail_first_request(handler):
        requests.append(handler.path)
        send_file(handler) if requests.count(handler.path) > 1 else handler.send_error(503)

    monkeypatch.setattr(http.server.SimpleHTTPRequestHandler, "do_GET", fail_first_request)
    assert_matches_sample(nn.datasets.mnist())
    directory = tmp_path / "cache/mnist"
    assert {file.stat().st_mode & 0o777 for file in directory.iterdir()} == {directory.stat().st_mode & 0o666}
