"""Minimal IDX and CIFAR-10 datasets, built from the format specifications."""

import struct

import numpy as np

IMAGES = np.arange(3 * 4 * 5, dtype=np.uint8).reshape(3, 4, 5) * 4
LABELS = np.array([9, 0, 3], np.uint8)


def encode_idx(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


FILES = {
    "train-images-idx3-ubyte": encode_idx(IMAGES),
    "train-labels-idx1-ubyte": encode_idx(LABELS),
    "t10k-images-idx3-ubyte": encode_idx(IMAGES[:2]),
    "t10k-labels-idx1-ubyte": encode_idx(LABELS[:2]),
}
RECORD = bytes([7]) + bytes([255]) * 1024 + bytes(1024) + bytes([51]) * 1024
CIFAR = {
    f"cifar-10-batches-bin/{name}.bin": RECORD for name in [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
}


def write_files(directory, files, name_format="{}", transform=bytes):
    for name, contents in files.items():
        path = directory / name_format.format(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(transform(contents))
    return directory


def assert_matches_sample(loaded):
    (x, y), (x_test, y_test) = loaded
    assert (x.dtype, y.dtype, x_test.shape) == (np.float32, np.int64, (2, 1, 4, 5))
    assert np.array_equal(x[:, 0], IMAGES.astype("f") / 255)
    assert (y.tolist(), y_test.tolist()) == ([9, 0, 3], [9, 0])
