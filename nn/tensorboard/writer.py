"""The SummaryWriter."""

import math
import os
import re
import socket
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from google.protobuf import text_format
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.plugins.projector import ProjectorConfig
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

import autograd_core as ag
from nn.module import Module
from nn.tensorboard import summaries
from nn.tensorboard.graph import trace_graph
from nn.tensorboard.summaries import to_array, to_number, to_pixels


def _format_row(cells: Any) -> str:
    """Return a line of a TSV file, which has no way to quote a tab or a line break."""
    cells = cells.tolist() if hasattr(cells, "tolist") else cells
    cells = cells if isinstance(cells, list | tuple) else [cells]
    return "\t".join(re.sub(r"[\t\r\n]", " ", str(cell)) for cell in cells) + "\n"


class SummaryWriter:
    """Writes events to a directory that `tensorboard --logdir` shows. Each is written at once, so none is lost.

    Args:
        log_dir: The directory; by default, `runs/<date and time>_<host name><comment>`.
        purge_step: Hide the events of earlier runs from this step on, when resuming after a crash.
        max_queue, flush_secs: Hints with no effect.
        filename_suffix: Appended to the name of the event file.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        ag.compiler.run_eagerly("a SummaryWriter is created")
        default_directory = os.path.join("runs", f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}")
        self.log_dir = os.fspath(log_dir or default_directory)
        if "://" in self.log_dir:
            raise ValueError(f"log_dir must be a local directory, got {log_dir!r}")
        self._directory = Path(self.log_dir).expanduser().absolute()
        self._directory.mkdir(parents=True, exist_ok=True)
        # TensorBoard reads a directory's files in the order of their names.
        self._path = self._directory / f"events.out.tfevents.{time.time():.6f}.{uuid.uuid4().hex[:8]}{filename_suffix}"
        self._subwriters: dict[str, SummaryWriter] = {}
        self._write_event(file_version="brain.Event:2")
        if purge_step is not None:
            self._write_event(purge_step, session_log=SessionLog(status=SessionLog.START))

    def _write_event(self, step: Any = None, walltime: float | None = None, **fields: Any) -> None:
        ag.compiler.run_eagerly("a TensorBoard event is written")
        event = Event(step=int(step or 0), wall_time=time.time() if walltime is None else walltime, **fields)
        with self._path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())

    def get_logdir(self) -> str:
        """Return the directory of the event files."""
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """Log one number. With `new_style` it is stored as a tensor, which `double_precision` makes float64."""
        value = to_number(scalar_value, "scalar_value")
        summary = {"value": [{"tag": tag, "simple_value": value}]}
        if new_style or double_precision:
            message = scalar_pb(tag, value)
            message.value[0].tensor.CopyFrom(make_tensor_proto(np.array(value, "d" if double_precision else "f")))
            summary = message
        self._write_event(global_step, walltime, summary=summary)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Log several numbers in one chart. Each is a run of its own, in a subdirectory."""
        for tag, value in tag_scalar_dict.items():
            name = re.sub(r'[/\\:*?"<>|]', "_", f"{main_tag}_{tag}")
            if name not in self._subwriters:
                self._subwriters[name] = SummaryWriter(self._directory / name)
            self._subwriters[name].add_scalar(main_tag, value, global_step, walltime)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: int | None = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
        max_bins: int | None = None,
    ) -> None:
        """Log the distribution of `values`. `bins` is "tensorflow", or anything that `np.histogram` accepts."""
        self._write_event(global_step, walltime, summary=summaries.encode_histogram(tag, values, bins, max_bins))

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """Log an image of uint8 values, or of floats in [0, 1]. `dataformats` names its dimensions."""
        self._write_event(
            global_step, walltime, summary=summaries.encode_image(tag, to_pixels(img_tensor, dataformats))
        )

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Log a batch of images as a grid."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_figure(
        self, tag: str, figure: Any, global_step: int | None = None, close: bool = True, walltime: float | None = None
    ) -> None:
        """Log a Matplotlib figure, or a list of figures of one size, as an image."""
        from matplotlib import pyplot
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        images = []
        for item in figure if isinstance(figure, list) else [figure]:
            original_canvas, canvas = item.canvas, FigureCanvasAgg(item)
            canvas.draw()
            images.append(np.array(canvas.buffer_rgba())[..., :3])
            item.set_canvas(original_canvas)
            if close:
                pyplot.close(item)
        self.add_image(tag, np.stack(images), global_step, walltime, "NHWC")

    def add_text(
        self, tag: str, text_string: str, global_step: int | None = None, walltime: float | None = None
    ) -> None:
        """Log text, which TensorBoard renders as Markdown."""
        self._write_event(global_step, walltime, summary=text_pb(f"{tag}/text_summary", [text_string]))

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: int | None = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Log the precision-recall curve of the probabilities `predictions` for the binary `labels`."""
        summary = summaries.encode_pr_curve(tag, labels, predictions, num_thresholds, weights)
        self._write_event(global_step, walltime, summary=summary)

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: Mapping[str, Sequence[Any]] | None = None,
        run_name: str | None = None,
        global_step: int | None = None,
    ) -> None:
        """Log hyperparameters and their resulting metrics as one run, in the subdirectory `run_name`."""
        values = {
            name: to_number(value, name) if isinstance(value, ag.Tensor) else value
            for name, value in hparam_dict.items()
            if value is not None
        }
        writer = SummaryWriter(self._directory / (run_name or str(time.time())))
        if hparam_domain_discrete:  # otherwise TensorBoard infers the columns from all the runs
            domains = {name: hparams.Discrete(domain) for name, domain in hparam_domain_discrete.items()}
            columns = [hparams.HParam(name, domains.get(name)) for name in values]
            writer._write_event(summary=hparams.hparams_config_pb(columns, map(hparams.Metric, metric_dict)))
        writer._write_event(summary=hparams.hparams_pb(values))
        for name, value in metric_dict.items():
            writer.add_scalar(name, value, global_step)

    def add_graph(
        self, model: Module, input_to_model: Any = None, verbose: bool = False, use_strict_trace: bool = True
    ) -> None:
        """Log the autograd graph of `model` on an input, or on a tuple of inputs."""
        graph = trace_graph(model, () if input_to_model is None else input_to_model)
        if verbose:
            print(graph)
        self._write_event(graph_def=graph.SerializeToString())

    def add_embedding(
        self,
        mat: Any,
        metadata: Any = None,
        label_img: Any = None,
        global_step: int | None = None,
        tag: str = "default",
        metadata_header: Sequence[str] | None = None,
    ) -> None:
        """Log the rows of `mat` for the projector, each with a label from `metadata` and an image from `label_img`."""
        if (points := to_array(mat)).ndim != 2:
            raise ag.ShapeError(f"mat must have shape (N, D), got {points.shape}")
        for name, argument in ("metadata", metadata), ("label_img", label_img):
            if argument is not None and len(argument) != len(points):
                raise ValueError(f"{name} must have one entry per row of mat ({len(points)}), got {len(argument)}")
        step, config_path = f"{int(global_step or 0):05}", self._directory / "projector_config.pbtxt"
        subdirectory = f"{step}/" + re.sub(r"[^\w-]", lambda match: f"%{ord(match[0]):02x}", tag)
        (self._directory / subdirectory).mkdir(parents=True, exist_ok=True)
        config = text_format.Parse(config_path.read_bytes() if config_path.exists() else "", ProjectorConfig())
        for previous in [entry for entry in config.embeddings if entry.tensor_name == f"{tag}:{step}"]:
            config.embeddings.remove(previous)
        entry = config.embeddings.add(tensor_name=f"{tag}:{step}", tensor_path=f"{subdirectory}/tensors.tsv")
        np.savetxt(self._directory / entry.tensor_path, points, "%.9g", "\t")
        if metadata is not None:
            entry.metadata_path = f"{subdirectory}/metadata.tsv"
            rows = [*([metadata_header] if metadata_header else []), *metadata]
            (self._directory / entry.metadata_path).write_text("".join(map(_format_row, rows)), "utf-8", newline="\n")
        if label_img is not None:
            side_count, (height, width) = math.ceil(math.sqrt(len(points))), label_img.shape[-2:]
            sprite = Image.fromarray(to_pixels(label_img, "NCHW", side_count))
            entry.sprite.image_path, entry.sprite.single_image_dim[:] = f"{subdirectory}/sprite.png", (width, height)
            sprite.crop((0, 0, side_count * width, side_count * height)).save(self._directory / entry.sprite.image_path)
        config_path.write_text(text_format.MessageToString(config), "utf-8")

    def flush(self) -> None:
        """Do nothing, since events are not buffered."""

    def close(self) -> None:
        """Do nothing, since no file stays open."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
