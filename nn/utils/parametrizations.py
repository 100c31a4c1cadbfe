"""Weight normalization and spectral normalization, as parametrizations; see `nn.utils.parametrize`."""

from typing import Any

import autograd_core as ag
from autograd_core import Tensor
from nn.module import Module
from nn.utils.parametrize import register_parametrization

__all__ = ["spectral_norm", "weight_norm"]

INITIAL_POWER_ITERATIONS = 15


def compute_slice_norms(x: Tensor, dim: int | None) -> Tensor:
    """Return the 2-norm of each slice of `x` along `dim`, or of all of `x` if `dim` is None or, as in PyTorch, -1."""
    if dim is None or dim == -1:
        return x.norm()
    other_dims = [other for other in range(x.ndim) if other != range(x.ndim)[dim]]
    return x.norm(2, other_dims, keepdim=True) if other_dims else x.abs()


class WeightNorm(Module):
    """The function g·v / ‖v‖, with one norm for each slice along `dim`."""

    def __init__(self, dim: int | None) -> None:
        self.dim = dim

    def forward(self, g: Tensor, v: Tensor) -> Tensor:
        return v * (g / compute_slice_norms(v, self.dim))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return compute_slice_norms(weight, self.dim), weight


def weight_norm[M: Module](module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Learn the tensor `name` as a magnitude and a direction, g·v / ‖v‖ (Salimans and Kingma, 2016).

    There is one magnitude for each slice along `dim`, or one in all if `dim` is None.
    """
    return register_parametrization(module, name, WeightNorm(dim), unsafe=True)


class PowerIteration:
    """An estimate of the largest singular value of a weight, whose dimension `dim` indexes the matrix's rows."""

    def __init__(self, module: Module, iteration_count: int, eps: float, dim: int | None) -> None:
        if iteration_count < 1:
            raise ValueError(f"n_power_iterations must be positive, got {iteration_count}")
        self.iteration_count, self.eps = iteration_count, eps
        self.dim = int(getattr(module, "transposed", False)) if dim is None else dim

    def to_matrix(self, weight: Tensor) -> Tensor:
        weight = weight.movedim(self.dim, 0) if self.dim else weight
        return weight if weight.ndim == 2 else weight.reshape(len(weight), -1)

    def normalize(self, vector: Tensor) -> Tensor:
        return vector / vector.norm().clamp_min(self.eps)

    def draw_vectors(self, weight: Tensor) -> list[Tensor]:
        """Return random left and right singular vectors, to start from."""
        return [self.normalize(weight.new_zeros(size).normal_()) for size in self.to_matrix(weight).shape]

    def update_vectors(self, matrix: Tensor, u: Tensor, v: Tensor, count: int) -> None:
        """Apply `count` steps of u ← matrix v, v ← matrixᵀ u, with normalization, in place."""
        if not ag.is_recomputing():
            with ag.no_grad():
                for _ in range(count):
                    u.copy_(self.normalize(matrix @ v))
                    v.copy_(self.normalize(u @ matrix))


class SpectralNorm(Module):
    """The function weight / σ, where σ estimates the largest singular value. Training mode refines the estimate."""

    _u: Tensor
    _v: Tensor

    def __init__(self, weight: Tensor, iteration: PowerIteration) -> None:
        self._iteration = iteration
        if weight.ndim > 1:
            for name, vector in zip(("_u", "_v"), iteration.draw_vectors(weight)):
                self.register_buffer(name, vector)
            iteration.update_vectors(iteration.to_matrix(weight), self._u, self._v, INITIAL_POWER_ITERATIONS)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return self._iteration.normalize(weight)
        matrix = self._iteration.to_matrix(weight)
        if self.training:
            self._iteration.update_vectors(matrix, self._u, self._v, self._iteration.iteration_count)
        return weight / self._u.dot(matrix @ self._v)

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight


def get_weight(module: Any, name: str) -> Tensor:
    if not isinstance(weight := getattr(module, name, None), Tensor):
        raise ValueError(f"{name=} is not a parameter of {type(module).__name__}")
    return weight


def spectral_norm[M: Module](
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Divide the tensor `name` by its largest singular value (Miyato et al., 2018).

    Args:
        n_power_iterations: The number of steps that refine the estimate at each use in training mode.
        eps: The lower bound of the norms by which the singular vectors are divided.
        dim: The dimension of the outputs: by default 1 for a transposed convolution, and 0 otherwise.
    """
    iteration = PowerIteration(module, n_power_iterations, eps, dim)
    return register_parametrization(module, name, SpectralNorm(get_weight(module, name), iteration))
