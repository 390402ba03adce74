"""Recurrent layers.

Each takes a sequence of shape (T, N, features), or (N, T, features) with `batch_first`, and returns
the last layer's output at every step, and the final state of every layer and direction.

The input term of each step, W_ih x + b, does not depend on the state. So in Python, and for
a few sequences, one large product computes it for all steps.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..autodiff import Tensor, as_tensor, ops
from ..autodiff.context import context
from ..autodiff.offload import offload
from ..autodiff.promotion import Operand
from ..autodiff.scan import scan
from ..checks import check_choice
from .cells import State, step_gru, step_lstm, step_relu_rnn, step_tanh_rnn
from .dropout import check_probability, dropout
from .module import Module, accept_factory_arguments, reset_uniform
from .observation import active_log
from .parameter import Parameter

type Result = tuple[Tensor, Tensor | State]  # the outputs and the final state
type Step = Callable[[Tensor, Tensor, State], State]  # see `cells`


class RecurrentLayer(Module):
    """The base class of RNN, GRU and LSTM.

    Args:
        input_size: The number of input features.
        hidden_size: The number of features in the state.
        num_layers: The number of stacked layers.
        bias: Whether the layers have b_ih and b_hh.
        batch_first: Whether sequences have shape (N, T, features) instead of (T, N, features).
        dropout: The dropout probability between stacked layers.
        bidirectional: Whether each layer also runs backward in time. The outputs are concatenated.
    """

    gate_count: int  # blocks of `hidden_size` rows in each weight
    state_count = 1
    adds_terms = True  # whether a step needs only a + u, so that b_hh can leave the loop too

    @accept_factory_arguments
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        if min(input_size, hidden_size, num_layers) < 1:
            raise ValueError(f"{input_size=}, {hidden_size=} and {num_layers=} must be positive")
        check_probability(dropout)
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.bias, self.batch_first = bias, batch_first
        self.dropout, self.bidirectional = dropout, bidirectional

        rows = self.gate_count * hidden_size
        for layer in range(num_layers):
            inputs = hidden_size * len(self._directions) if layer else input_size
            shapes: dict[str, Any] = {"weight_ih": (rows, inputs), "weight_hh": (rows, hidden_size)}
            if bias:
                shapes |= {"bias_ih": rows, "bias_hh": rows}
            for direction in self._directions:
                for name, shape in shapes.items():
                    values = np.zeros(shape, np.float32)
                    setattr(self, f"{name}_l{layer}{direction}", Parameter(values))
        self.reset_parameters()

    @property
    def _directions(self) -> tuple[str, ...]:
        """The suffix of the parameter names for each direction."""
        return ("", "_reverse") if self.bidirectional else ("",)

    def reset_parameters(self) -> None:
        reset_uniform(self, self.hidden_size)

    def flatten_parameters(self) -> None:
        """Do nothing. In PyTorch this packs the weights for a GPU."""

    def forward(self, x: Operand, hx: Operand | State | None = None) -> tuple[Tensor, Any]:
        """Return (outputs, final state). `hx` is the initial state, which defaults to zeros."""
        x = as_tensor(x, vars(self)["weight_ih_l0"].dtype)
        is_batched = x.ndim == 3
        is_transposed = is_batched and self.batch_first
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size or not x.shape[is_transposed]:
            axes = "batch, time" if self.batch_first else "time, batch"
            raise ValueError(
                f"{type(self).__name__} needs an input of shape ({axes}, {self.input_size}) with "
                f"at least one step, not {x.shape}"
            )
        x = x.swapaxes(0, 1) if is_transposed else x
        if (log := active_log.get()) is not None:
            log.sequence_lengths.append(len(x))
        initial = self._create_initial_state(x, hx)
        if not is_batched:
            x, initial = x[:, None], tuple(part[:, None] for part in initial)

        final_states: list[State] = []
        for layer in range(self.num_layers):
            if layer:
                x = dropout(x, self.dropout, self.training)
            outputs = []
            for direction in self._directions:
                state = tuple(part[len(final_states)] for part in initial)
                output, state = self._scan(x, state, layer, direction)
                outputs.append(output)
                final_states.append(state)
            x = ops.concatenate(outputs, -1) if self.bidirectional else outputs[0]

        final = tuple(map(ops.stack, zip(*final_states)))
        if not is_batched:
            x, final = x[:, 0], tuple(part[:, 0] for part in final)
        return x.swapaxes(0, 1) if is_transposed else x, final if self.state_count > 1 else final[0]

    def _create_initial_state(self, x: Tensor, hx: Any) -> State:
        shape = (self.num_layers * len(self._directions), *x.shape[1:-1], self.hidden_size)
        if hx is None:
            return (ops.zeros(shape, dtype=x.dtype),) * self.state_count
        parts = hx if self.state_count > 1 and isinstance(hx, tuple | list) else [hx]
        state = tuple(as_tensor(part, x.dtype) for part in parts)
        if (shapes := [part.shape for part in state]) != [shape] * self.state_count:
            form = "a pair (h, c), each" if self.state_count > 1 else "one array"
            raise ValueError(f"the initial state must be {form} of shape {shape}, not {shapes}")
        return state

    def _scan(self, x: Tensor, state: State, layer: int, direction: str) -> tuple[Tensor, State]:
        """Run one layer in one direction."""
        names = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
        parameters: list[Any] = [getattr(self, f"{n}_l{layer}{direction}", None) for n in names]
        options: Any = {"step": self._get_step(), "adds_terms": self.adds_terms}
        return _run_layer(x, state, *parameters, reverse=bool(direction), **options)

    def _get_step(self) -> Step:
        raise NotImplementedError


@offload(2**9)
def _run_layer(
    x: Tensor,
    state: State,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Any,
    b_hh: Any,
    *,
    step: Step,
    adds_terms: bool,
    reverse: bool,
) -> tuple[Tensor, State]:
    if b_hh is not None and adds_terms:
        b_ih, b_hh = b_ih + b_hh, None
    w_hh_transposed = w_hh.T
    # A compiled step of a batch is efficient by itself, and keeps its values in the cache.
    is_projected = context.refuse is None or x.shape[1] < 8

    def run_step(state: State, x: Tensor) -> tuple[State, Tensor]:
        a = x if is_projected else ops.linear(x, w_ih, b_ih)
        u = state[0] @ w_hh_transposed if b_hh is None else ops.linear(state[0], w_hh, b_hh)
        return (state := step(a, u, state)), state[0]

    state, outputs = scan(
        run_step, state, ops.linear(x, w_ih, b_ih) if is_projected else x, reverse=reverse
    )
    return outputs, state


class RNN(RecurrentLayer):
    """Elman's network: h ← tanh(W_ih x + b_ih + W_hh h + b_hh), or with "relu"."""

    gate_count = 1

    @accept_factory_arguments
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        check_choice("nonlinearity", nonlinearity, ("tanh", "relu"))
        super().__init__(
            input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional
        )
        self.nonlinearity = nonlinearity

    def _get_step(self) -> Step:
        return step_tanh_rnn if self.nonlinearity == "tanh" else step_relu_rnn


class GRU(RecurrentLayer):
    """The gated recurrent unit. `cells.step_gru` has its equations."""

    gate_count = 3
    adds_terms = False  # the reset gate scales b_hh

    def _get_step(self) -> Step:
        return step_gru


class LSTM(RecurrentLayer):
    """Long short-term memory, whose state is a pair (h, c). `cells.step_lstm` has its equations."""

    gate_count, state_count = 4, 2

    def _get_step(self) -> Step:
        return step_lstm


class LastOutput(Module):
    """After a recurrent layer in a Sequential: its output once it has read the entire sequence, of
    shape (N, features). The backward half of a bidirectional layer ends at the first step."""

    def forward(self, result: Result) -> Tensor:
        outputs, state = _check_recurrent_result(self, result)
        h = state[0] if isinstance(state, tuple) else state
        return h[-1] if h.shape[-1] == outputs.shape[-1] else ops.concatenate([h[-2], h[-1]], -1)


class AllOutputs(Module):
    """After a recurrent layer in a Sequential: its output at every step, without the state."""

    def forward(self, result: Result) -> Tensor:
        return _check_recurrent_result(self, result)[0]


def _check_recurrent_result(layer: Module, result: Result) -> Result:
    if not isinstance(result, tuple):
        raise TypeError(f"{type(layer).__name__} must directly follow an RNN, a GRU or an LSTM")
    return result
