"""An ONNX graph under construction. Unlike a protobuf, it refers to its constants without copying them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from autograd_core.dtypes import DType

OPSET_VERSION, IR_VERSION = 20, 9  # ONNX 1.15
MAX_SMALL_CONSTANT_SIZE = 8  # elements; equal constants up to this size share an initializer


class ExportError(RuntimeError):
    """Raised when a model cannot be expressed in ONNX."""


class Node(NamedTuple):
    op_type: str
    inputs: tuple[Any, ...]  # the names of values, and constant arrays
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


class Port(NamedTuple):
    """The type of an input or output. A size is a number, the name of a free dimension, or None if it is unknown."""

    dtype: DType
    shape: tuple[Any, ...]


@dataclass
class Graph:
    prefix: str = "v"  # of the names of intermediate values
    nodes: list[Node] = field(default_factory=list)
    inputs: dict[str, Port] = field(default_factory=dict)
    outputs: dict[str, Port] = field(default_factory=dict)
    clamped_sizes: list[int] = field(default_factory=list)  # of each axis that is shorter than a slice of it

    def add_node(self, op_type: str, *inputs: Any, output_count: int = 1, **attributes: Any) -> str:
        """Append a node, and return the name of its last output. A list or tuple input is an int64 constant."""
        operands = [np.array(x, np.int64) if isinstance(x, list | tuple) else x for x in inputs]
        outputs = tuple(f"{self.prefix}{len(self.nodes)}" + "'" * index for index in range(output_count))
        self.nodes.append(Node(op_type, tuple(operands), outputs, attributes))
        return outputs[-1]

    def add_cast(self, x: Any, dtype: Any) -> str:
        return self.add_node("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def add_reshape(self, x: Any, shape: tuple[int, ...]) -> str:
        return self.add_node("Reshape", x, shape, allowzero=1)

    def add_output(self, name: str, value: Any, port: Port) -> None:
        self.nodes.append(Node("Identity", (value,), (name,), {}))
        self.outputs[name] = port

    def to_proto(self, constant_names: Mapping[int, str]) -> Any:
        """Return the GraphProto. `constant_names` has names for some arrays, by their `id`."""
        initializers: dict[Any, TensorProto] = {}
        value_names = {*self.inputs, *(name for node in self.nodes for name in node.outputs)}

        def get_name(x: Any) -> str:
            if isinstance(x, str):
                return x
            is_small = x.size <= MAX_SMALL_CONSTANT_SIZE and id(x) not in constant_names
            key = (x.dtype, x.shape, x.tobytes()) if is_small else id(x)
            if key not in initializers:
                name = constant_names.get(id(x), f"{self.prefix}_constant{len(initializers)}")
                while name in value_names:  # such as a parameter named "input"
                    name += "_"
                value_names.add(name)
                initializers[key] = numpy_helper.from_array(x, name)
            return initializers[key].name

        used_names = {x for node in self.nodes for x in node.inputs if isinstance(x, str)}
        nodes = [
            helper.make_node(node.op_type, [*map(get_name, node.inputs)], node.outputs, **node.attributes)
            for node in self.nodes
            if node.op_type != "Pad" or node.outputs[0] in used_names  # pooling may have absorbed it
        ]
        return helper.make_graph(
            nodes, self.prefix, *map(_describe_ports, (self.inputs, self.outputs)), initializers.values()
        )


def _describe_ports(ports: dict[str, Port]) -> list[Any]:
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)
        for name, (dtype, shape) in ports.items()
    ]
