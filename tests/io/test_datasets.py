"""The dataset loaders, on common file layouts and on corrupt files."""

import gzip
import shutil
import struct

import numpy as np
import pytest

import autograd_core as ag
import nn
import nn.demo
from tests.helpers.sample_files import CIFAR, FILES, IMAGES, LABELS, assert_matches_sample, encode_idx, write_files


def test_datasets_with_same_file_names_are_distinguished(tmp_path):
    other = FILES | {"train-labels-idx1-ubyte": encode_idx(LABELS[::-1])}
    write_files(tmp_path, other, "MNIST/raw/{}")
    with pytest.raises(FileNotFoundError, match="lacks fashion-mnist"):
        nn.datasets.fashion_mnist(tmp_path)
    assert_matches_sample(nn.datasets.fashion_mnist(write_files(tmp_path, FILES, "FashionMNIST/raw/{}")))
    write_files(write_files(tmp_path / "both", FILES, "a/{}"), other, "b/{}")
    with pytest.raises(ag.FileFormatError, match="which differ"):
        nn.datasets.mnist(tmp_path / "both")


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("train-images-idx3-ubyte", encode_idx(IMAGES)[:-1], "truncated at 59"),
        ("train-images-idx3-ubyte", encode_idx(IMAGES) + b"\n", "contains more"),
        ("train-images-idx3-ubyte", encode_idx(IMAGES)[:9], "header is truncated"),
        ("train-images-idx3-ubyte", gzip.compress(encode_idx(IMAGES))[:-9], "truncated or corrupt"),
        ("train-images-idx3-ubyte", gzip.compress(encode_idx(IMAGES))[:-8] + bytes(8), "corrupt: CRC"),
        ("train-images-idx3-ubyte", b"<html>404</html>", "not an IDX file"),
        ("train-images-idx3-ubyte", b"", "not an IDX file"),
        ("train-images-idx3-ubyte", b"\0\0\x0d\x01" + bytes(8), "type 0x0d"),
        ("train-images-idx3-ubyte", encode_idx(LABELS), "must have 3 dimensions"),
        ("t10k-images-idx3-ubyte", encode_idx(IMAGES[:2, :3]), r"test images \(3, 5\)"),
        ("train-labels-idx1-ubyte", encode_idx(LABELS[:2]), "3 images and 2 labels"),
        ("train-labels-idx1-ubyte", encode_idx(LABELS + 1), "label of 10"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_corrupt_idx_file_raises(tmp_path, name, contents, message):
    with pytest.raises(ag.FileFormatError, match=message):
        nn.datasets.mnist(write_files(tmp_path, FILES | {name: contents}))


def test_cifar_loads_from_directory_or_archive(tmp_path):
    directory = write_files(tmp_path / "unpacked", CIFAR)
    archive = shutil.make_archive(tmp_path / "downloads/cifar-10-binary", "gztar", directory)
    for path in (directory, directory / "cifar-10-batches-bin", archive, tmp_path / "downloads"):
        (x, y), (x_test, _) = nn.datasets.cifar10(path)
        assert (x.shape, x_test.shape, y.tolist()) == ((5, 3, 32, 32), (1, 3, 32, 32), [7] * 5)
        assert x.mean((0, 2, 3)) == pytest.approx([1, 0, 0.2], abs=1e-4)


def test_cifar_batch_truncated_at_record_boundary_raises(tmp_path):
    with pytest.raises(ag.FileFormatError, match="truncated"):
        nn.datasets.cifar10(
            write_files(tmp_path, {name: data * (1 if "_3" in name else 2) for name, data in CIFAR.items()})
        )


def test_corrupt_or_pickled_cifar_raises(tmp_path):
    with pytest.raises(ag.FileFormatError, match=r"data_batch_1\.bin is truncated"):
        nn.datasets.cifar10(write_files(tmp_path / "short", CIFAR, transform=lambda record: record[:-1]))
    with pytest.raises(FileNotFoundError, match="download the binary version"):
        nn.datasets.cifar10(write_files(tmp_path / "python", {"cifar-10-batches-py/data_batch_1": b""}))
    archive = tmp_path / "cifar.tar.gz"
    shutil.make_archive(tmp_path / "cifar", "gztar", write_files(tmp_path / "whole", CIFAR))
    original = archive.read_bytes()
    for corrupted in (original[:20], original[: len(original) // 2], original[:-8] + bytes(8), b"<html>"):
        archive.write_bytes(corrupted)
        with pytest.raises(ag.FileFormatError, match=r"cifar\.tar\.gz"):
            nn.datasets.cifar10(archive)


def test_real_datasets_load(fashion_path, cifar_path):
    (x, y), (x_test, _) = nn.datasets.fashion_mnist(fashion_path)
    assert (x.shape, x_test.shape, x.max(), set(np.bincount(y))) == ((60000, 1, 28, 28), (10000, 1, 28, 28), 1, {6000})
    assert [len(labels) for _, labels in nn.datasets.cifar10(cifar_path)] == [10000, 2000]


@pytest.mark.parametrize("transform", [bytes, gzip.compress])
@pytest.mark.parametrize("name", ["{}", "{}.gz", "MNIST/raw/{}", "{0}/{0}", "my data (1)/{}.GZ"])
@pytest.mark.parametrize("archive", [None, "zip", "gztar"])
def test_mnist_loads_from_any_layout(tmp_path, name, transform, archive):
    path = write_files(tmp_path / "data", FILES, name, transform)
    write_files(path, FILES, "__MACOSX/._{}", lambda contents: b"not data")
    if archive:
        path = shutil.make_archive(tmp_path / "mnist", archive, path)
    assert_matches_sample(nn.datasets.mnist(path))


def test_dotted_file_names_and_duplicate_copies_load(tmp_path):
    write_files(tmp_path, {name.replace("-idx", ".idx"): contents for name, contents in FILES.items()})
    assert_matches_sample(nn.datasets.mnist(write_files(tmp_path, FILES, "{}.gz", gzip.compress)))


def test_oversized_header_raises(tmp_path):
    """test_file_fuzz.py has more such cases, under a memory limit."""
    header = b"\0\0\x08\x03" + struct.pack(">3I", 10**4, 10**4, 10**4)
    with pytest.raises(ag.FileFormatError, match=r"declares shape \(10000, 10000, 10000\)"):
        nn.datasets.mnist(write_files(tmp_path, FILES | {"train-images-idx3-ubyte": header}))
