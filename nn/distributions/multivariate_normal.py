"""The normal distribution of vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor
from nn.distributions.base import LOG_SQRT_TWO_PI, Distribution, convert_parameters


class MultivariateNormal(Distribution):
    """The normal distribution of vectors with mean `loc`, of shape (..., D).

    Pass exactly one of the (..., D, D) matrices: the covariance, its inverse, or its lower Cholesky factor.

    Example:
        >>> normal = nn.distributions.MultivariateNormal(ag.zeros(2), ag.tensor([[1.0, 0.5], [0.5, 1.0]]))
        >>> normal.log_prob(ag.zeros(2)), normal.sample((3,)).shape
        (tensor(-1.694), (3, 2))
    """

    has_rsample = True

    def __init__(
        self,
        loc: Any,
        covariance_matrix: Any = None,
        precision_matrix: Any = None,
        scale_tril: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        matrices = {
            "covariance_matrix": covariance_matrix,
            "precision_matrix": precision_matrix,
            "scale_tril": scale_tril,
        }
        if len(names := [name for name, matrix in matrices.items() if matrix is not None]) != 1:
            raise ValueError(f"MultivariateNormal requires exactly one of {list(matrices)}, got {names}")
        loc, matrix = convert_parameters(loc, matrices[name := names[0]])
        if loc.ndim < 1 or matrix.shape[-2:] != loc.shape[-1:] * 2:
            raise ag.ShapeError(
                f"MultivariateNormal: expected loc (..., D) and {name} (..., D, D), "
                f"got shapes {loc.shape} and {matrix.shape}"
            )
        super().__init__(np.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2]), loc.shape[-1:], validate_args)
        self.loc = loc.expand(self._extended_shape())
        # `_factor` is not broadcast, so that a batch which shares it is solved as one system.
        if scale_tril is None:
            self._check_symmetric(name, matrix.detach())
            self._factor = ag.linalg.cholesky(matrix if precision_matrix is None else ag.linalg.inv(matrix))
        else:
            self._factor = matrix.tril()
            self._check_range(matrix.detach().triu(1), 0, 0, "scale_tril must be 0 above the diagonal")
            self._check_positive(**{"the diagonal of scale_tril": matrix.detach().diagonal(0, -2, -1)})

    def _check_symmetric(self, name: str, matrix: Tensor) -> None:
        if self._validate_args:
            asymmetry = (matrix - matrix.mT) / matrix.abs().amax((-2, -1), keepdim=True)
            self._check_range(asymmetry, -1e-4, 1e-4, f"the relative difference of {name} from its transpose must be 0")

    def _expand_matrix(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self._extended_shape(), *self.event_shape)

    def compute_log_scale(self) -> Tensor:
        """Return half the log-determinant of the covariance, not broadcast to the batch shape."""
        return self._factor.diagonal(0, -2, -1).log().sum(-1)

    def compute_squared_distance(self, offset: Tensor) -> Tensor:
        """Return offsetᵀ covariance⁻¹ offset, the squared Mahalanobis distance."""
        is_shared = self._factor.ndim == 2
        columns = offset.reshape(-1, *self.event_shape).T if is_shared else offset.unsqueeze(-1)
        distances = ag.linalg.solve_triangular(self._factor, columns, upper=False).square().sum(-2)
        return distances.reshape(offset.shape[:-1]) if is_shared else distances.squeeze(-1)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._factor.square().sum(-1).expand(self._extended_shape())

    @property
    def scale_tril(self) -> Tensor:
        return self._expand_matrix(self._factor)

    @property
    def covariance_matrix(self) -> Tensor:
        return self._expand_matrix(self._factor @ self._factor.mT)

    @property
    def precision_matrix(self) -> Tensor:
        return self._expand_matrix(ag.linalg.inv(self._factor @ self._factor.mT))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = ag.randn(self._extended_shape(sample_shape), dtype=self.loc.dtype, device=self.loc.device)
        return self.loc + (
            noise @ self._factor.T if self._factor.ndim == 2 else (self._factor @ noise.unsqueeze(-1)).squeeze(-1)
        )

    def log_prob(self, value: Any) -> Tensor:
        if np.shape(value)[-1:] != self.event_shape:
            raise ag.ShapeError(
                f"MultivariateNormal: value must end in shape {self.event_shape}, got {np.shape(value)}"
            )
        log_normalizer = self.compute_log_scale() + self.event_shape[0] * LOG_SQRT_TWO_PI
        return self.compute_squared_distance(value - self.loc) * -0.5 - log_normalizer

    def entropy(self) -> Tensor:
        return (self.compute_log_scale() + self.event_shape[0] * (0.5 + LOG_SQRT_TWO_PI)).expand(self.batch_shape)
