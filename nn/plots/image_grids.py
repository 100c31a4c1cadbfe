"""Image plots: inputs, weights, feature maps and saliency maps."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor
from nn.inspection.hooks import attach_forward_hooks, collect_tensors, use_eval_mode
from nn.layers.convolution import Convolution
from nn.module import Module
from nn.plots.common import Axes, compute_predictions, escape_labels, get_or_create_axes, to_numpy
from nn.training.device_transfer import make_device_transfer
from nn.training.schema import Schema, get_schema

MAX_TILES = 64


def _draw_image_grid(
    images: np.ndarray, ax: Axes, signed: bool, titles: Sequence[Any] | None = None, unit_range: bool = False
) -> Axes:
    """Draw (N, H, W) or (N, 3, H, W) images in a grid.

    `signed` centers the colour scale on 0. `unit_range` means that values are from 0 to 1, so no colour bar is drawn.
    """
    images = images[:MAX_TILES].astype(float)
    column_count = len(images) if len(images) <= 8 else 5 if len(images) == 10 else 8
    row_count, (height, width) = math.ceil(len(images) / column_count), images.shape[-2:]
    (ax,) = get_or_create_axes(
        ax, 1, (1.1 * column_count + 0.8, (1.1 * height / width + 0.25 * bool(titles)) * row_count + 0.5)
    )
    max_abs = np.abs(images).max() or 1
    row_pitch = height / width + (0.3 if titles else 0.08)
    for index, image in enumerate(images):
        left, top = 1.08 * (index % column_count), -row_pitch * (index // column_count)
        imshow_kwargs = {"extent": (left, left + 1, top - height / width, top), "interpolation": "nearest"}
        if unit_range:
            ax.imshow(np.moveaxis(image, 0, -1) if image.ndim == 3 else image, "gray", vmin=0, vmax=1, **imshow_kwargs)
        elif image.ndim == 3:
            ax.imshow(0.5 + np.moveaxis(image, 0, -1) / (2 * np.abs(image).max() or 1), **imshow_kwargs)
        else:
            axes_image = ax.imshow(
                image, "RdBu_r" if signed else "viridis", vmin=-max_abs * signed, vmax=max_abs, **imshow_kwargs
            )
        if titles:
            ax.text(left + 0.5, top + 0.04, escape_labels(titles)[index], ha="center", va="bottom", fontsize="small")
    if images.ndim == 3 and not unit_range:
        ax.figure.colorbar(axes_image, cax=ax.inset_axes((1.02, 0.1, 0.02 * 6 / max(column_count, 3), 0.8)))
    ax.set(
        xlim=(0, 1.08 * column_count - 0.08), ylim=(-row_pitch * (row_count - 1) - height / width, 0.25 * bool(titles))
    )
    ax.set_axis_off()
    return ax


def images(x: Any, titles: Sequence[Any] | None = None, ax: Axes = None) -> Axes:
    """Plot up to 64 greyscale or RGB images, scaled so that the minimum is black and the maximum is white.

    Args:
        x: Shape (N, H, W), or (N, C, H, W) with C equal to 1 or 3.
        titles: An optional title for each image.
        ax: The Axes to draw on; by default a new figure.
    """
    x = to_numpy(x)
    if not x.size or not (x.ndim == 3 or (x.ndim == 4 and x.shape[1] in (1, 3))):
        raise ag.ShapeError(
            f"images: x must be non-empty with shape (N, H, W), or (N, C, H, W) with 1 or 3 channels, got {x.shape}"
        )
    if titles is not None and len(titles) != len(x):
        raise ValueError(f"titles must have one entry for each of the {len(x)} images, got {len(titles)}")
    x = (x[:, 0] if x.ndim == 4 and x.shape[1] == 1 else x)[:MAX_TILES].astype(float)
    x -= np.nanmin(x)
    names = None if titles is None else titles.tolist() if isinstance(titles, Tensor) else list(titles)
    return _draw_image_grid(x / (np.nanmax(x) or 1), ax, signed=False, titles=names, unit_range=True)


def _find_weight(layer: Any, ndim: int, layer_type: str) -> np.ndarray:
    """Return the first parameter of `layer` that has `ndim` dimensions. `layer` may also be the weight itself."""
    weights = layer.parameters() if isinstance(layer, Module) else [layer]
    if (weight := next((w for w in weights if np.ndim(w) == ndim), None)) is None:
        shapes = [np.shape(w) for w in (layer.parameters() if isinstance(layer, Module) else [layer])]
        raise ag.ShapeError(
            f"layer must be or contain the {ndim}-d weight of a {layer_type}, "
            f"got {type(layer).__name__} with weight shapes {shapes}"
        )
    return to_numpy(weight)


def templates(layer: Any, shape: Sequence[int], names: Sequence[Any] | None = None, ax: Axes = None) -> Axes:
    """Plot up to 64 rows of a linear layer's weight, each reshaped to an image.

    Args:
        layer: A linear layer, its weight, or a model, whose first linear layer is used.
        shape: The image shape, (H, W) or (C, H, W) with C equal to 1 or 3.
        names: An optional title for each row.
        ax: The Axes to draw on; by default a new figure.
    """
    weight = _find_weight(layer, 2, "linear layer")
    if math.prod(shape) != weight.shape[1] or len(shape) < 2 or tuple(shape[:-2]) not in ((), (1,), (3,)):
        raise ag.ShapeError(
            f"templates: shape must be (H, W), (1, H, W) or (3, H, W) with {weight.shape[1]} elements, "
            f"got {tuple(shape)}"
        )
    if names is not None and len(names) != len(weight):
        raise ValueError(f"names must have one entry for each of the {len(weight)} templates, got {len(names)}")
    images = weight.reshape(-1, *(shape if math.prod(shape[:-2]) == 3 else shape[-2:]))
    return _draw_image_grid(images, ax, signed=True, titles=None if names is None else list(names))


def filters(layer: Any, ax: Axes = None) -> Axes:
    """Plot up to 64 filters of a 2-d convolution: in colour if they have 3 channels, otherwise their first channel.

    `layer` is a convolution, its weight, or a model, whose first convolution is used.
    """
    weight = _find_weight(layer, 4, "2-d convolution")
    return _draw_image_grid(weight if weight.shape[1] == 3 else weight[:, 0], ax, signed=True)


def _make_single_image_batch(image: Any) -> Tensor:
    x = ag.as_tensor(image).detach()
    if x.ndim not in (2, 3, 4) or (x.ndim == 4 and len(x) != 1):
        raise ag.ShapeError(f"image must have shape (H, W), (C, H, W) or (1, C, H, W), got {x.shape}")
    return x.reshape(1, -1, *x.shape[-2:]).clone()


def feature_maps(model: Module, image: Any, layer: str | Module | None = None, ax: Axes = None) -> Axes:
    """Plot up to 64 output channels of one layer for one image.

    Args:
        model: The model to run.
        image: Shape (C, H, W), (H, W) or (1, C, H, W).
        layer: A submodule or its dotted path; by default the first convolution.
        ax: The Axes to draw on; by default a new figure.
    """
    layers = dict(model.named_modules())
    if layer is None:
        layer = next((module for module in layers.values() if isinstance(module, Convolution)), model)
    selected_layer = layer if isinstance(layer, Module) else model.get_submodule(str(layer))
    outputs: list[np.ndarray] = []
    with attach_forward_hooks(
        [("", selected_layer)], lambda *call: outputs.extend(y.snapshot().numpy() for y in collect_tensors(call[-1]))
    ):
        compute_predictions(model, _make_single_image_batch(image))
    if not outputs or outputs[0].ndim != 4:
        actual = f"shape {outputs[0].shape}" if outputs else "no tensor from it in the forward pass"
        raise ag.ShapeError(
            f"the first output of layer ({type(selected_layer).__name__}) must have shape (N, C, H, W), got {actual}"
        )
    return _draw_image_grid(outputs[0][0], ax, signed=bool(outputs[0].min() < 0))


def saliency(model: Module, image: Any, label: int | str | None = None, ax: Axes = None) -> Axes:
    """Plot the absolute gradient of one logit with respect to each pixel, maximized over the channels.

    Args:
        model: The classifier.
        image: Shape (C, H, W), (H, W) or (1, C, H, W).
        label: The index or text label of the class whose logit is differentiated; by default the predicted class.
        ax: The Axes to draw on; by default a new figure.
    """
    x, schema = _make_single_image_batch(image), get_schema(model) or Schema()
    x = (x if x.is_floating_point() else x.float()).requires_grad_()
    with use_eval_mode(model), ag.enable_grad():
        logits = model(make_device_transfer(model)(x.clone()))[0]  # the first layer may modify its input
        index = schema.encode_labels([label], "label").item() if isinstance(label, str) else label
        index = int(logits[: schema.classes and len(schema.classes)].argmax() if index is None else index)
        (gradient,) = ag.autograd.grad(logits[index], x)
    (name,) = escape_labels([schema.classes[index] if schema.classes and schema.task == "classification" else index])
    (ax,) = get_or_create_axes(ax, 1, (4.2, 3.4))
    axes_image = ax.imshow(np.abs(gradient.snapshot().numpy()[0]).max(0), "inferno", vmin=0)
    ax.figure.colorbar(axes_image, ax=ax, shrink=0.85, label="|d score / d pixel|")
    ax.set(title=f"saliency for class {name}", xticks=[], yticks=[])
    return ax
