"""The datasets' URLs, and downloading to a cache. The checksums are those that torchvision and TFDS list."""

import os
import re
from pathlib import Path
from typing import NamedTuple

ATTEMPT_COUNT = 3  # for each mirror


class Source(NamedTuple):
    mirrors: tuple[str, ...]
    sha256: dict[str, str]  # by file name


SOURCES = {
    "mnist": Source(
        ("https://ossci-datasets.s3.amazonaws.com/mnist/", "https://storage.googleapis.com/cvdf-datasets/mnist/"),
        {
            "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        },
    ),
    "fashion-mnist": Source(
        (
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        ),
        {
            "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        },
    ),
    "cifar-10": Source(
        ("https://www.cs.toronto.edu/~kriz/",),
        {"cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
    ),
}


def _set_permissions(path: str, action: str, _: object) -> str:
    """Give the file its directory's permissions: pooch's temporary file is private, but the cache may be shared."""
    if action != "fetch":
        os.chmod(path, Path(path).parent.stat().st_mode & 0o666)
    return path


def get_cache_directory() -> Path:
    import pooch

    return Path(os.environ.get("AUTOGRAD_CORE_DATA") or pooch.os_cache("autograd-core"))


def fetch_dataset(dataset_name: str, directory: Path | None = None) -> Path:
    """Download any missing files, and return their directory. pooch replaces a file whose checksum is wrong."""
    import pooch

    directory = directory or get_cache_directory() / dataset_name
    source = SOURCES[dataset_name]
    for name, sha256 in source.sha256.items():
        failures = []
        for mirror in source.mirrors * ATTEMPT_COUNT:
            try:
                pooch.retrieve(mirror + name, f"sha256:{sha256}", name, directory, _set_permissions, progressbar=True)
                break
            except (OSError, ValueError) as error:  # no connection, an HTTP error, or a checksum mismatch
                failures.append(f"{mirror}{name}: {error}")
        else:
            raise OSError(
                f"could not download {dataset_name} to {directory}. Retry, set AUTOGRAD_CORE_DATA to another "
                "directory, or download it manually and pass its path.\n  " + "\n  ".join(dict.fromkeys(failures))
            )
    return directory


def fetch_weights(url: str, progress: bool = True) -> Path:
    """Download a file to the cache once. Its name ends with the start of its SHA-256 digest, as PyTorch's do."""
    import pooch

    name, directory = url.rpartition("/")[2], get_cache_directory() / "weights"
    expected_prefix = re.split(r"[-.]", name)[-2]

    def download_and_verify(url: str, output_file: str, _: object) -> None:
        pooch.HTTPDownloader(progressbar=progress)(url, output_file, None)
        if not (digest := pooch.file_hash(output_file)).startswith(expected_prefix):
            raise OSError(f"its SHA-256 digest is {digest}, but must start with {expected_prefix}")

    try:
        return Path(pooch.retrieve(url, None, name, directory, _set_permissions, download_and_verify))
    except OSError as error:
        raise OSError(f"could not download {url}. Retry, or download it manually to {directory}.\n  {error}") from None
