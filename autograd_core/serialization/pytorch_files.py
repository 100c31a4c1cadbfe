"""Reading the files that `torch.save` writes: a pickle, and the storages that its tensors are views of.

Since PyTorch 1.6 they are members of a zip archive. The legacy format is a sequence of five pickles (a magic number, a
version, system information, the object and the storage keys), and then each storage after its element count.
"""

import os
import reprlib
import struct
import zipfile
from collections.abc import Callable
from io import BytesIO
from typing import IO, Any, NamedTuple

import numpy as np

from autograd_core.errors import FileFormatError
from autograd_core.serialization.arrays import LoadOptions, decode_array, get_item_size
from autograd_core.serialization.pickle_parser import Global, Reference, parse_pickle
from autograd_core.serialization.pytorch_objects import (
    STORAGE_DTYPES,
    ObjectBuilder,
    check_sizes,
    make_unsupported_error,
)

ZIP_SIGNATURE = b"PK\x03\x04"
LEGACY_MAGIC_NUMBER, LEGACY_VERSION = 0x1950A86A20F9469CFC6C, 1001
# zipfile and a malformed pickle raise many types. RuntimeError includes RecursionError, which a cycle causes.
CORRUPTION_ERRORS = (
    ArithmeticError, AttributeError, EOFError, LookupError, OSError, RuntimeError, TypeError, ValueError,
    struct.error, zipfile.BadZipFile,
)  # fmt: skip


class StorageHeader(NamedTuple):
    key: str
    dtype_name: str
    size: int  # in elements
    view: slice  # before PyTorch 0.4, a storage could be a slice of another

    @property
    def byte_count(self) -> int:
        return self.size * get_item_size(self.dtype_name)


def read_pytorch_file(file: IO[bytes], file_name: str, options: LoadOptions) -> Any:
    """Return the object in `file`, which is seekable and starts at offset 0."""
    is_zip = file.read(4) == ZIP_SIGNATURE
    reader = PyTorchReader(file, file_name, options)
    try:
        return reader.read_zip() if is_zip else reader.read_legacy()
    except FileFormatError:
        raise
    except CORRUPTION_ERRORS as error:
        cause = "its containers are cyclic or nested too deeply" if isinstance(error, RecursionError) else error
        raise FileFormatError(f"{file_name} is a truncated or corrupt PyTorch file ({cause!s:.300})") from None


class PyTorchReader:
    def __init__(self, file: IO[bytes], name: str, options: LoadOptions) -> None:
        self.file, self.name, self.options = file, name, options
        self.size = self.unread_size = file.seek(0, os.SEEK_END)
        file.seek(0)

    def read_zip(self) -> Any:
        with zipfile.ZipFile(self.file) as archive:
            # All members are in one directory, whose name is arbitrary.
            members = {info.filename.partition("/")[2]: info for info in archive.infolist()}
            if "constants.pkl" in members:
                raise FileFormatError(
                    f"{self.name} is a TorchScript archive, which contains code: "
                    "in PyTorch, save torch.jit.load(path).state_dict()"
                )
            if "data.pkl" not in members:
                raise FileFormatError(
                    f"{self.name} is a zip archive that torch.save did not write: it has no data.pkl, "
                    f"and its members are {reprlib.repr(archive.namelist())}"
                )

            def read_member(member_name: str) -> bytes:
                if (info := members.get(member_name)) is None:
                    raise ValueError(f"the member {member_name!r} is missing")
                if info.compress_type != zipfile.ZIP_STORED:
                    raise ValueError(f"the member {member_name!r} is compressed, but torch.save does not compress")
                self._reserve_bytes(max(info.file_size, info.compress_size))
                if info.CRC == 0:  # after torch.serialization.set_crc32_options(False); None disables the check
                    info.CRC = None  # type: ignore[assignment]
                return archive.read(info)

            byte_order = {b"little": "<", b"big": ">"}[read_member("byteorder")] if "byteorder" in members else "<"
            root, _ = parse_pickle(BytesIO(read_member("data.pkl")), self.size)
            return self._build_root(root, lambda key: read_member(f"data/{key}"), byte_order)

    def read_legacy(self) -> Any:
        if parse_pickle(self.file, self.size)[0] != LEGACY_MAGIC_NUMBER:
            raise FileFormatError(
                f"{self.name} is a pickle that torch.save did not write, and unpickling it could execute code: "
                "save its contents with torch.save or safetensors"
            )
        (version, _), _, (root, references), (keys, _) = (parse_pickle(self.file, self.size) for _ in range(4))
        if version != LEGACY_VERSION:
            raise ValueError(f"its version must be {LEGACY_VERSION}, got {reprlib.repr(version)}")
        headers = {header.key: header for header in map(self._parse_header, references)}
        extents, offset = {}, self.file.tell()
        for key in keys.items:
            if not isinstance(key, str) or (header := headers.get(key)) is None:
                raise ValueError(f"no tensor uses the storage {reprlib.repr(key)}")
            self.file.seek(offset)
            if (size := struct.unpack("<q", self.file.read(8))[0]) != header.size:
                raise ValueError(f"storage {key!r} has {size} elements, but the pickle declares {header.size}")
            self._reserve_bytes(8 + header.byte_count)
            extents[key] = offset + 8, header.byte_count
            offset += 8 + header.byte_count

        def read_storage(key: str) -> bytes:
            self.file.seek(extents[key][0])
            return self.file.read(extents[key][1])

        return self._build_root(root, read_storage, "<")  # this format is little-endian on every machine

    def _reserve_bytes(self, byte_count: int) -> None:
        """Check that all parts fit in the file together, so that overlapping parts cannot exhaust memory."""
        if byte_count > self.unread_size:
            raise ValueError(f"it declares {byte_count:,} more bytes, but at most {self.unread_size:,} remain")
        self.unread_size -= byte_count

    def _parse_header(self, reference: Reference) -> StorageHeader:
        match reference.identifier:
            case "module", Global(class_name), *_:
                raise make_unsupported_error(self.name, class_name)
            case "storage", Global(class_name), str(key), _, size, *view:
                if (dtype_name := STORAGE_DTYPES.get(class_name.rpartition(".")[2])) is None:
                    raise make_unsupported_error(self.name, class_name)
                start, length = view[0][1:] if view and view[0] is not None else (0, size)
                check_sizes("a storage's size and range", (size, start, length))
                if start + length > size:
                    raise ValueError(f"storage {key!r} has {size} elements, but a view ends at {start + length}")
                return StorageHeader(key, dtype_name, size, slice(start, start + length))
        raise ValueError(f"unknown persistent ID {reprlib.repr(reference.identifier)}")

    def _build_root(self, root: Any, read_storage: Callable[[str], bytes], byte_order: str) -> Any:
        storages: dict[str, tuple[tuple[str, int], np.ndarray]] = {}

        def get_storage(reference: Reference, element_dtype_name: str | None) -> np.ndarray:
            header = self._parse_header(reference)
            layout = element_dtype_name or header.dtype_name, header.byte_count
            if header.key not in storages:
                if len(data := read_storage(header.key)) != header.byte_count:
                    raise ValueError(
                        f"storage {header.key!r} has {len(data)} bytes, but the pickle declares {header.byte_count}"
                    )
                storages[header.key] = layout, decode_array(data, layout[0], byte_order)
            first_layout, array = storages[header.key]
            if header.size == 0:  # tensors of any dtypes may share an empty storage
                return decode_array(b"", layout[0])
            if layout != first_layout:
                raise ValueError(f"storage {header.key!r} has the dtypes and byte counts {first_layout} and {layout}")
            return array[header.view]

        return ObjectBuilder(self.name, self.size, get_storage, self.options).build_value(root)
