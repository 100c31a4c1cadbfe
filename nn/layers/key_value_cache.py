"""The keys and values of the tokens so far, so that generating a token runs the model on that token only."""

from contextvars import ContextVar

import autograd_core as ag
from autograd_core import Tensor
from nn.module import Module

# Set by a model while its blocks run, so that the layers between it and its attention need no extra argument.
active_cache: ContextVar["KeyValueCache | None"] = ContextVar("active_cache", default=None)


class KeyValueCache:
    """Storage for the keys and values of up to `capacity` tokens of one batch, for `GPT`.

    Its tensors keep their shapes as it fills, and a mask hides the rest, so `compile` replays one program.

    Example:
        >>> model, cache = nn.GPT(vocab_size=27, context=8, width=16, layers=1), nn.KeyValueCache(8)
        >>> with ag.no_grad():
        ...     prompt_logits, logits = model([[0, 5]], cache), model([[13]], cache)
        >>> cache.length, logits.allclose(model([[0, 5, 13]])[:, -1:], atol=1e-5)
        (3, True)
    """

    def __init__(self, capacity: int) -> None:
        if not isinstance(capacity, int) or capacity < 1:
            raise ValueError(f"KeyValueCache: capacity must be a positive integer, got {capacity!r}")
        self.capacity, self.length = capacity, 0
        self.entries: dict[Module, tuple[Tensor, Tensor]] = {}  # by attention layer

    def get_positions(self, tokens: Tensor) -> Tensor:
        """Return the positions of `tokens`, of shape (..., L), which follow those in the cache."""
        if self.length + (count := tokens.shape[-1]) > self.capacity:
            raise ValueError(f"cache has capacity={self.capacity}, but holds {self.length} tokens and is given {count}")
        return ag.arange(count, device=tokens.device) + self.length

    def extend(self, layer: Module, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Store `k` and `v`, of shape (batch, heads, L, head size). Return those of all `capacity` positions."""
        if layer not in self.entries:
            shape = (*k.shape[:2], self.capacity, k.shape[3])
            self.entries[layer] = k.new_zeros(shape), v.new_zeros(shape)
        (keys, values), positions = self.entries[layer], self.get_positions(k.mT)
        if len(k) != len(keys):
            raise ag.ShapeError(f"cache holds a batch of size {len(keys)}, but is given one of size {len(k)}")
        keys[:, :, positions], values[:, :, positions] = k, v
        return keys, values
