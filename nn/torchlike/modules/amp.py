"""`torch.amp`. Everything is computed in the tensors' own dtype, so there is nothing to cast and no loss to scale."""

from contextlib import ContextDecorator
from functools import partial
from types import SimpleNamespace
from typing import Any

import autograd_core as ag

__all__ = ["GradScaler", "autocast"]


class autocast(ContextDecorator):
    """A context manager or decorator in which float32 stays float32."""

    def __init__(self, device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: Any = None) -> None:
        self.device, self.fast_dtype = device_type, dtype

    def __enter__(self) -> "autocast":
        return self

    def __exit__(self, *exception: object) -> None:
        pass


class GradScaler:
    """A gradient scaler whose scale is 1. If enabled, it skips a step whose gradients are not finite."""

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = enabled and (str(device) == "cpu" or ag.cuda.is_available())

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return 1.0

    def scale(self, outputs: Any) -> Any:
        return outputs

    def unscale_(self, optimizer: Any) -> None:
        pass

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        grads = (p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None)
        if self._enabled and not all(grad.isfinite().all() for grad in grads):
            return None
        return optimizer.step(*args, **kwargs)

    def update(self, new_scale: Any = None) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass


cuda_amp = SimpleNamespace(
    autocast=lambda enabled=True, dtype=None, cache_enabled=True: autocast("cuda", dtype, enabled),
    GradScaler=partial(GradScaler, "cuda"),
)
