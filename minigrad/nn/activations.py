"""Activation functions, and their layers.

PyTorch's argument `inplace` is accepted and ignored: every function returns a new Tensor.
"""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..autodiff import Tensor, as_tensor, ops
from ..autodiff.missing import check_torch_keywords
from ..autodiff.promotion import Operand, as_floating
from ..autodiff.random import rand
from ..checks import check_count
from . import init
from .module import Module, accept_factory_arguments
from .parameter import Parameter

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def relu(x: Operand, inplace: bool = False) -> Tensor:
    """Return max(x, 0)."""
    return ops.relu(x)


def leaky_relu(x: Operand, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """Return x for x > 0, and `negative_slope` · x otherwise."""
    return ops.leaky_relu(x, negative_slope)


def prelu(x: Operand, weight: Operand) -> Tensor:
    """Return x for x > 0, and a x otherwise. `weight` has one slope a, or one for each channel."""
    weight = as_floating(weight)
    x = as_tensor(x, weight.dtype)
    if weight.size != 1 and weight.shape != x.shape[1:2]:
        raise ValueError(
            f"prelu needs one slope, or one for each index along axis 1 of the input, of shape "
            f"{x.shape}, but weight has shape {weight.shape}"
        )
    slopes = weight.reshape(() if weight.size == 1 else (-1, *[1] * (x.ndim - 2)))
    return ops.select(x > 0, x, slopes * x)


def elu(x: Operand, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Return x for x > 0, and `alpha` · (eˣ - 1) otherwise."""
    return ops.elu(x, alpha)


def celu(x: Operand, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Return α elu(x / α), whose derivative is continuous for any α = `alpha`."""
    if not alpha > 0:
        raise ValueError(f"alpha must be positive, not {alpha}")
    return alpha * ops.elu(as_floating(x) / alpha)


def selu(x: Operand, inplace: bool = False) -> Tensor:
    """Return the ELU that preserves a mean of 0 and a variance of 1 (Klambauer et al., 2017)."""
    return _SELU_SCALE * ops.elu(x, _SELU_ALPHA)


def silu(x: Operand, inplace: bool = False) -> Tensor:
    """Return x σ(x)."""
    return ops.silu(x)


def mish(x: Operand, inplace: bool = False) -> Tensor:
    """Return x tanh(softplus(x))."""
    x = as_floating(x)
    return x * ops.tanh(ops.softplus(x))


def softplus(x: Operand, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """Return log(1 + exp(βx)) / β for β = `beta`, or x where βx exceeds `threshold`."""
    scaled = beta * as_tensor(x)
    return ops.select(scaled > threshold, x, ops.softplus(scaled) / beta)


def softsign(x: Operand) -> Tensor:
    """Return x / (1 + |x|)."""
    x = as_floating(x)
    return x / (1 + ops.abs(x))


def hardtanh(
    x: Operand, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """Return x limited to [`min_val`, `max_val`]. Unlike `clip`, its derivative on a bound is 0."""
    if not min_val <= max_val:
        raise ValueError(f"{min_val=} must not exceed {max_val=}")
    x = as_floating(x)
    return ops.select(x <= min_val, min_val, ops.select(x >= max_val, max_val, x))


def relu6(x: Operand, inplace: bool = False) -> Tensor:
    """Return x limited to [0, 6]."""
    return hardtanh(x, 0.0, 6.0)


def hardsigmoid(x: Operand, inplace: bool = False) -> Tensor:
    """Return x / 6 + 1/2 limited to [0, 1]."""
    return relu6(as_floating(x) + 3) / 6


def hardswish(x: Operand, inplace: bool = False) -> Tensor:
    """Return x hardsigmoid(x)."""
    return hardsigmoid(x) * x


def glu(x: Operand, dim: int = -1) -> Tensor:
    """Return a σ(b), where a and b are the halves of `x` along `dim`."""
    x = as_tensor(x)
    if x.shape[normalize_axis_index(dim, x.ndim)] % 2:
        raise ValueError(f"glu needs an even length along {dim=}, but the shape is {x.shape}")
    a, b = ops.split(x, 2, dim)
    return a * ops.sigmoid(b)


@check_torch_keywords
def softmax(x: Operand, dim: int | None = None) -> Tensor:
    """Return exp(x) / Σ exp(x) along `dim`, which is required if `x` has more than two axes."""
    return ops.softmax(*_resolve_axis(x, dim))


@check_torch_keywords
def log_softmax(x: Operand, dim: int | None = None) -> Tensor:
    """Return x - log Σ exp(x) along `dim`, which is required if `x` has more than two axes."""
    return ops.log_softmax(*_resolve_axis(x, dim))


def _resolve_axis(x: Operand, dim: int | None) -> tuple[Tensor, int]:
    x = as_tensor(x)
    if dim is None and x.ndim > 2:
        raise ValueError(
            f"softmax needs `dim` for an input of shape {x.shape}. Pass dim=-1 for the last axis, "
            f"or dim={int(x.ndim > 3)} for PyTorch's implicit choice."
        )
    return x, -1 if dim is None else dim


def gumbel_softmax(
    logits: Operand, tau: float = 1.0, hard: bool = False, *, dim: int = -1
) -> Tensor:
    """Return a differentiable sample of a categorical distribution (Jang et al., 2017).

    Args:
        logits: The unnormalized log-probabilities, along `dim`.
        tau: The temperature τ of softmax((logits + g) / τ), where g is Gumbel noise.
        hard: Whether the value is rounded to one-hot. The gradient remains that of the softmax.
        dim: The axis of the classes.
    """
    if not tau > 0:
        raise ValueError(f"tau must be positive, not {tau}")
    logits = as_floating(logits)
    uniform = ops.clip(rand(logits.shape, dtype=logits.dtype), float(np.finfo(logits.dtype).tiny))
    y = ops.softmax((logits - ops.log(-ops.log(uniform))) / tau, dim)
    return as_tensor(find_first_maximum(y, dim), y.dtype) + (y - y.detach()) if hard else y


def find_first_maximum(x: Tensor, axis: int) -> Tensor:
    """Return the mask, in the shape of `x`, of the first maximum along `axis`."""
    indices = np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
    return ops.argmax(x, axis, keepdims=True) == indices


class _Activation(Module):
    def __init__(self, inplace: bool = False) -> None:
        pass


class Identity(Module):
    """Return the input as a Tensor. It ignores its arguments, so it can replace any layer."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def forward(self, x: Operand) -> Tensor:
        return as_tensor(x)


class ReLU(_Activation):
    """max(x, 0)."""

    def forward(self, x: Operand) -> Tensor:
        return ops.relu(x)


class LeakyReLU(Module):
    """x for x > 0, and `negative_slope` · x otherwise."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = negative_slope

    def forward(self, x: Operand) -> Tensor:
        return ops.leaky_relu(x, self.negative_slope)


class ELU(Module):
    """x for x > 0, and `alpha` · (eˣ - 1) otherwise."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = alpha

    def forward(self, x: Operand) -> Tensor:
        return ops.elu(x, self.alpha)


class Tanh(Module):
    """tanh(x)."""

    def forward(self, x: Operand) -> Tensor:
        return ops.tanh(x)


class Sigmoid(Module):
    """1 / (1 + e⁻ˣ)."""

    def forward(self, x: Operand) -> Tensor:
        return ops.sigmoid(x)


class GELU(Module):
    """x Φ(x), where Φ is the standard normal distribution function.

    Args:
        approximate: "none" for the exact Φ, or "tanh" for its tanh approximation.
    """

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, x: Operand) -> Tensor:
        return ops.gelu(x, self.approximate)


class SiLU(_Activation):
    """x σ(x)."""

    def forward(self, x: Operand) -> Tensor:
        return ops.silu(x)


class Softplus(Module):
    """log(1 + exp(βx)) / β.

    Args:
        beta: β.
        threshold: where βx exceeds it, the result is x.
    """

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta, self.threshold = beta, threshold

    def forward(self, x: Operand) -> Tensor:
        return softplus(x, self.beta, self.threshold)


class PReLU(Module):
    """x for x > 0, and a x otherwise, with a trained slope a (He et al., 2015).

    Args:
        num_parameters: The number of slopes: 1, or the length of axis 1 of the input.
        init: The initial value of each slope.
    """

    @accept_factory_arguments
    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        check_count("num_parameters", num_parameters)
        self.num_parameters, self.init = num_parameters, init
        self.weight = Parameter(np.full(num_parameters, init, np.float32))

    def reset_parameters(self) -> None:
        init.constant_(self.weight, self.init)

    def forward(self, x: Operand) -> Tensor:
        return prelu(x, self.weight)


class CELU(Module):
    """`celu`, with the same arguments."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = alpha

    def forward(self, x: Operand) -> Tensor:
        return celu(x, self.alpha)


class Hardtanh(Module):
    """x limited to [`min_val`, `max_val`]."""

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        self.min_val, self.max_val = min_val, max_val

    def forward(self, x: Operand) -> Tensor:
        return hardtanh(x, self.min_val, self.max_val)


class GLU(Module):
    """a σ(b), where a and b are the halves of the input along `dim`."""

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, x: Operand) -> Tensor:
        return glu(x, self.dim)


class ReLU6(_Activation):
    """x limited to [0, 6]."""

    def forward(self, x: Operand) -> Tensor:
        return relu6(x)


class SELU(_Activation):
    """See `selu`."""

    def forward(self, x: Operand) -> Tensor:
        return selu(x)


class Mish(_Activation):
    """x tanh(softplus(x))."""

    def forward(self, x: Operand) -> Tensor:
        return mish(x)


class Softsign(_Activation):
    """x / (1 + |x|)."""

    def forward(self, x: Operand) -> Tensor:
        return softsign(x)


class LogSigmoid(_Activation):
    """log σ(x)."""

    def forward(self, x: Operand) -> Tensor:
        return ops.log_sigmoid(x)


class Hardsigmoid(_Activation):
    """x / 6 + 1/2 limited to [0, 1]."""

    def forward(self, x: Operand) -> Tensor:
        return hardsigmoid(x)


class Hardswish(_Activation):
    """x hardsigmoid(x)."""

    def forward(self, x: Operand) -> Tensor:
        return hardswish(x)


class Softmax(Module):
    """exp(x) / Σ exp(x). Omit it before `cross_entropy`, which takes logits.

    Args:
        dim: the axis to normalize. It defaults to the last for an input with at most two axes,
            and is required for any other.
    """

    def __init__(self, dim: int | None = None) -> None:
        self.dim = dim

    def forward(self, x: Operand) -> Tensor:
        return softmax(x, self.dim)


class LogSoftmax(Softmax):
    """x - log Σ exp(x). `dim` is as in `Softmax`."""

    def forward(self, x: Operand) -> Tensor:
        return log_softmax(x, self.dim)
