"""Replacing a file atomically."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path beside `path`. On success, flush that file to disk and rename it to `path`."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        cause = "is not a directory" if target.parent.exists() else "does not exist"
        raise FileNotFoundError(f"cannot save {path}: its parent {target.parent} {cause}")
    if target.is_dir():
        raise IsADirectoryError(f"cannot save {path}, which is a directory: add a file name")
    if target.exists() and not target.is_file():
        raise OSError(
            f"cannot save {path}, which is a special file, such as a pipe or a device: path must be a regular file"
        )
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        temporary_path.touch(exist_ok=False)
        permissions = (target if target.exists() else temporary_path).stat().st_mode
        temporary_path.chmod(0o600)  # owner-only until it is complete
        yield temporary_path
        with temporary_path.open("r+b") as file:
            temporary_path.chmod(permissions)
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        if error.errno is not None:
            raise
        raise OSError(f"cannot save {path}: {error}") from None
    finally:
        temporary_path.unlink(missing_ok=True)
