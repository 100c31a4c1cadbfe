"""RNN, GRU and LSTM layers, and their single-step cells."""

from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import Any

import autograd_core as ag
from autograd_core import Tensor, blocks
from nn import init
from nn.module import Module, Parameter
from nn.utils.rnn import PackedSequence

GATE_COUNTS = {"tanh": 1, "relu": 1, "gru": 3, "lstm": 4}
PARAMETER_NAMES = "weight_ih", "weight_hh", "bias_ih", "bias_hh"


def _validate_nonlinearity(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"nonlinearity must be 'tanh' or 'relu', got {nonlinearity!r}")
    return nonlinearity


class RecurrentBase(Module):
    """The base class of recurrent layers and cells. A name suffix, such as "_l0", identifies each parameter set."""

    def __init__(self, cell_type: str, input_size: int, hidden_size: int, bias: bool) -> None:
        self.cell_type, self.input_size, self.hidden_size, self.bias = cell_type, input_size, hidden_size, bias

    def _create_parameters(self, suffix: str, input_size: int, device: Any, dtype: Any) -> None:
        row_count = GATE_COUNTS[self.cell_type] * self.hidden_size
        shapes = (row_count, input_size), (row_count, self.hidden_size), (row_count,), (row_count,)
        for name, shape in zip(PARAMETER_NAMES, shapes):
            is_included = self.bias or len(shape) == 2
            parameter = Parameter(ag.empty(shape, dtype=dtype, device=device)) if is_included else None
            setattr(self, name + suffix, parameter)

    def reset_parameters(self) -> None:
        """Sample all parameters uniformly from ±1/√hidden_size."""
        for parameter in self.parameters():
            init.uniform_(parameter, -(self.hidden_size**-0.5), self.hidden_size**-0.5)

    def _run_recurrence(self, suffix: str, x: Tensor, state: Tensor) -> Tensor:
        """Run the recurrence over the sequence `x`, or for one step if `x` is 2-d."""
        w_ih, w_hh, b_ih, b_hh = [getattr(self, name + suffix) for name in PARAMETER_NAMES]
        return blocks.recur(self.cell_type, ag.linear(x, w_ih, b_ih), state, w_hh, b_hh)

    def _validate_input(self, x: Any, allowed_ndims: tuple[int, int], layout: str) -> Tensor:
        x = ag.as_tensor(x)
        if x.ndim not in allowed_ndims or x.shape[-1] != self.input_size:
            unbatched_shape = f"(steps, {self.input_size})" if "steps" in layout else f"({self.input_size},)"
            raise ag.ShapeError(
                f"input must have shape {unbatched_shape} or ({layout}, {self.input_size}), got {x.shape}"
            )
        return x

    def _pack_state(self, state: Any, shape: tuple[int, ...], device: Any) -> Tensor:
        """Return `state` as one tensor, or zeros if it is None. An LSTM's h and c are concatenated on the last dim."""
        state_count = 2 if self.cell_type == "lstm" else 1
        if state is None:
            return ag.zeros(*shape, state_count * self.hidden_size, device=device)
        is_pair = isinstance(state, tuple | list) and state_count == 2
        parts = [ag.as_tensor(part) for part in (state if is_pair else [state])]
        if [part.shape for part in parts] != [expected_shape := (*shape, self.hidden_size)] * state_count:
            structure = "a pair (h, c), each" if state_count == 2 else "a tensor"
            actual_shapes = [part.shape for part in parts]
            raise ag.ShapeError(f"hx must be {structure} of shape {expected_shape}, got shapes {actual_shapes}")
        return ag.cat(parts, -1) if state_count == 2 else parts[0]

    def _unpack_state(self, state: Tensor) -> Any:
        return tuple(part.clone() for part in state.chunk(2, -1)) if self.cell_type == "lstm" else state

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


class RNNCellBase(RecurrentBase):
    """The base class of cells, which map an input and the previous state to the next state."""

    def __init__(self, cell_type: str, input_size: int, hidden_size: int, bias: bool, device: Any, dtype: Any) -> None:
        super().__init__(cell_type, input_size, hidden_size, bias)
        self._create_parameters("", input_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: Any, hx: Any = None) -> Any:
        """Return the state after one step from the state `hx`, which is zeros by default."""
        x = self._validate_input(input, (1, 2), "batch")
        state = self._pack_state(hx, x.shape[:-1], x.device)
        if x.ndim == 1:
            return self._unpack_state(self._run_recurrence("", x[None], state[None])[0])
        return self._unpack_state(self._run_recurrence("", x, state))


class RNNCell(RNNCellBase):
    """One time step of an `RNN`: h' = tanh(w_ih x + b_ih + w_hh h + b_hh).

    Args:
        input_size: The number of input features.
        hidden_size: The number of features of the state.
        bias: Whether to add `b_ih` and `b_hh`.
        nonlinearity: "tanh" or "relu".

    Shape:
        input (N, input_size), optional hx (N, hidden_size) -> h' (N, hidden_size). N may be omitted.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(_validate_nonlinearity(nonlinearity), input_size, hidden_size, bias, device, dtype)


class GRUCell(RNNCellBase):
    """One time step of a `GRU`, which documents the formula and the arguments.

    Shape:
        input (N, input_size), optional hx (N, hidden_size) -> h' (N, hidden_size). N may be omitted.
    """

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__("gru", input_size, hidden_size, bias, device, dtype)


class LSTMCell(RNNCellBase):
    """One time step of an `LSTM`, which documents the formula and the arguments.

    Shape:
        input (N, input_size), optional hx = (h, c) -> (h', c'). Each state is (N, hidden_size). N may be omitted.

    Example:
        >>> cell = nn.LSTMCell(3, 5)
        >>> h, c = cell(ag.ones(2, 3))
        >>> h, c = cell(ag.ones(2, 3), (h, c))
        >>> h.shape
        (2, 5)
    """

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__("lstm", input_size, hidden_size, bias, device, dtype)


class RNNBase(RecurrentBase):
    """The base class of multilayer recurrent networks over a sequence; a subclass sets `cell_type`."""

    cell_type: str

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(self.cell_type, input_size, hidden_size, bias)
        self.num_layers, self.batch_first = num_layers, batch_first
        self.dropout, self.bidirectional = dropout, bidirectional
        self._directions = ("", "_reverse")[: 1 + bidirectional]
        for layer_index in range(num_layers):
            for direction in self._directions:
                layer_input_size = len(self._directions) * hidden_size if layer_index else input_size
                self._create_parameters(f"_l{layer_index}{direction}", layer_input_size, device, dtype)
        self.reset_parameters()

    def _run_packed_recurrence(
        self, suffix: str, x: Tensor, initial_state: Tensor, segments: list[tuple[int, int]]
    ) -> tuple[Tensor, Tensor]:
        """Return the packed h and the final state. Each (batch size, step count) of `segments` is one fused call."""
        w_ih, w_hh, b_ih, b_hh = [getattr(self, name + suffix) for name in PARAMETER_NAMES]
        projections = ag.linear(x, w_ih, b_ih).split([batch_size * step_count for batch_size, step_count in segments])
        is_reverse = suffix.endswith("_reverse")
        direction = -1 if is_reverse else 1
        state, outputs, finished_states = initial_state[: segments[::direction][0][0]], [], []
        for projection, (batch_size, step_count) in list(zip(projections, segments))[::direction]:
            if batch_size < len(state):
                finished_states.append(state[batch_size:])
                state = state[:batch_size]
            elif batch_size > len(state):
                state = ag.cat([state, initial_state[len(state) : batch_size]])
            projection, needs_flip = projection.reshape(step_count, batch_size, -1), is_reverse and step_count > 1
            states = blocks.recur(self.cell_type, projection.flip(0) if needs_flip else projection, state, w_hh, b_hh)
            state = states[-1]
            outputs.append((states.flip(0) if needs_flip else states).flatten(0, 1))
        return ag.cat(outputs[::direction])[:, : self.hidden_size], ag.cat([state, *finished_states[::-1]])

    def _run_padded_recurrence(self, suffix: str, x: Tensor, initial_state: Tensor) -> tuple[Tensor, Tensor]:
        is_reverse = suffix.endswith("_reverse")
        states = self._run_recurrence(suffix, x.flip(0) if is_reverse else x, initial_state)
        final_state = states[-1]
        return (states.flip(0) if is_reverse else states)[..., : self.hidden_size], final_state

    def _run_layers(
        self, x: Tensor, initial_state: Tensor, run_recurrence: Callable[..., Any]
    ) -> tuple[Tensor, Tensor]:
        initial_states, final_states = iter(initial_state), []
        for layer_index in range(self.num_layers):
            x = ag.dropout(x, self.dropout, self.training and layer_index > 0)
            outputs = []
            for direction in self._directions:
                output, final_state = run_recurrence(f"_l{layer_index}{direction}", x, next(initial_states))
                outputs.append(output)
                final_states.append(final_state)
            x = ag.cat(outputs, -1) if self.bidirectional else outputs[0].clone()
        return x, ag.stack(final_states)

    def _forward_packed(self, packed: PackedSequence, hx: Any) -> tuple[PackedSequence, Any]:
        x, batch_sizes = self._validate_input(packed.data, (2, 2), "total steps"), packed.batch_sizes.tolist()
        segments = [(batch_size, len(list(steps))) for batch_size, steps in groupby(batch_sizes)]
        state = self._pack_state(hx, (self.num_layers * len(self._directions), batch_sizes[0]), x.device)
        if (order := packed.sorted_indices) is not None:
            state = state.index_select(1, order)
        x, state = self._run_layers(x, state, partial(self._run_packed_recurrence, segments=segments))
        if order is not None:
            state = state.index_select(1, order.argsort())
        return packed._replace(data=x), self._unpack_state(state)

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        """Return the last layer's h at every step, and the final state of every layer. `hx` is zeros by default.

        For a `PackedSequence`, the output is one too, and each final state is that at the end of its sequence.
        """
        if isinstance(input, PackedSequence):
            return self._forward_packed(input, hx)
        x = self._validate_input(input, (2, 3), "batch, steps" if self.batch_first else "steps, batch")
        is_batched = x.ndim == 3
        x = x[:, None] if not is_batched else ag.transpose(x, 0, 1) if self.batch_first else x
        initial_state = self._pack_state(
            hx, (self.num_layers * len(self._directions), *x.shape[1 : 1 + is_batched]), x.device
        )
        initial_state = initial_state if is_batched else initial_state[:, None]
        x, final_state = self._run_layers(x, initial_state, self._run_padded_recurrence)
        if not is_batched:
            return x[:, 0], self._unpack_state(final_state[:, 0])
        return ag.transpose(x, 0, 1) if self.batch_first else x, self._unpack_state(final_state)

    def flatten_parameters(self) -> None:
        """Do nothing; PyTorch code calls this method to prepare the weights for cuDNN."""


class RNN(RNNBase):
    """A multilayer Elman network over a sequence: h' = tanh(w_ih x + b_ih + w_hh h + b_hh).

    `nonlinearity` is "tanh" or "relu". The other arguments are those of `LSTM`.

    Shape:
        As for `LSTM`, except that the state is the single tensor h.

    Example:
        >>> output, h = nn.RNN(3, 5)(ag.zeros(7, 2, 3))
        >>> output.shape, h.shape
        ((7, 2, 5), (1, 2, 5))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **options: Any,
    ) -> None:
        self.cell_type = self.nonlinearity = _validate_nonlinearity(nonlinearity)
        super().__init__(input_size, hidden_size, num_layers, *args, **options)


class GRU(RNNBase):
    """A multilayer gated recurrent unit network over a sequence (Cho et al., 2014).

    The arguments are those of `LSTM`. Each step computes

        r = sigmoid(w_ir x + b_ir + w_hr h + b_hr)
        z = sigmoid(w_iz x + b_iz + w_hz h + b_hz)
        n = tanh(w_in x + b_in + r·(w_hn h + b_hn))
        h' = (1 - z)·n + z·h

    Shape:
        As for `LSTM`, except that the state is the single tensor h.

    Example:
        >>> output, h = nn.GRU(3, 5, bidirectional=True)(ag.zeros(7, 2, 3))
        >>> output.shape, h.shape
        ((7, 2, 10), (2, 2, 5))
    """

    cell_type = "gru"


class LSTM(RNNBase):
    """A multilayer long short-term memory network over a sequence (Hochreiter and Schmidhuber, 1997).

    Each step splits w_ih x + b_ih + w_hh h + b_hh into four equal parts i, f, g and o, and computes

        c' = sigmoid(f)·c + sigmoid(i)·tanh(g)
        h' = sigmoid(o)·tanh(c')

    Args:
        input_size: The number of input features.
        hidden_size: The number of features of the state.
        num_layers: The number of stacked layers.
        bias: Whether to add `b_ih` and `b_hh`.
        batch_first: Whether the input and output are (N, L, features). The state's shape is unaffected.
        dropout: The dropout probability between layers.
        bidirectional: Whether each layer also processes the sequence in reverse; then D = 2, otherwise D = 1.

    Shape:
        input (L, N, input_size), optional hx = (h, c) -> output (L, N, D·hidden_size), final (h, c).
        h and c are (D·num_layers, N, hidden_size). N may be omitted.

    Example:
        >>> lstm = nn.LSTM(input_size=3, hidden_size=5, batch_first=True)
        >>> output, (h, c) = lstm(ag.zeros(2, 7, 3))
        >>> output.shape, h.shape
        ((2, 7, 5), (1, 2, 5))
    """

    cell_type = "lstm"
