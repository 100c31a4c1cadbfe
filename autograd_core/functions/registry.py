"""The decorators that publish a function as `ag.name` and `Tensor.name`."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from autograd_core.dtypes import float16
from autograd_core.tensors import Tensor, as_tensor

FUNCTIONS: dict[str, Callable[..., Any]] = {}
METHODS: dict[str, Any] = {}

_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


def attach_member(name: str, member: Any) -> None:
    """Add a method or property to `Tensor`, and register it for the stub generator."""
    METHODS[name] = member
    setattr(Tensor, name, member)


def _coerce_arguments[F: Callable[..., Any]](definition: F) -> F:
    """Wrap `definition` to convert its first argument to a Tensor, and to accept `axis` and `keepdims`."""

    @wraps(definition)
    def call_definition(input: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs and not _NUMPY_KEYWORDS.keys().isdisjoint(kwargs):
            kwargs = _translate_numpy_keywords(kwargs)
        return definition(input if isinstance(input, Tensor) else as_tensor(input), *args, **kwargs)

    return cast(F, call_definition)


def _translate_numpy_keywords(kwargs: dict[str, Any]) -> dict[str, Any]:
    translated = {_NUMPY_KEYWORDS.get(name, name): value for name, value in kwargs.items()}
    if len(translated) < len(kwargs):
        raise TypeError(f"got keywords {sorted(kwargs)}; pass axis or dim, and keepdims or keepdim, not both")
    return translated


def function[F: Callable[..., Any]](definition: F) -> F:
    """Publish `definition` as `ag.name`."""
    FUNCTIONS[definition.__name__] = definition
    return definition


def method[F: Callable[..., Any]](definition: F) -> F:
    """Publish `definition` as `Tensor.name`."""
    attach_member(definition.__name__, definition)
    return definition


def public[F: Callable[..., Any]](definition: F) -> F:
    """Publish `definition` as both `ag.name` and `Tensor.name`."""
    return function(method(_coerce_arguments(definition)))


def compute_in_float32[F: Callable[..., Any]](definition: F) -> F:
    """Wrap `definition` to compute a float16 input in float32, since its sums or squares could overflow."""

    @wraps(definition)
    def call_definition(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if x.dtype is float16:
            return definition(x.float(), *args, **kwargs).to(float16)
        return definition(x, *args, **kwargs)

    return cast(F, call_definition)
