"""`load` on the files that PyTorch writes, and on corrupt copies of them."""

import argparse
import collections
import functools
import io
import pickle
import random
import tracemalloc
import warnings
import zipfile
from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import autograd_core as ag
import nn
from tests.helpers.assertions import assert_close
from tests.io.test_file_fuzz import EDITS, apply_edits, make_archive

parametrize_formats = pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])


def serialize(state, is_zip=True, **options):
    torch.save(state, file := io.BytesIO(), _use_new_zipfile_serialization=is_zip, **options)
    return file.getvalue()


def load_bytes(contents):
    return nn.load(io.BytesIO(contents))


def read_members(contents):
    with zipfile.ZipFile(io.BytesIO(contents)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def replace_members(contents, **replacements):
    """Return a valid zip archive, so that the checksums do not hide the change from the rest of the reader."""
    members = read_members(contents) | {f"archive/{name}": data for name, data in replacements.items()}
    return make_archive(members, zipfile.ZIP_STORED)


def to_plain(value):
    """Return a structure that compares equal for equal PyTorch and autograd-core checkpoints."""
    if isinstance(value, torch.Tensor | ag.Tensor):
        dtype_name = str(value.dtype).removeprefix("torch.").replace("bfloat16", "float32")
        return "tensor", dtype_name, tuple(value.shape), value.requires_grad, value.tolist()
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype.name, value.shape, value.tolist()
    if isinstance(value, dict):
        return type(value), [(key, to_plain(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return isinstance(value, list), list(map(to_plain, value))
    return type(value), value


def make_state():
    base, annotated = torch.arange(24.0).reshape(2, 3, 4), torch.ones(2)
    annotated.note = "text"
    dtype_names = "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint8 bool uint16 uint32 uint64"
    return {
        "dtypes": [torch.tensor([0, 1, 100]).to(getattr(torch, name)) for name in dtype_names.split()],
        "views": (base, base.permute(2, 0, 1), base[1, 1:, ::2], base[1, 2, 3], base[:0], base[0, 0].expand(3, 4)),
        "special": [base.flatten().unfold(0, 3, 1), torch._neg_view(base[1]), torch.empty(0, 3), annotated],
        "leaves": [torch.nn.Parameter(torch.ones(2)), torch.ones(1, requires_grad=True)],
        "numpy": [np.float64(0.5), np.bool_(True), np.arange(6, dtype=">i2").reshape(2, 3).T, np.ones((0, 2), "f")],
        "plain": [None, True, -(2**70), 0.1, "∂ℓ\n", b"\xff\0", b"", {1, "a"}, frozenset([2]), torch.Size([2, 3])],
        (1, "key"): collections.OrderedDict(b=collections.Counter([3, 3]), a={}),
    }


@parametrize_formats
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_tensors_and_containers_load_exactly(path, is_zip, protocol):
    state = make_state()
    path.write_bytes(serialize(state, is_zip, pickle_protocol=protocol))
    assert to_plain(nn.load(path)) == to_plain(load_bytes(path.read_bytes())) == to_plain(state)


def test_dtypes_and_devices_load():
    assert load_bytes(serialize([torch.int8, torch.device("cuda", 1), torch.device("cpu")])) == [
        ag.int8,
        "cuda:1",
        "cpu",
    ]


def test_gpu_big_endian_and_checksum_free_files_load():
    contents = serialize(torch.tensor([1.5, -2]))
    gpu_pickle = read_members(contents)["archive/data.pkl"].replace(b"\x03\0\0\0cpu", b"\x06\0\0\0cuda:3")
    members = {"data.pkl": gpu_pickle, "byteorder": b"big", "data/0": np.array([1.5, -2], ">f4").tobytes()}
    assert b"cuda" in gpu_pickle
    assert load_bytes(replace_members(contents, **members)).tolist() == [1.5, -2]
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        assert load_bytes(serialize(torch.ones(2))).tolist() == [1, 1]


@parametrize_formats
def test_writes_to_loaded_views_are_independent(is_zip):
    base = torch.zeros(4)
    whole, part, tied = load_bytes(serialize([base, base[:2], base.detach()], is_zip))
    part += 1
    whole += 2
    assert (whole.tolist(), part.tolist(), tied.tolist()) == ([2] * 4, [1] * 2, [0] * 4)
    expanded = load_bytes(serialize(torch.zeros(1).expand(3), is_zip))
    expanded[0] = 1
    assert expanded.tolist() == [1, 0, 0]


@parametrize_formats
def test_pytorch_training_resumes_here(is_zip):
    def make_parts(library, optim):
        model = library.Sequential(library.Conv2d(2, 3, 2, bias=False), library.BatchNorm2d(3), library.Tanh())
        return model, optim.Adam(model.parameters(), 0.1)

    def train_step(model, optimizer, x):
        optimizer.zero_grad()
        (model(x) - 0.3).square().mean().backward()
        optimizer.step()

    torch.manual_seed(0)
    parts, torch_parts, x = make_parts(nn, nn.optim), make_parts(torch.nn, torch.optim), torch.randn(4, 2, 3, 3)
    torch_parts[0].to(memory_format=torch.channels_last)
    train_step(*torch_parts, x)
    for part, state in zip(parts, load_bytes(serialize([part.state_dict() for part in torch_parts], is_zip))):
        part.load_state_dict(state)
    train_step(*torch_parts, x)
    train_step(*parts, ag.tensor(x.numpy()))
    for name, expected in torch_parts[0].state_dict().items():
        assert_close(parts[0].state_dict()[name], expected)


@parametrize_formats
@pytest.mark.parametrize(
    ("make_value", "name"),
    [
        (lambda: argparse.Namespace(lr=1), r"argparse\.Namespace at state\['value'\]"),
        (lambda: torch.nn.Linear(1, 1), r"torch\.nn\.modules\.linear\.Linear.*state_dict\(\)"),
        (lambda: print, r"\.print"),
        (lambda: np.array([None]), r"numpy\.dtype\('O8?'\)"),
        (lambda: torch.eye(2).to_sparse(), "sparse"),
        (lambda: torch.ones(1).to(torch.float8_e4m3fn), "float8_e4m3fn"),
        (lambda: torch.ones(1, device="meta"), "meta"),
    ],
)
def test_other_objects_are_named(is_zip, make_value, name):
    with pytest.raises(ag.FileFormatError, match=f"contains .*{name}"):
        load_bytes(serialize({"value": make_value()}, is_zip))


@parametrize_formats
def test_allowed_class_gets_its_attributes(is_zip):
    state = [argparse.Namespace(lr=0.1, sizes=[2, 3]), argparse.Namespace()]
    assert nn.load(io.BytesIO(serialize(state, is_zip)), allowed_classes=[argparse.Namespace]) == state
    with pytest.raises(ag.FileFormatError, match=r"\.print at state\['hook'\]"):
        nn.load(io.BytesIO(serialize(argparse.Namespace(hook=print), is_zip)), allowed_classes=[argparse.Namespace])


def test_other_archives_are_named():
    np.savez(arrays := io.BytesIO(), w=np.ones(1))
    with pytest.raises(ag.FileFormatError, match=r"no data\.pkl.*w\.npy"):
        load_bytes(arrays.getvalue())
    with pytest.raises(ag.FileFormatError, match="TorchScript"):
        load_bytes(replace_members(serialize({}), **{"constants.pkl": b""}))
    with pytest.raises(ag.FileFormatError, match="compressed"):
        load_bytes(make_archive(read_members(serialize({})), zipfile.ZIP_DEFLATED))


class Reduction:
    """An object that is pickled as the call `function(*arguments)`."""

    def __init__(self, function, *arguments):
        self.function, self.arguments = function, arguments

    def __reduce__(self):
        return self.function, self.arguments


EXTENTS = st.integers(-1, 6) | st.sampled_from([2**31, 2**61, 2**62, 2**63, 2**64])


@settings(max_examples=5 * settings.default.max_examples)
@given(EXTENTS, st.lists(st.tuples(EXTENTS, EXTENTS), max_size=3), st.booleans())
def test_offset_shape_and_strides_are_checked_against_storage(offset, dimensions, is_zip):
    base = torch.arange(12.0)
    shape, strides = tuple(size for size, _ in dimensions), tuple(stride for _, stride in dimensions)
    function, (storage, *_) = base.__reduce_ex__(2)
    contents = serialize(Reduction(function, storage, offset, shape, strides, False, {}), is_zip)
    last_index = offset + sum((size - 1) * stride for size, stride in dimensions)
    if min((offset, *shape, *strides)) < 0 or (0 not in shape and last_index >= 12):
        with pytest.raises(ag.FileFormatError, match=r"non-negative|reads element"):
            load_bytes(contents)
    elif max((offset, *shape, *strides)) <= 6:
        assert load_bytes(contents).tolist() == base.as_strided(shape, strides, offset).tolist()
    else:
        with suppress(ag.FileFormatError):
            assert load_bytes(contents).shape == shape


@functools.cache
def get_sample(is_zip):
    return serialize(make_state(), is_zip)


@given(EDITS)
def test_corrupt_zip_gives_correct_data_or_raises(edits):
    with suppress(ag.FileFormatError):
        assert to_plain(load_bytes(apply_edits(get_sample(True), edits))) == to_plain(make_state())


@parametrize_formats
def test_truncated_file_raises(is_zip):
    contents = serialize({"w": torch.ones(2)}, is_zip)
    for size in range(len(contents)):
        with pytest.raises(ag.FileFormatError):
            load_bytes(contents[:size])


@parametrize_formats
def test_mutated_pickle_loads_or_raises(is_zip):
    generator, contents, outcomes = random.Random(0), get_sample(is_zip), collections.Counter()
    original = read_members(contents)["archive/data.pkl"] if is_zip else contents
    for _ in range(10 * settings.default.max_examples):
        data = bytearray(original)
        offset, source = generator.randrange(len(data)), generator.randrange(len(data))
        length = generator.choice([1, 1, 1, 2, 8])
        data[offset : offset + length] = generator.choice([generator.randbytes(length), data[source : source + length]])
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # for an invalid escape
                load_bytes(replace_members(contents, **{"data.pkl": data}) if is_zip else data)
            outcomes["loaded"] += 1
        except ag.FileFormatError:
            outcomes["rejected"] += 1
    assert min(outcomes["loaded"], outcomes["rejected"]) > 10


def test_expanding_pickles_raise_within_memory_limit():
    elements = list(range(1000))
    pickles = {
        "nested too deeply": b"\x80\x02)" + b"\x85" * 2000 + b".",
        "cyclic": b"\x80\x02]q\0h\0a.",
        "flat tuple": b"\x80\x02})" + b"q\0h\0\x86" * 99 + b"Ns.",  # a key with 2**99 leaves
        "remain": b"\x80\x04\x8e" + (2**40).to_bytes(8, "little"),
        "times the size": pickle.dumps([Reduction(set, elements) for _ in range(1000)], 2),
    }
    for message, data in pickles.items():
        contents = replace_members(serialize({}), **{"data.pkl": data})
        tracemalloc.start()
        try:
            with pytest.raises(ag.FileFormatError, match=message):
                load_bytes(contents)
            assert tracemalloc.get_traced_memory()[1] < 20 << 20
        finally:
            tracemalloc.stop()


def test_torch_version_loads_as_a_string(tmp_path):
    torch.save({"version": torch.__version__}, tmp_path / "state.pt")
    assert ag.load(tmp_path / "state.pt") == {"version": str(torch.__version__)}
