"""Weight normalization and spectral normalization, as hooks that recompute the weight before each forward pass.

They compute what `nn.utils.parametrizations` does, but have other `state_dict` keys, which many checkpoints use.
"""

from typing import Any

from autograd_core import Tensor
from nn.module import Module, Parameter
from nn.utils.parametrizations import PowerIteration, WeightNorm, get_weight


class WeightHook:
    """The base class of forward pre-hooks that compute the attribute `name` from those with `suffixes`."""

    name: str
    suffixes: tuple[str, ...]

    def compute_weight(self, is_training: bool, *tensors: Tensor) -> Tensor:
        raise NotImplementedError

    def assign_weight(self, module: Module, is_training: bool) -> None:
        tensors = [getattr(module, self.name + suffix) for suffix in self.suffixes]
        setattr(module, self.name, self.compute_weight(is_training, *tensors))

    def __call__(self, module: Module, inputs: Any) -> None:
        self.assign_weight(module, module.training)

    def take_parameter(self, module: Module) -> Parameter:
        """Remove the parameter `name` from `module`, and return it."""
        if not isinstance(weight := get_weight(module, self.name), Parameter):
            raise ValueError(
                f"name={self.name!r} of {type(module).__name__} is not a Parameter: is it already normalized?"
            )
        delattr(module, self.name)
        return weight

    @classmethod
    def remove[M: Module](cls, module: M, name: str) -> M:
        hooks = module._pre_hooks or {}
        for key, hook in hooks.items():
            if isinstance(hook, cls) and hook.name == name:
                hook.assign_weight(module, is_training=False)
                weight = Parameter(getattr(module, name).detach())
                for suffix in ("", *cls.suffixes):
                    delattr(module, name + suffix)
                module.register_parameter(name, weight)
                del hooks[key]
                return module
        raise ValueError(f"{type(module).__name__} has no {cls.__name__} for {name=}")


class WeightNormHook(WeightHook):
    suffixes = "_g", "_v"

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.function = name, WeightNorm(dim)

    def compute_weight(self, is_training: bool, *tensors: Tensor) -> Tensor:
        return self.function.forward(*tensors)


class SpectralNormHook(WeightHook):
    suffixes = "_orig", "_u", "_v"

    def __init__(self, name: str, iteration: PowerIteration) -> None:
        self.name, self.iteration = name, iteration

    def compute_weight(self, is_training: bool, *tensors: Tensor) -> Tensor:
        weight, u, v = tensors
        matrix = self.iteration.to_matrix(weight)
        if is_training:  # transposed, because this variant updates v first
            self.iteration.update_vectors(matrix.detach().T, v, u, self.iteration.iteration_count)
        return weight / u.dot(matrix @ v)


def weight_norm[M: Module](module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Like `parametrizations.weight_norm`, with the parameters `weight_g` and `weight_v`.

    Example:
        >>> list(nn.utils.weight_norm(nn.Linear(3, 2)).state_dict())
        ['bias', 'weight_g', 'weight_v']
    """
    hook = WeightNormHook(name, dim)
    tensors = hook.function.right_inverse(hook.take_parameter(module).detach())
    for suffix, tensor in zip(hook.suffixes, tensors):
        module.register_parameter(name + suffix, Parameter(tensor))
    hook.assign_weight(module, is_training=False)
    module.register_forward_pre_hook(hook)
    return module


def spectral_norm[M: Module](
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Like `parametrizations.spectral_norm`, with the parameter `weight_orig` and buffers `weight_u` and `weight_v`."""
    hook = SpectralNormHook(name, PowerIteration(module, n_power_iterations, eps, dim))
    weight = hook.take_parameter(module)
    module.register_parameter(name + "_orig", weight)
    for suffix, vector in zip(("_u", "_v"), hook.iteration.draw_vectors(weight)):
        module.register_buffer(name + suffix, vector)
    setattr(module, name, weight.data)  # until the first call, an initializer that fills it reaches the parameter
    module.register_forward_pre_hook(hook)
    return module


def remove_weight_norm[M: Module](module: M, name: str = "weight") -> M:
    """Undo `weight_norm`, and make the current value of the tensor `name` a parameter."""
    return WeightNormHook.remove(module, name)


def remove_spectral_norm[M: Module](module: M, name: str = "weight") -> M:
    """Undo `spectral_norm`, and make the current value of the tensor `name` a parameter."""
    return SpectralNormHook.remove(module, name)
