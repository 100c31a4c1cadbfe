"""The readers on corrupt and oversized files: correct data or an error that names the file, within a memory limit.

`--hypothesis-profile=long` runs many more cases.
"""

import gzip
import io
import json
import struct
import sys
import tarfile
import zipfile
from contextlib import suppress

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import autograd_core as ag
import nn
from autograd_core.serialization import checkpoints
from nn.datasets import formats
from tests.helpers.sample_files import CIFAR, FILES, assert_matches_sample, write_files
from tests.helpers.subprocesses import run_python

BYTES = st.binary(max_size=4) | st.sampled_from([b"\0" * 4, b"\xff" * 4, b"\xff" * 8, b"\x7f\xff\xff\xff", b"9" * 11])
EDITS = st.lists(
    st.tuples(st.integers(0, 99) | st.integers(0, 1 << 16), st.none() | st.integers(0, 9), BYTES),
    min_size=1,
    max_size=3,
)


def apply_edits(original, edits):
    """Each edit overwrites `count` bytes at `offset`; None means the replacement's length, and 9 all remaining."""
    data = bytearray(original)
    for offset, count, replacement in edits:
        offset %= len(data) + 1
        data[offset : offset + len(replacement) if count is None else len(data) if count == 9 else offset + count] = (
            replacement
        )
    return bytes(data)


def make_archive(files, compression):
    file = io.BytesIO()
    if isinstance(compression, int):
        with zipfile.ZipFile(file, "w", compression) as zip_file:
            for name, contents in files.items():
                zip_file.writestr(zipfile.ZipInfo(name), contents, compression)
    else:
        with tarfile.open(fileobj=file, mode=f"w:{compression}") as tar:
            for name, contents in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(contents)
                tar.addfile(member, io.BytesIO(contents))
    return file.getvalue()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "sample"


@given(st.sampled_from(list(FILES)), EDITS)
def test_corrupt_idx_file_is_read_exactly_or_rejected(name, edits):
    contents = apply_edits(FILES[name], edits)
    with suppress(ag.FileFormatError):
        array = formats.read_idx(io.BytesIO(contents), name)
        assert contents == struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


@given(st.sampled_from(list(FILES)), EDITS)
def test_corrupt_gzip_gives_correct_data_or_raises(path, name, edits):
    directory = write_files(
        path.with_name("directory"), FILES | {name: apply_edits(gzip.compress(FILES[name], mtime=0), edits)}
    )
    with suppress(ag.FileFormatError):
        assert_matches_sample(nn.datasets.mnist(directory))


COMPRESSIONS = ["", "gz", "bz2", "xz", zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
ARCHIVES = [
    (compression, files, make_archive(files, compression)) for compression in COMPRESSIONS for files in (FILES, CIFAR)
]


@given(st.sampled_from(range(len(ARCHIVES))), EDITS)
def test_corrupt_archive_gives_correct_data_or_raises(path, index, edits):
    compression, files, original = ARCHIVES[index]
    load = nn.datasets.mnist if files is FILES else nn.datasets.cifar10
    path.write_bytes(original)
    expected = load(path)
    path.write_bytes(apply_edits(original, edits))
    with suppress(ag.FileFormatError, FileNotFoundError):
        actual = load(path)
        if compression != "":  # an uncompressed tar has no checksum of its contents
            np.testing.assert_equal(actual, expected)


def test_archive_member_paths_are_not_extracted(tmp_path):
    (tmp_path / "inner").mkdir()
    for compression in ("gz", zipfile.ZIP_STORED):
        (path := tmp_path / "inner/data").write_bytes(
            make_archive({f"../{name}": FILES[name] for name in FILES}, compression)
        )
        assert_matches_sample(nn.datasets.mnist(path))
        assert sorted(tmp_path.rglob("*")) == [path.parent, path]


@given(EDITS, st.booleans())
def test_corrupt_checkpoint_gives_correct_data_or_raises(path, edits, has_metadata):
    state = {"w": np.arange(6.0).reshape(2, 3), "empty": np.ones((0, 2), "f"), "flag": np.array(True)}
    nn.save(state, path) if has_metadata else safetensors.numpy.save_file(state, path)
    path.write_bytes(apply_edits(path.read_bytes(), edits))
    with suppress(ag.FileFormatError):
        actual = nn.load(path)
        assert all(map(ag.is_tensor, actual.values())) != has_metadata
        if has_metadata:
            np.testing.assert_equal(actual, state)


STRUCTURES = st.recursive(
    st.sampled_from([None, 1, "w", "v", {"tensor": "w"}, {"array": "w"}]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["dict", "list", "tuple", "tensor", "array", "x"]), inner, max_size=2)
    ),
)


def save_with_structure(path, structure, arrays):
    metadata = {"version": "1", "structure": structure, "crc32": checkpoints._compute_checksum(structure, arrays)}
    safetensors.numpy.save_file(arrays, path, {f"autograd_core.{key}": value for key, value in metadata.items()})


@given(STRUCTURES.map(json.dumps) | st.sampled_from(["", "{", '{"list": [' * 9999]))
def test_arbitrary_checkpoint_structure_round_trips_or_raises(path, structure):
    save_with_structure(path, structure, {"w": np.ones(2)})
    with suppress(ag.FileFormatError):
        nn.save(nn.load(path), path)


def make_tar_header(size, member_type):
    member = tarfile.TarInfo("notes")
    member.size, member.type = size, member_type
    return member.tobuf(tarfile.GNU_FORMAT) + bytes(2048)


def make_safetensors_header(shape, end, dtype="F32"):
    header = json.dumps({"w": {"dtype": dtype, "shape": shape, "data_offsets": [0, end]}}).encode()
    return struct.pack("<Q", len(header)) + header


LOAD_WITH_MEMORY_LIMIT = """
import resource, sys, pathlib, safetensors, autograd_core as ag, nn
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (600 << 20),) * 2)
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    try:
        {"mnist": nn.datasets.mnist, "cifar": nn.datasets.cifar10, "state": nn.load}[path.name[:5]](path)
    except ag.FileFormatError as error:
        print(path.name, str(path) in str(error))
"""


@pytest.mark.skipif(not sys.platform.startswith("linux"), reason="the limit is computed from /proc")
def test_oversized_files_raise_within_memory_limit(tmp_path):
    images = "train-images-idx3-ubyte"
    files = {
        f"mnist past the limit/{images}": b"\0\0\x08\x03" + struct.pack(">3I", 10**4, 10**4, 10**4),
        f"mnist within the limit/{images}": b"\0\0\x08\x03" + struct.pack(">3I", 2000, 1000, 1000) + bytes(99),
        f"mnist bomb/{images}": gzip.compress(FILES[images]) + gzip.compress(bytes(1 << 24)) * 999,
        "cifar bomb/test_batch.bin": gzip.compress(bytes(1 << 24)) * 999,
        "mnist long member": make_tar_header(10**12, tarfile.REGTYPE),
        "mnist long name": gzip.compress(make_tar_header(4 * 10**9, tarfile.GNUTYPE_LONGNAME)),
        "mnist long attributes": make_tar_header(4 * 10**9, tarfile.XHDTYPE),
        "state long header": struct.pack("<Q", 10**12) + b"{}",
        "state long tensor": make_safetensors_header([10**12], 4 * 10**12),
        "state empty but vast": make_safetensors_header([0, 2**62, 2**62], 0),
        "state float8": make_safetensors_header([8], 8, "F8_E4M3") + bytes(8),
    }
    write_files(tmp_path, files)
    structure = json.dumps({"list": [{"tensor": "w"}] * 9999})
    save_with_structure(tmp_path / "state repeats", structure, {"w": np.ones(1 << 17)})
    expected = [f"{path.name} True" for path in sorted(tmp_path.iterdir())]
    assert run_python("-c", LOAD_WITH_MEMORY_LIMIT, str(tmp_path)).splitlines() == expected
