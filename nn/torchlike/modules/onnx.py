"""`torch.onnx`."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from nn.onnx import export_onnx
from nn.torchlike.modules.jit import is_tracing as is_in_onnx_export

__all__ = ["export", "is_in_onnx_export"]


def export(
    model: Any,
    args: Any,
    f: Any,
    *,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    opset_version: int | None = None,
    dynamic_axes: Mapping[str, Any] | None = None,
    verbose: bool | None = None,
    do_constant_folding: bool = True,
    dynamo: bool = True,
    export_params: bool = True,
) -> None:
    """Write `model` to `f` with `nn.export_onnx`. `dynamic_axes` may name only dim 0."""
    import onnx

    if not export_params or any(set(dims) - {0} for dims in (dynamic_axes or {}).values()):
        raise NotImplementedError(
            "autograd-core exports the parameters, and only dim 0 can be dynamic, "
            f"got {export_params=} and {dynamic_axes=}"
        )
    export_onnx(model, args, buffer := io.BytesIO(), batch_dim=0 if dynamic_axes else None)
    proto = onnx.load_from_string(buffer.getvalue())
    pairs = [*zip(proto.graph.input, input_names), *zip(proto.graph.output, output_names)]
    new_names = {value.name: name for value, name in pairs}
    for value, name in pairs:
        value.name = name
    for node in proto.graph.node:
        for names in (node.input, node.output):
            names[:] = [new_names.get(name, name) for name in names]
    onnx.save(proto if opset_version is None else onnx.version_converter.convert_version(proto, opset_version), f)
