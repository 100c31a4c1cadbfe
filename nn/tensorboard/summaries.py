"""Encoding values as TensorBoard's summary messages."""

import io
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.plugins.pr_curve.metadata import create_summary_metadata
from tensorboard.util.tensor_util import make_tensor_proto

import autograd_core as ag
from nn.vision.utils import make_grid

# TensorFlow's bin edges, which grow by 10% from 1e-12 to 1e20 on each side of zero.
POSITIVE_EDGES = 1e-12 * 1.1 ** np.arange(774)
DEFAULT_EDGES = np.concatenate([-POSITIVE_EDGES[::-1], [0], POSITIVE_EDGES])


def to_array(value: Any) -> np.ndarray:
    return np.array(value.detach().cpu() if isinstance(value, ag.Tensor) else value)


def to_number(value: Any, name: str) -> float:
    if (array := to_array(value)).size != 1 or array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be one number, got {type(value).__name__} of shape {array.shape}")
    return float(array.item())


def encode_histogram(tag: str, values: Any, bins: Any, max_bins: int | None) -> Any:
    values = to_array(values).astype(float).ravel()
    if not values.size or not np.isfinite(values).all():
        raise ValueError(
            f"values of {tag!r} must be non-empty and finite, got {np.isfinite(values).sum()} finite of {values.size}"
        )
    counts, edges = np.histogram(values, DEFAULT_EDGES if isinstance(bins, str) and bins == "tensorflow" else bins)
    if not (occupied := np.flatnonzero(counts)).size:
        raise ValueError(f"values of {tag!r} range from {values.min()} to {values.max()}, outside all the bins")
    counts, edges = counts[occupied[0] : occupied[-1] + 1], edges[occupied[0] : occupied[-1] + 2]
    starts = np.arange(0, len(counts), -(-len(counts) // (max_bins or len(counts))))
    # A bucket has only a right edge, so an empty first bucket gives the next one its left edge.
    histogram = HistogramProto(
        min=values.min(), max=values.max(), num=values.size, sum=values.sum(), sum_squares=values @ values,
        bucket_limit=[*edges[starts], edges[-1]], bucket=[0, *np.add.reduceat(counts, starts)],
    )  # fmt: skip
    return Summary(value=[Summary.Value(tag=tag, histo=histogram)])


def to_pixels(images: Any, dataformats: str, column_count: int = 8) -> np.ndarray:
    """Return one uint8 image of shape (H, W, C), which is a grid if `dataformats` has an N."""
    images, axes = to_array(images), dataformats.upper()
    if not len(axes) == len(set(axes)) == images.ndim or not set("HW") <= set(axes) <= set("NCHW"):
        raise ag.ShapeError(f"{dataformats=} must name each dimension of the image, which has shape {images.shape}")
    axes += "".join(axis for axis in "NC" if axis not in axes)
    batch = images.reshape(images.shape + (1,) * (4 - images.ndim)).transpose([axes.index(axis) for axis in "NCHW"])
    if batch.shape[1] not in (1, 3, 4):
        raise ag.ShapeError(f"the image must have 1, 3 or 4 channels, got shape {images.shape} with {dataformats=}")
    if batch.dtype != np.uint8:
        batch = np.nan_to_num(batch.astype(np.float32) * 255).clip(0, 255).astype(np.uint8)
    return np.asarray(make_grid(ag.tensor(batch), column_count, padding=0)).transpose(1, 2, 0)


def encode_image(tag: str, pixels: np.ndarray) -> Any:
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
    height, width, channel_count = pixels.shape
    image = Summary.Image(height=height, width=width, colorspace=channel_count, encoded_image_string=buffer.getvalue())
    return Summary(value=[Summary.Value(tag=tag, image=image)])


def encode_pr_curve(tag: str, labels: Any, predictions: Any, threshold_count: int, weights: Any) -> Any:
    labels, predictions = to_array(labels).astype(float).ravel(), to_array(predictions).ravel()
    if labels.size != predictions.size:
        raise ag.ShapeError(f"labels and predictions must have one size, got {labels.size} and {predictions.size}")
    if not 0 <= predictions.min() <= predictions.max() <= 1:
        raise ValueError(f"predictions must be probabilities, got {predictions.min()} to {predictions.max()}")
    weights, buckets = 1 if weights is None else to_array(weights).ravel(), predictions * (threshold_count - 1)
    true_positives, false_positives = (
        np.bincount(buckets.astype(int), is_counted * weights, threshold_count)[::-1].cumsum()[::-1]
        for is_counted in (labels, 1 - labels)
    )
    rows = [true_positives, false_positives, false_positives[0] - false_positives, true_positives[0] - true_positives]
    rows += [true_positives / np.maximum(total, 1e-7) for total in (rows[0] + rows[1], true_positives[0])]
    metadata = create_summary_metadata(tag, "", threshold_count)
    return Summary(value=[Summary.Value(tag=tag, metadata=metadata, tensor=make_tensor_proto(np.array(rows, "f")))])
