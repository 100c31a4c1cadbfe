"""Locating a dataset's files in a directory or an archive, in any common layout. Nothing is extracted to disk."""

import gzip
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from autograd_core import FileFormatError

MAX_SEARCH_DEPTH = 3  # levels of subdirectories
MAX_TAR_SIZE = 1 << 33  # bytes after decompression; a tar archive must be read to the end
# The archive libraries raise many types for a corrupt header. RuntimeError means encryption or unknown compression.
CORRUPTION_ERRORS = (
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)

Entry = tuple[str, Callable[[], Any]]  # a file's relative path, and a function that opens it


def _normalize_name(entry_path: str) -> str:
    """Return the file name in lower case, without `.gz` or punctuation: `train-images.idx3-ubyte` is also common."""
    return re.sub(r"[-._]", "", PurePosixPath(entry_path).name.lower().removesuffix(".gz"))


def _iterate_directory(directory: Path) -> Iterator[Entry]:
    for depth in range(MAX_SEARCH_DEPTH + 1):
        for file in sorted(directory.glob("*/" * depth + "*")):
            if file.is_file():
                yield file.relative_to(directory).as_posix(), partial(file.open, "rb")


def _check_size(path: Any, quantity: str, size: int, limit: int) -> None:
    if not 0 <= size <= limit:
        requirement = "non-negative" if size < 0 else f"at most {limit:,} bytes"
        raise FileFormatError(f"{path}: {quantity} must be {requirement}, got {size:,}")


class _CheckedMember(tarfile.TarInfo):
    """A member with size limits: tarfile trusts the size in a header, and reads extended headers into memory."""

    def _proc_member(self, tar: tarfile.TarFile) -> tarfile.TarInfo:  # tarfile's hook for subclasses
        _check_size(tar.name, "the size in a member header", self.size, MAX_TAR_SIZE if self.isfile() else 1 << 20)
        member = super()._proc_member(tar)  # type: ignore[misc]
        _check_size(tar.name, "the end offset of a member", member.offset_data + member.size, MAX_TAR_SIZE)
        return member


def _iterate_archive(path: Path) -> Iterator[Entry]:
    with path.open("rb") as file:
        is_zip = file.read(4) == b"PK\x03\x04"
    if is_zip:
        with zipfile.ZipFile(path) as archive:
            yield from (
                (item.filename, partial(archive.open, item)) for item in archive.infolist() if item.filename[-1:] != "/"
            )
        return
    try:
        tar = tarfile.open(path, tarinfo=_CheckedMember)  # noqa: SIM115
    except tarfile.ReadError:
        raise FileFormatError(
            f"{path} is not a complete tar or zip archive; pass the directory that contains all the files"
        ) from None
    with tar:
        yield from ((member.name, partial(tar.extractfile, member)) for member in tar if member.isfile())
        while tar.fileobj.read(1 << 20):  # gzip verifies its checksum only at the end
            _check_size(path, "the offset in the decompressed archive", tar.fileobj.tell(), MAX_TAR_SIZE)


def _iterate_entries(path: Path, expected: set[str], data_set: str) -> Iterator[Entry]:
    if not path.is_dir():
        yield from _iterate_archive(path)
        return
    entries = list(_iterate_directory(path))
    # MNIST and Fashion-MNIST use the same file names, and torchvision stores them in sibling directories.
    in_dataset_directory = [
        entry for entry in entries if _normalize_name(data_set) in map(_normalize_name, entry[0].split("/")[:-1])
    ]
    other_datasets = {"mnist", "fashionmnist", "kmnist"} - {_normalize_name(data_set)}
    entries = in_dataset_directory or [
        entry for entry in entries if other_datasets.isdisjoint(map(_normalize_name, entry[0].split("/")[:-1]))
    ]
    yield from entries
    if any(_normalize_name(entry_path) in expected for entry_path, _ in entries):
        return
    for entry_path, _ in entries:  # the directory may contain the downloaded archive
        if _normalize_name(entry_path).startswith(_normalize_name(data_set)) and entry_path.endswith(
            (".tar.gz", ".tgz", ".tar", ".zip")
        ):
            yield from _iterate_archive(path / entry_path)


def read_files(
    location: str | os.PathLike[str], names: Sequence[str], read: Callable[[Any, str], np.ndarray], data_set: str
) -> dict[str, np.ndarray]:
    """Find and read the named files, gzipped or not, and return their arrays by name.

    If a file occurs more than once, the copies must be equal.

    Args:
        location: A directory, or a tar or zip archive.
        names: The file names. Case, punctuation and a `.gz` suffix are ignored.
        read: A parser such as `read_idx`, called with an open stream and its path.
        data_set: The name of the dataset, used to select a subdirectory or an archive, and in error messages.
    """
    path = Path(location).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist; pass path=None to download {data_set}")
    expected = {_normalize_name(name): name for name in names}
    loaded: dict[str, tuple[str, np.ndarray]] = {}
    entry_path, has_pickles = "", False
    try:
        for entry_path, opener in _iterate_entries(path, set(expected), data_set):
            has_pickles = has_pickles or _normalize_name(entry_path) == "databatch1"
            name = expected.get(_normalize_name(entry_path))
            if name and not PurePosixPath(entry_path).name.startswith("._"):  # skips macOS metadata files
                with opener() as stream:
                    is_gzip = stream.peek(2)[:2] == b"\x1f\x8b"
                    array = read(gzip.open(stream) if is_gzip else stream, str(path / entry_path))  # noqa: SIM115
                first_path, first = loaded.setdefault(name, (entry_path, array))
                if not np.array_equal(first, array):
                    raise FileFormatError(
                        f"{path} contains both {first_path} and {entry_path}, which differ; "
                        "pass the directory of one of them"
                    )
    except (FileFormatError, PermissionError):
        raise
    except CORRUPTION_ERRORS as error:
        raise FileFormatError(f"{path / entry_path} is truncated or corrupt: {error}") from None
    if missing := [name for name in names if name not in loaded]:
        hint = (
            "; these are pickle files, which can run arbitrary code: download the binary version" if has_pickles else ""
        )
        raise FileNotFoundError(f"{path} lacks {data_set}'s {', '.join(missing)}{hint}")
    return {name: array for name, (_, array) in loaded.items()}
