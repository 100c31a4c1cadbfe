"""`Module`: a tree of layers, with their parameters and buffers."""

from __future__ import annotations

import builtins
import inspect
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from functools import wraps
from textwrap import indent
from types import CodeType, FunctionType
from typing import Any, Self

import numpy as np
from numpy import ndarray

import autograd_core as ag
from autograd_core import Tensor
from autograd_core.blocks import Array, module_training, note_call, override_variable, tick, unwrap_tensor
from nn.module_hooks import BackwardHookCall, Hooks, add_hook, run_forward_hooks, run_pre_hooks
from nn.module_state import IncompatibleKeys, load_state, reject_overrides
from nn.module_traversal import clear_scan_cache, deduplicate_members, find_members, join_path, use_scan_cache
from nn.parameter import Buffer, Parameter

DROPOUT_NAMES = frozenset({"dropout", "dropout1d", "dropout2d", "dropout3d"})
_ancestor_ids: ContextVar[tuple[int, ...]] = ContextVar("visiting", default=())


def _validate_parameter(name: str, value: Any) -> None:
    if value is not None and not isinstance(value, Parameter):
        raise TypeError(
            f"parameter {name!r} must be an nn.Parameter or None, got {type(value).__name__}, which would not be "
            f"trained or saved: assign nn.Parameter(values), or write to {name}.data"
        )


def _may_call_dropout(method: FunctionType) -> bool:
    """Return whether `method` is user code whose bytecode refers to one of the dropout functions."""

    def references_dropout(code: CodeType) -> bool:
        inner_codes = (constant for constant in code.co_consts if isinstance(constant, CodeType))
        return not DROPOUT_NAMES.isdisjoint(code.co_names) or any(map(references_dropout, inner_codes))

    code = getattr(inspect.unwrap(method), "__code__", method.__code__)
    is_library_method = str(method.__module__).startswith("nn.")  # these pass `training` explicitly
    return not is_library_method and not method.__name__.startswith("__") and references_dropout(code)


def _wrap_with_training_mode(method: Callable[..., Any]) -> Callable[..., Any]:
    """Make `F.dropout` follow the module's mode in a method that bypasses `__call__`, such as `model.encode(x)`."""

    @wraps(method)
    def call_method(*args: Any, **kwargs: Any) -> Any:
        if not args or not isinstance(args[0], Module) or args[0].training is module_training.get():
            return method(*args, **kwargs)
        with override_variable(module_training, args[0].training):
            return method(*args, **kwargs)

    return call_method


class Module:
    """The base class of all layers and models.

    Assign Parameters and other Modules as attributes, and define `forward`. Those inside lists, tuples and dicts are
    registered too. Call the module itself, not `forward`, so that its hooks run.

    Example:
        >>> class Net(nn.Module):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.hidden, self.output = nn.Linear(4, 8), nn.Linear(8, 2)
        ...     def forward(self, x):
        ...         return self.output(self.hidden(x).relu())
        >>> Net()(ag.ones(5, 4)).shape
        (5, 2)
    """

    training = True
    _buffers: Mapping[str, bool] = {}  # buffer name -> whether `state_dict` includes it
    _hooks: Hooks | None = None
    _pre_hooks: Hooks | None = None
    _backward_hooks: Hooks | None = None
    _backward_pre_hooks: Hooks | None = None
    _schema: str | None = None  # JSON that `fit` records: the model's column names and class labels

    forward: Callable[..., Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        clear_scan_cache()
        return super().__new__(cls)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, member in list(vars(cls).items()):
            if type(member) is FunctionType and _may_call_dropout(member):
                setattr(cls, name, _wrap_with_training_mode(member))

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        """Run the pre-hooks, `forward` and the forward hooks. Positional NumPy arrays are converted to tensors."""
        for argument in inputs:
            if argument.__class__ is ndarray or isinstance(argument, Array):
                inputs = tuple(ag.tensor(x) if x.__class__ is ndarray else unwrap_tensor(x) for x in inputs)
                break
        if self._pre_hooks:
            inputs, options = run_pre_hooks(self._pre_hooks, self, inputs, options)
        wrap_output = None
        if self._backward_hooks or self._backward_pre_hooks:
            inputs, wrap_output = BackwardHookCall(self, inputs).wrap_inputs(inputs)
        start_sequence_number = tick()
        token = None if self.training is module_training.get() else module_training.set(self.training)
        try:
            output = self.forward(*inputs, **options) if options else self.forward(*inputs)
        except ag.ShapeError as error:
            self._add_layer_path(error)
            raise
        except (TypeError, ValueError, IndexError, RuntimeError) as error:
            if len(error.args) == 1 and type(error).__module__ == "builtins":
                self._add_layer_path(error)
            raise
        except AttributeError:
            if hasattr(self, "forward"):
                raise
            raise TypeError(f"{type(self).__name__} is not callable: define a method named forward") from None
        finally:
            if token is not None:
                module_training.reset(token)
        note_call(output, self, start_sequence_number)
        if self._hooks:
            output = run_forward_hooks(self._hooks, self, inputs, options, output)
        return output if wrap_output is None else wrap_output(output)

    def _add_layer_path(self, error: Exception) -> None:
        """Prefix the message of `error` with the failing layer's path; each enclosing Module extends it."""
        layer, message = vars(error).setdefault("_origin", (self, str(error)))
        path = next((name for name, module in self.named_modules() if module is layer), None)
        if path is not None:
            layer_repr = f"{type(layer).__name__}({layer.extra_repr()})"
            error.args = (f"in layer {path!r}, {layer_repr}: {message}" if path else f"in {layer_repr}: {message}",)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> ag.Handle:
        """Call `hook(module, inputs, output)` after each forward pass.

        A return value other than None replaces the output. The returned handle's `remove()` unregisters the hook.

        Args:
            prepend: Whether it runs before the hooks that are already registered.
            with_kwargs: Whether to call `hook(module, inputs, kwargs, output)` instead.

        Example:
            >>> layer = nn.Linear(3, 2)
            >>> handle = layer.register_forward_hook(lambda module, inputs, output: print(output.shape))
            >>> y = layer(ag.ones(4, 3))
            (4, 2)
            >>> handle.remove()
        """
        return add_hook(self, "_hooks", hook, prepend, with_kwargs)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> ag.Handle:
        """Call `hook(module, inputs)` before each forward pass.

        A return value other than None replaces the inputs. If `with_kwargs` is true, the call is
        `hook(module, inputs, kwargs)`, and returns None or both.
        """
        return add_hook(self, "_pre_hooks", hook, prepend, with_kwargs)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> ag.Handle:
        """Call `hook(module, grad_input, grad_output)` when the gradients of the module's inputs are complete.

        The tuples have an element for each positional input and each output, which is None if that is not a tensor.
        If no input requires grad, `grad_input` has only None. A return value other than None replaces `grad_input`.

        Example:
            >>> layer = nn.ReLU()
            >>> handle = layer.register_full_backward_hook(lambda module, grad_input, grad_output: print(*grad_input))
            >>> layer(ag.tensor([-1.0, 2.0], requires_grad=True)).sum().backward()
            tensor([0., 1.])
        """
        return add_hook(self, "_backward_hooks", hook, prepend)

    def register_full_backward_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> ag.Handle:
        """Call `hook(module, grad_output)` before the module's backward pass; a result other than None replaces it."""
        return add_hook(self, "_backward_pre_hooks", hook, prepend)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(vars(self).get(name), Parameter):
            _validate_parameter(name, value)
        if type(value) is list:
            clear_scan_cache()
        elif type(value) is Buffer:
            return self.register_buffer(name, value.detach(), value.persistent)
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        if name in self._buffers:
            self._buffers = {key: is_persistent for key, is_persistent in self._buffers.items() if key != name}

    def get_submodule(self, target: str) -> Module:
        """Return the submodule at the dotted path `target`, such as "features.0"."""
        if target not in (modules_by_path := dict(self._traverse_modules())):
            raise AttributeError(f"target={target!r} is not a submodule of {type(self).__name__}")
        return modules_by_path[target]

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Set the submodule at the dotted path `target`, which must already exist if `strict` is true."""
        if strict:
            self.get_submodule(target)
        parent_path, _, name = target.rpartition(".")
        self.get_submodule(parent_path).add_module(name, module)

    def get_parameter(self, target: str) -> Parameter:
        """Return the parameter at the dotted path `target`, such as "features.0.weight"."""
        if target not in (parameters := dict(self.named_parameters(remove_duplicate=False))):
            raise AttributeError(f"target={target!r} is not a parameter of {type(self).__name__}")
        return parameters[target]

    def get_buffer(self, target: str) -> Tensor:
        """Return the buffer at the dotted path `target`."""
        if target not in (buffers := dict(self.named_buffers(remove_duplicate=False))):
            raise AttributeError(f"target={target!r} is not a buffer of {type(self).__name__}")
        return buffers[target]

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that is saved and moved with the module, but not trained.

        Args:
            name: The attribute name.
            tensor: The initial value, or None.
            persistent: Whether `state_dict` includes the buffer.

        Example:
            >>> module = nn.Module()
            >>> module.register_buffer("mean", ag.zeros(3))
            >>> list(module.state_dict()), list(module.parameters())
            (['mean'], [])
        """
        tensor = tensor.detach() if isinstance(tensor, Parameter) else tensor
        setattr(self, name, tensor if tensor is None or isinstance(tensor, Tensor) else ag.tensor(tensor))
        self._buffers = {**self._buffers, name: persistent}

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Set the attribute `name` to `param`, which must be a Parameter or None."""
        _validate_parameter(name, param)
        setattr(self, name, param)

    def add_module(self, name: str, module: Module) -> None:
        """Add `module` as a child under the attribute `name`."""
        setattr(self, name, module)

    def _get_direct_members(self, member_type: builtins.type) -> list[tuple[str, Any]]:
        return find_members(list(vars(self).items()), member_type)

    def _get_direct_buffers(self) -> list[tuple[str, Tensor]]:
        buffers = ((name, getattr(self, name, None)) for name in self._buffers)
        return [(name, buffer) for name, buffer in buffers if buffer is not None and not isinstance(buffer, Parameter)]

    def _traverse_modules(self, path: str = "", ancestor_ids: tuple[int, ...] = ()) -> Iterator[tuple[str, Module]]:
        """Yield (path, module) for every acyclic path, so a shared module appears once per path."""
        if id(self) not in ancestor_ids:
            yield path, self
            for name, child in self._get_direct_members(Module):
                yield from child._traverse_modules(join_path(path, name), (*ancestor_ids, id(self)))

    def _map_children(self, visit: Callable[[str, Module], Any]) -> list[Any]:
        """Return `visit(name, child)` for each child. Ancestors are skipped, so reference cycles terminate."""
        token = _ancestor_ids.set(ancestor_ids := (*_ancestor_ids.get(), id(self)))
        try:
            return [visit(name, child) for name, child in self.named_children() if id(child) not in ancestor_ids]
        finally:
            _ancestor_ids.reset(token)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Yield (name, module) for each direct submodule."""
        return deduplicate_members(self._get_direct_members(Module))

    def children(self) -> Iterator[Module]:
        """Yield each direct submodule."""
        return (child for _, child in self.named_children())

    def named_modules(self, *, prefix: str = "", remove_duplicate: bool = True) -> Iterator[tuple[str, Module]]:
        """Yield (path, module) for this module, whose path is `prefix`, and once for each descendant."""
        modules = self._traverse_modules(prefix)
        return deduplicate_members(modules) if remove_duplicate else modules

    def modules(self) -> Iterator[Module]:
        """Yield this module and then each descendant once, in depth-first order."""
        return (module for _, module in self.named_modules())

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Yield (path, parameter) once for each parameter, even if several layers share it.

        Args:
            prefix: Prepended to each path, followed by a dot.
            recurse: Whether to include the parameters of submodules.
            remove_duplicate: If false, a shared parameter is yielded once for each of its paths.

        Example:
            >>> [(name, p.shape) for name, p in nn.Linear(3, 2).named_parameters()]
            [('weight', (2, 3)), ('bias', (2,))]
        """
        modules = self._traverse_modules(prefix) if recurse else [(prefix, self)]
        members = (
            (join_path(path, name), p) for path, module in modules for name, p in module._get_direct_members(Parameter)
        )
        return deduplicate_members(members) if remove_duplicate else members

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Yield each parameter once, including those of submodules unless `recurse` is False.

        Example:
            >>> sum(p.numel() for p in nn.Linear(3, 2).parameters())
            8
        """
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield (path, buffer) once for each buffer; the arguments are those of `named_parameters`."""
        modules = self._traverse_modules(prefix) if recurse else [(prefix, self)]
        members = ((join_path(path, name), b) for path, module in modules for name, b in module._get_direct_buffers())
        return deduplicate_members(members) if remove_duplicate else members

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Yield each buffer once, including those of submodules unless `recurse` is False."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def _collect_state_tensors(self) -> dict[str, Tensor]:
        """Return the parameters and persistent buffers by path, without copying them."""
        state: dict[str, Tensor] = {}
        for path, module in self._traverse_modules():
            persistent = [(name, buffer) for name, buffer in module._get_direct_buffers() if module._buffers[name]]
            state |= {
                join_path(path, name): tensor for name, tensor in (*module._get_direct_members(Parameter), *persistent)
            }
        return state

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Tensor]:
        """Return a snapshot of the parameters and persistent buffers, keyed by dotted path.

        Later training does not change the snapshot. An in-place write to an entry updates the model, and raises if the
        model's tensor has changed since the snapshot was taken.

        Args:
            prefix: Prepended to each key.
            keep_vars: Whether to return the parameters and buffers themselves instead of a snapshot.

        Example:
            >>> list(nn.MLP([4, 8, 2]).state_dict())
            ['0.weight', '0.bias', '2.weight', '2.bias']
        """
        reject_overrides("state_dict", self.modules(), "_save_to_state_dict", "get_extra_state")
        stale_message = (
            "the model has changed since this state_dict was taken: clone() the entry, or use load_state_dict"
        )
        state = {prefix + name: tensor for name, tensor in self._collect_state_tensors().items()}
        if keep_vars:
            return state
        snapshots = {id(tensor): tensor.snapshot(stale_message, write_through=True) for tensor in state.values()}
        result = {name: snapshots[id(tensor)] for name, tensor in state.items()}  # tied weights stay tied
        if schemas := {path: module._schema for path, module in self._traverse_modules() if module._schema}:
            result = OrderedDict(result)  # unlike dict, it takes attributes; `save` and `load` keep this one
            vars(result)["metadata"] = schemas
        return result

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy the values of `state_dict` into the parameters and buffers, and return the incompatible keys.

        On a mismatch, one `ShapeError` lists every problem and the module is unchanged.

        Args:
            state_dict: A mapping from dotted path to tensor or array, such as the result of `nn.load`.
            strict: Whether missing and unexpected keys are errors. Shape mismatches always are.
            assign: Whether each tensor also takes the dtype and the device of its value.

        Example:
            >>> original, restored = nn.Linear(3, 2), nn.Linear(3, 2)
            >>> restored.load_state_dict(original.state_dict())
            IncompatibleKeys(missing_keys=[], unexpected_keys=[])
            >>> restored.weight.equal(original.weight)
            True
        """
        return load_state(self, state_dict, strict, assign)

    def train(self, mode: bool = True) -> Self:
        """Set training mode (evaluation mode if `mode` is False) on this module and its descendants.

        The mode affects dropout and batch normalization. It does not enable or disable gradients.
        """
        if not isinstance(mode, int | np.bool_):
            raise ValueError(f"mode must be True or False, got {mode!r}: to train on data, use nn.fit")
        self.training = mode
        self._map_children(lambda name, child: child.train(mode))
        return self

    def eval(self) -> Self:
        """Set evaluation mode, in which dropout is disabled and batch normalization uses its running statistics.

        Example:
            >>> nn.Dropout(0.5).eval()(ag.ones(4)).tolist()
            [1.0, 1.0, 1.0, 1.0]
        """
        return self.train(False)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Reset the gradient of every parameter to None, or to zeros if `set_to_none` is False.

        Example:
            >>> layer = nn.Linear(3, 1)
            >>> layer(ag.ones(3)).sum().backward()
            >>> layer.zero_grad()
            >>> layer.weight.grad is None
            True
        """
        with override_variable(use_scan_cache, True):
            clear_gradients(self.parameters(), set_to_none)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad` on every parameter; False freezes the module."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        """Call `fn` on every submodule and on this module, children before their parent."""
        self._map_children(lambda name, child: child.apply(fn))
        fn(self)
        return self

    def to(self, *targets: Any, **options: Any) -> Self:
        """Move the parameters and buffers to a device, or convert the floating-point ones to a dtype, in place.

        The arguments are those of `Tensor.to`.

        Example:
            >>> nn.Linear(3, 2).to(ag.float64).weight.dtype == ag.float64
            True
        """
        if not (probe := ag.zeros(()).to(*targets, **options)).real.is_floating_point():
            raise TypeError(f"Module.to: dtype must be a floating-point dtype, real or complex, got {probe.dtype}")

        def convert_tensor(x: Tensor) -> Tensor:
            if x.is_floating_point() or (x.is_complex() and probe.is_complex()):
                return x.to(*targets, **options)
            if x.is_complex():  # it takes the precision of a real dtype, and stays complex
                part = x.real.new_zeros(()).to(*targets, **options)
                return x.to(part.device, ag.complex128 if part.dtype == ag.float64 else ag.complex64)
            return x.to(x.new_zeros(()).to(*targets, **options).device)  # integer buffers keep their dtype

        for p in self.parameters():  # updated in place, because an optimizer may refer to them
            if (new := convert_tensor(old := p.snapshot())) is not old:
                grad, p.data = p.grad, new
                p.grad = None if grad is None else grad.to(p)
        buffers = {id(b): convert_tensor(b) for b in self.buffers()}
        for module, name, buffer in [(m, name, b) for m in self.modules() for name, b in m._get_direct_buffers()]:
            setattr(module, name, buffers[id(buffer)])
        return self

    def float(self) -> Self:
        """Convert the floating-point parameters and buffers to float32, in place."""
        return self.to(ag.float32)

    def double(self) -> Self:
        """Convert the floating-point parameters and buffers to float64, in place."""
        return self.to(ag.float64)

    def half(self) -> Self:
        """Convert the floating-point parameters and buffers to float16, in place."""
        return self.to(ag.float16)

    def type(self, dst_type: Any) -> Self:
        """Convert the floating-point parameters and buffers as `Tensor.type` does, in place."""
        return self.to(ag.zeros(()).type(dst_type).dtype)

    def cuda(self, device: Any = None) -> Self:
        """Move the parameters and buffers to the GPU `device`, an index or a device, in place."""
        return self.to("cuda" if device is None else f"cuda:{device}" if isinstance(device, int) else device)

    def cpu(self) -> Self:
        """Move the parameters and buffers to the CPU, in place."""
        return self.to("cpu")

    def extra_repr(self) -> str:
        """Return the text that `repr` shows in parentheses after the class name; subclasses override it."""
        return ""

    def __repr__(self) -> str:
        children = self._map_children(lambda name, child: f"({name}): {child!r}")
        if not children:
            return f"{type(self).__name__}({self.extra_repr()})"
        lines = filter(None, [self.extra_repr(), *children])
        return f"{type(self).__name__}(\n" + indent("\n".join(lines), "  ") + "\n)"


def clear_gradients(parameters: Iterable[Tensor], set_to_none: bool) -> None:
    """Set the gradient of each of `parameters` to None, or to zeros if `set_to_none` is False."""
    for parameter in parameters:
        if set_to_none or (grad := parameter.grad) is None:
            parameter.grad = None
        elif grad.requires_grad:
            parameter.grad = ag.zeros_like(parameter)
        else:
            grad.zero_()  # in place, as in PyTorch: it may be a view of a flat buffer
