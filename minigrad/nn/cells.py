"""One time step of each recurrent network, as a function and as a layer.

Each function takes the input term a = W_ih x + b_ih, the recurrent term u = W_hh h + b_hh and the
state, and returns the next state. The terms hold one block of `hidden_size` columns for each gate.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..autodiff import Tensor, as_tensor, ops
from ..autodiff.ops import relu, sigmoid, tanh
from ..autodiff.promotion import Operand
from ..checks import check_choice
from .module import Module, accept_factory_arguments, reset_uniform
from .parameter import Parameter

type State = tuple[Tensor, ...]  # (h,), or an LSTM's (h, c)


def step_tanh_rnn(a: Tensor, u: Tensor, state: State) -> State:
    """Elman's network: h ← tanh(a + u)."""
    return (tanh(a + u),)


def step_relu_rnn(a: Tensor, u: Tensor, state: State) -> State:
    """Elman's network with a rectifier: h ← max(a + u, 0)."""
    return (relu(a + u),)


def step_gru(a: Tensor, u: Tensor, state: State) -> State:
    """The gated recurrent unit (Cho et al., 2014), in PyTorch's form:

    r = σ(a₀ + u₀)          the reset gate
    z = σ(a₁ + u₁)          the update gate
    n = tanh(a₂ + r u₂)     the candidate
    h ← (1 - z) n + z h
    """
    (h,), size = state, state[0].shape[-1]
    gates = sigmoid(a[..., : 2 * size] + u[..., : 2 * size])
    r, z = gates[..., :size], gates[..., size:]
    n = tanh(a[..., 2 * size :] + r * u[..., 2 * size :])
    return (n + z * (h - n),)


def step_lstm(a: Tensor, u: Tensor, state: State) -> State:
    """Long short-term memory (Hochreiter and Schmidhuber, 1997). With s = a + u:

    i, f, o = σ(s₀), σ(s₁), σ(s₃)     the input, forget and output gates
    c ← f c + i tanh(s₂)
    h ← o tanh(c)
    """
    s, c, size = a + u, state[1], state[1].shape[-1]
    gates = sigmoid(s[..., : 2 * size])
    i, f, o = gates[..., :size], gates[..., size:], sigmoid(s[..., 3 * size :])
    c = f * c + i * tanh(s[..., 2 * size : 3 * size])
    return o * tanh(c), c


class _Cell(Module):
    gate_count: int  # blocks of `hidden_size` rows in each weight

    @accept_factory_arguments
    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        if min(input_size, hidden_size) < 1:
            raise ValueError(f"{input_size=} and {hidden_size=} must be positive")
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        row_count = self.gate_count * hidden_size
        self.weight_ih = Parameter(np.zeros((row_count, input_size), np.float32))
        self.weight_hh = Parameter(np.zeros((row_count, hidden_size), np.float32))
        self.bias_ih = Parameter(np.zeros(row_count, np.float32)) if bias else None
        self.bias_hh = Parameter(np.zeros(row_count, np.float32)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_uniform(self, self.hidden_size)

    def _apply_step(self, step: Callable[..., State], x: Operand, *parts: Operand | None) -> State:
        """Return the next state. A part of the state that is None is zero."""
        x = as_tensor(x, self.weight_ih.dtype)
        if x.ndim not in (1, 2) or x.shape[-1] != self.input_size:
            raise ValueError(
                f"{type(self).__name__} needs an input of shape (batch, {self.input_size}), not "
                f"{x.shape}"
            )
        shape = (*x.shape[:-1], self.hidden_size)
        state = tuple(as_tensor(np.zeros(shape) if h is None else h, x.dtype) for h in parts)
        if any(h.shape != shape for h in state):
            raise ValueError(
                f"for an input of shape {x.shape}, hx must have shape {shape}, not "
                + " and ".join(str(h.shape) for h in state)
            )
        a = ops.linear(x, self.weight_ih, self.bias_ih)
        return step(a, ops.linear(state[0], self.weight_hh, self.bias_hh), state)


class RNNCell(_Cell):
    """One step of `RNN`. The arguments are those of `GRUCell`, and "tanh" or "relu"."""

    gate_count = 1

    @accept_factory_arguments
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh"
    ) -> None:
        check_choice("nonlinearity", nonlinearity, ("tanh", "relu"))
        super().__init__(input_size, hidden_size, bias)
        self.nonlinearity = nonlinearity

    def forward(self, x: Operand, hx: Operand | None = None) -> Tensor:
        step = step_tanh_rnn if self.nonlinearity == "tanh" else step_relu_rnn
        return self._apply_step(step, x, hx)[0]


class GRUCell(_Cell):
    """One step of `GRU`: it maps an input (N, input_size) and a state `hx` to the next state.

    Args:
        input_size: The number of input features.
        hidden_size: The number of features in the state, which defaults to zeros.
        bias: Whether the cell has b_ih and b_hh.
    """

    gate_count = 3

    def forward(self, x: Operand, hx: Operand | None = None) -> Tensor:
        return self._apply_step(step_gru, x, hx)[0]


class LSTMCell(_Cell):
    """One step of `LSTM`, with the arguments of `GRUCell`. Its state is a pair (h, c)."""

    gate_count = 4

    def forward(self, x: Operand, hx: Any = None) -> State:
        if hx is not None and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise ValueError(f"the hx of LSTMCell must be a pair (h, c), not {type(hx).__name__}")
        return self._apply_step(step_lstm, x, *(hx or (None, None)))
