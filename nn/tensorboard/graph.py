"""A model's autograd graph as a GraphDef, in which TensorBoard groups ops by the layer that ran them."""

from collections import Counter
from contextlib import ExitStack
from typing import Any

from tensorboard.compat.proto.graph_pb2 import GraphDef

import autograd_core as ag
from nn.inspection.hooks import use_eval_mode
from nn.module import Module


class _GraphBuilder:
    def __init__(self, leaf_names: dict[int, str]) -> None:
        self.graph, self.leaf_names = GraphDef(versions={"producer": 22}), leaf_names
        self.names: dict[Any, str] = {}  # by node
        self.name_counts: Counter[str] = Counter()
        self.scopes = ["output"]

    def add_ancestors(self, values: Any) -> None:
        """Add the nodes that computed `values` and are not yet in the graph, in the current scope."""
        stack = [x.grad_fn for x in ag.blocks.tree_leaves(values) if isinstance(x, ag.Tensor) and x.grad_fn]
        while stack:
            parents = [parent for parent in stack[-1].parents if parent is not None]
            if missing := [parent for parent in parents if parent not in self.names]:
                stack += missing
            elif (node := stack.pop()) not in self.names:
                self._add_node(node, parents)

    def _add_node(self, node: Any, parents: list[Any]) -> None:
        op_name = "tensor" if node.op is None else node.op.name
        name = self.leaf_names.get(id(node.tensor_ref and node.tensor_ref()), f"{self.scopes[-1]}/{op_name}")
        self.names[node] = f"{name}_{count}" if (count := self.name_counts[name]) else name
        self.name_counts[name] += 1
        definition = self.graph.node.add(name=self.names[node], op=op_name, input=map(self.names.get, parents))
        definition.attr["_output_shapes"].list.shape.add(dim=[{"size": size} for size in node.shape])

    def enter_scope(self, scope: str, inputs: Any) -> None:
        self.add_ancestors(inputs)
        self.scopes.append(scope)

    def exit_scope(self, module: Module, inputs: Any, output: Any) -> None:
        self.add_ancestors(output)
        self.scopes.pop()


def trace_graph(model: Module, inputs: Any) -> Any:
    """Run `model` in eval mode, and return the differentiable ops that connect its inputs and parameters."""

    def make_leaf(x: Any) -> Any:
        return x.detach().requires_grad_() if isinstance(x, ag.Tensor) and x.is_floating_point() else x

    def get_scope(path: str) -> str:
        return f"{type(model).__name__}.{path}".strip(".").replace(".", "/")

    inputs = ag.blocks.tree_map(make_leaf, tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,))
    leaf_names = {id(x): "input/input" for x in ag.blocks.tree_leaves(inputs) if isinstance(x, ag.Tensor)}
    builder = _GraphBuilder(leaf_names | {id(x): get_scope(path) for path, x in model.named_parameters()})
    with ExitStack() as stack, use_eval_mode(model), ag.enable_grad():
        for path, module in model.named_modules():
            scope = get_scope(path)
            stack.callback(module.register_forward_pre_hook(lambda _, x, s=scope: builder.enter_scope(s, x)).remove)
            stack.callback(module.register_forward_hook(builder.exit_scope).remove)
        model(*inputs)
    return builder.graph
