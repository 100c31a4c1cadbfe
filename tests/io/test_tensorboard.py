"""The SummaryWriter's files, read by TensorBoard's own reader and compared with PyTorch's."""

import io

import numpy as np
import pytest
import torch
import torch.utils.tensorboard
from google.protobuf import text_format
from matplotlib.figure import Figure
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import SESSION_START_INFO_TAG, parse_session_start_info_plugin_data
from tensorboard.plugins.projector import ProjectorConfig
from tensorboard.util.tensor_util import make_ndarray

import autograd_core as ag
import nn
from nn.tensorboard import SummaryWriter

VALUES = np.random.default_rng(0).random((10, 1, 4, 6), np.float32)


def read_events(directory):
    return EventAccumulator(str(directory)).Reload()


def summarize_run(directory):
    events, results = read_events(directory), {}
    tags = events.Tags()
    for tag in tags["scalars"]:
        results[tag] = [(event.step, event.value) for event in events.Scalars(tag)]
    for tag in tags["tensors"]:
        plugin_name = events.SummaryMetadata(tag).plugin_data.plugin_name
        results[tag, plugin_name] = make_ndarray(events.Tensors(tag)[0].tensor_proto)
    for tag in tags["images"]:
        results[tag] = np.asarray(Image.open(io.BytesIO(events.Images(tag)[0].encoded_image_string)))
    for tag in tags["histograms"]:
        results[tag] = np.hstack(list(vars(events.Histograms(tag)[0].histogram_value).values()))
    return results


def test_events_match_pytorch(tmp_path):
    for library, writer_class in (ag, SummaryWriter), (torch, torch.utils.tensorboard.SummaryWriter):
        with writer_class(tmp_path / library.__name__) as writer:
            x = library.tensor(VALUES, requires_grad=True)
            for step in range(3):
                writer.add_scalar("loss/train", x[step].sum(), step)
                writer.add_scalars("loss/both", {"a": step / 3, "b": 2}, step)
            writer.add_scalar("precise", 0.1, new_style=True, double_precision=True)
            writer.add_histogram("default", x - 0.5)
            writer.add_histogram("bins", VALUES.round(1).astype(float), bins=4)
            writer.add_image("image", x[:3, 0])
            writer.add_image("gray", (VALUES[0, 0] * 255).astype(np.uint8), dataformats="HW")
            writer.add_images("grid", x)
            writer.add_figure("figure", Figure((1, 1), facecolor="red"))
            writer.add_text("note", "naïve <b>")
            writer.add_pr_curve("curve", VALUES[0].ravel() > 0.5, x[1].flatten(), num_thresholds=11)
    for run in "", "loss_both_a":
        actual, expected = (summarize_run(tmp_path / name / run) for name in ("autograd_core", "torch"))
        assert actual.keys() == expected.keys() != set()
        for key, value in expected.items():
            if key == ("note/text_summary", "text"):
                assert actual[key].tolist() == value.tolist()
            else:
                np.testing.assert_allclose(actual[key], value, rtol=1e-6, err_msg=str(key))


def test_resumed_run_replaces_purged_steps_without_close(tmp_path):
    for writer, steps in (SummaryWriter(tmp_path), range(4)), (SummaryWriter(tmp_path, purge_step=2), [2]):
        for step in steps:
            writer.add_scalar("count", len(steps), step)
    assert summarize_run(tmp_path) == {"count": [(0, 4), (1, 4), (2, 1)]}


def test_compiled_function_logs_on_every_call(tmp_path):
    writer = SummaryWriter(tmp_path)
    function = ag.compile(lambda x: (writer.add_scalar("constant", 1), x * 2)[1])
    for _ in range(3):
        function(ag.ones(2))
    assert len(summarize_run(tmp_path)["constant"]) == 3


@pytest.mark.parametrize("domains", [None, {"name": ["sgd", "adam"]}])
def test_hyperparameters_are_stored_with_metrics(tmp_path, domains):
    SummaryWriter(tmp_path).add_hparams({"lr": ag.tensor(0.5), "name": "sgd"}, {"accuracy": 0.75}, domains, "run")
    events = read_events(tmp_path / "run")
    info = parse_session_start_info_plugin_data(events.PluginTagToContent("hparams")[SESSION_START_INFO_TAG])
    assert (info.hparams["lr"].number_value, info.hparams["name"].string_value) == (0.5, "sgd")
    assert events.Scalars("accuracy")[0].value == 0.75


def test_graph_groups_ops_by_layer_and_leaves_model_unchanged(tmp_path):
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU())
    with ag.no_grad():
        SummaryWriter(tmp_path).add_graph(model, ag.tensor(VALUES))
    nodes = {node.name: node for node in read_events(tmp_path).Graph().node}
    assert {"input/input", "Sequential/0/weight", "Sequential/1/bias"} <= nodes.keys()
    assert all(name in nodes for node in nodes.values() for name in node.input)
    relu = nodes["Sequential/2/relu"]
    assert relu.input[0].startswith("Sequential/1/")
    assert [dim.size for dim in relu.attr["_output_shapes"].list.shape[0].dim] == [10, 2, 2, 4]
    assert model.training
    assert not model[1].running_mean.any()


def test_embedding_files_are_listed_for_projector(tmp_path):
    writer, points = SummaryWriter(tmp_path), VALUES.reshape(10, -1)
    for _ in range(2):
        writer.add_embedding(ag.tensor(points), ["a\tb", *ag.arange(9)], ag.tensor(VALUES), 3, "../é")
    (entry,) = text_format.Parse((tmp_path / "projector_config.pbtxt").read_bytes(), ProjectorConfig()).embeddings
    assert np.array_equal(np.loadtxt(tmp_path / entry.tensor_path, np.float32), points)
    assert (tmp_path / entry.metadata_path).read_text().splitlines()[:3] == ["a b", "0", "1"]
    assert Image.open(tmp_path / entry.sprite.image_path).size == (4 * 6, 4 * 4)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("add_scalar", [ag.ones(2)], r"one number.*\(2,\)"),
        ("add_histogram", [[1, np.nan]], "1 finite of 2"),
        ("add_image", [ag.ones(8, 8, 3)], r"channels.*\(8, 8, 3\).*CHW"),
        ("add_image", [ag.ones(8, 8)], "dataformats='CHW'"),
        ("add_pr_curve", [[0, 1], [-1.0, 2.0]], "probabilities"),
    ],
)
def test_invalid_value_raises(tmp_path, method, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(SummaryWriter(tmp_path), method)("tag", *arguments)
