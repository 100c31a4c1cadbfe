"""Saving and loading."""

import gzip
import io
import json
import math
import os
import tarfile
from collections import OrderedDict

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import autograd_core as ag
import nn
from autograd_core.serialization import checkpoints
from tests.helpers.assertions import assert_close


def test_save_load_round_trip(path):
    tensors = [
        ag.randn(3, 4).T,
        ag.scalar(0.1),
        ag.tensor(7),
        ag.zeros(0, 2),
        ag.tensor([True]),
        ag.ones(2).expand(3, 2),
    ]
    python_values = {1: None, "1": (0.1, math.inf, 2**70, '∂ℓ/∂s\n"'), (2, 3): [True, {}], "tensor": "x"}
    nn.save({"a": tensors, "a/0": np.arange(3, dtype=">i2"), "__metadata__": ag.ones(1), "plain": python_values}, path)
    loaded = nn.load(path)
    assert all(a.equal(b) and a.dtype == b.dtype for a, b in zip(loaded["a"], tensors, strict=True))
    assert (loaded["a/0"].tolist(), loaded["__metadata__"].tolist(), loaded["plain"]) == ([0, 1, 2], [1], python_values)


@pytest.mark.skipif(os.name == "nt", reason="POSIX permissions")
def test_save_uses_default_permissions_or_preserves_existing(path):
    (other := path.with_name("other")).touch()
    nn.save({}, path)
    assert path.stat().st_mode == other.stat().st_mode
    path.chmod(0o440)
    nn.save({}, path)
    assert path.stat().st_mode & 0o777 == 0o440


def test_loaded_values_are_writable_and_independent_of_file(path):
    nn.save([ag.ones(3), np.ones(3)], path)
    for _ in range(2):
        for loaded in nn.load(path):
            loaded += 1
            assert loaded.tolist() == [2, 2, 2]


def test_compiled_function_saves_at_each_call(path):
    name = str(path)
    save = ag.compile(lambda: nn.save({"done": True}, name))
    for _ in range(3):
        save()
        path.unlink()


def test_version_1_files_load(path):
    """The file is built from docs/files.md, so a change to `save` cannot hide a change to `load`."""
    structure = '{"dict": [["w", {"tensor": "w"}], [3, {"tuple": [1.5, null, {"list": [{"array": "3/2/0"}]}]}]]}'
    metadata = {"autograd_core.version": "1", "autograd_core.structure": structure, "autograd_core.crc32": "5e6cb62b"}
    safetensors.numpy.save_file({"w": np.array([[1, 2]], "f"), "3/2/0": np.array(4)}, path, metadata)
    loaded = nn.load(path)
    assert (loaded["w"].tolist(), loaded[3]) == ([[1, 2]], (1.5, None, [4]))


def test_training_resumes_bit_for_bit(path):
    def make_model_and_optimizer():
        model = nn.ConvNet((1, 8, 8), 3, channels=(4,), batch_norm=True)
        return model, nn.optim.Adam(model.parameters(), 0.01)

    def train_model(model, optimizer):
        nn.fit(model, nn.DataLoader(data, 8), optimizer=optimizer, epochs=2, progress=False)
        return model.state_dict()

    data, first, second = (
        (ag.randn(16, 1, 8, 8), ag.randint(3, (16,))),
        make_model_and_optimizer(),
        make_model_and_optimizer(),
    )
    train_model(*first)
    nn.save([part.state_dict() for part in first], path)
    for part, state in zip(second, nn.load(path)):
        part.load_state_dict(state)
    assert all(a.equal(b) for a, b in zip(train_model(*first).values(), train_model(*second).values()))
    with pytest.raises(ValueError, match="groups of"):
        nn.optim.Adam(nn.Linear(1, 1).parameters()).load_state_dict(nn.load(path)[1])


def test_weights_round_trip_with_pytorch(path):
    layer, torch_layer, x = nn.Conv2d(2, 3, 2), torch.nn.Conv2d(2, 3, 2), np.ones((2, 3, 3), "f")
    safetensors.torch.save_file(torch_layer.state_dict(), path)
    layer.load_state_dict(nn.load(path))
    assert_close(layer(x), torch_layer(torch.tensor(x)))
    layer.reset_parameters()
    nn.save(layer.state_dict(), path)
    torch_layer.load_state_dict(safetensors.torch.load_file(path))
    assert_close(layer(x), torch_layer(torch.tensor(x)))


def test_bfloat16_is_widened_exactly(path):
    weight = torch.tensor([1, -2.5, 1e38, 1e-40], dtype=torch.bfloat16)
    safetensors.torch.save_file({"w": weight}, path)
    loaded = nn.load(path)["w"]
    assert (loaded.dtype, loaded.tolist()) == (ag.float32, weight.tolist())


def test_unsupported_dtype_or_version_raises(path, monkeypatch):
    safetensors.torch.save_file({"w": torch.ones(2, dtype=torch.float8_e4m3fn)}, path)
    with pytest.raises(ag.FileFormatError, match="F8_E4M3"):
        nn.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT_VERSION", 2)
        nn.save({}, path)
    with pytest.raises(ag.FileFormatError, match=r"version 2.*the release of autograd-core that saved it"):
        nn.load(path)


def test_save_does_not_replace_pipe(path):
    os.mkfifo(path)
    with pytest.raises(OSError, match="pipe"):
        ag.save({}, path)
    assert path.is_fifo()


def test_state_dict_metadata_round_trips(path):
    state = OrderedDict(w=ag.ones(1))
    state.metadata = {"labels": '["a", "b"]'}
    nn.save({"model": state}, path)
    assert nn.load(path)["model"].metadata == state.metadata


def test_file_objects(path):
    state = {"w": ag.arange(6.0).reshape(2, 3).T, "flags": [ag.tensor([True, False]), np.int8(3)], "n": ag.tensor(1)}
    buffer = io.BytesIO(b"prefix")
    buffer.seek(6)
    nn.save(state, buffer)
    with pytest.raises(ag.FileFormatError, match=r"seek\(0\)"):
        nn.load(buffer)
    buffer.seek(6)
    assert repr(nn.load(buffer)) == repr(state | {"flags": [state["flags"][0], 3]})
    path.write_bytes(gzip.compress(safetensors.torch.save({"w": torch.tensor([[1.5, -3]], dtype=torch.bfloat16)})))
    with gzip.open(path) as file:
        assert nn.load(file)["w"].tolist() == [[1.5, -3]]
    with path.open() as file, pytest.raises(TypeError, match="mode='rb'"):
        nn.load(file)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\n<!DOCTYPE html>", "HTML page"),
        (gzip.compress(b"", mtime=0), "gzip.open"),
        (tarfile.TarInfo("storages").tobuf(), "tar archive"),
        (b"", "truncated"),
    ],
    ids=["lfs", "html", "gzip", "tar", "empty"],
)
def test_other_file_types_are_named(path, contents, message):
    path.write_bytes(contents)
    with pytest.raises(ag.FileFormatError, match=message):
        nn.load(path)


def test_tied_weight_stored_once_and_missing_batch_count(path):
    def make_model(library):
        model = library.Sequential(library.Embedding(5, 3), library.BatchNorm1d(3), library.Linear(3, 5, bias=False))
        model[2].weight = model[0].weight
        return model.eval()

    model, torch_model = make_model(nn), make_model(torch.nn)
    safetensors.torch.save_model(torch_model, path)
    state = nn.load(path)
    del state["1.num_batches_tracked"]
    assert len(state.keys() & {"0.weight", "2.weight"}) == 1
    assert model.load_state_dict(state) == ([], [])
    assert_close(model(ag.arange(5)), torch_model(torch.arange(5)))


def test_shards_written_by_huggingface_hub(tmp_path):
    from huggingface_hub import save_torch_state_dict

    state = {f"layer{index}": torch.randn(4, 4).bfloat16() for index in range(5)}
    for name, is_safetensors in ("model.safetensors", True), ("pytorch_model.bin", False):
        (directory := tmp_path / name).mkdir()
        save_torch_state_dict(dict(state), directory, max_shard_size=64, safe_serialization=is_safetensors)
        assert len(list(directory.iterdir())) == 4
        for source in directory, directory / f"{name}.index.json":
            assert [(k, v.tolist()) for k, v in nn.load(source).items()] == [(k, v.tolist()) for k, v in state.items()]


@pytest.mark.parametrize(
    ("weight_map", "error", "message"),
    [
        ({"w": "absent"}, FileNotFoundError, "'absent', which is missing"),
        ({"w": "../state.safetensors"}, ag.FileFormatError, "not a file name in its directory"),
        ({"v": "state.safetensors"}, ag.FileFormatError, "'v' in the shard 'state.safetensors'"),
        ({"w": "model.safetensors.index.json"}, ag.FileFormatError, "neither a safetensors"),
        ({"w": 3}, ag.FileFormatError, "not a shard index"),
    ],
)
def test_invalid_shard_index_raises(path, weight_map, error, message):
    nn.save({"w": ag.ones(1)}, path)
    path.with_name("model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    with pytest.raises(error, match=message):
        nn.load(path.parent)
