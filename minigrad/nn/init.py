"""Weight initialization, with PyTorch's names. Each function fills `weight` and returns it.

A weight of shape (out, in, *kernel) has fan-in = in · kernel size and fan-out = out · kernel size.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.stats import truncnorm

from ..autodiff import Tensor, no_grad
from ..autodiff.random import get_generator
from ..checks import check_choice


def constant_(
    weight: Tensor, value: Tensor | ArrayLike | None = None, *, val: float | None = None
) -> Tensor:
    """Fill `weight` with `value`, which is broadcast. `val` is PyTorch's name for `value`."""
    if (values := val if value is None else value) is None:
        raise TypeError("constant_ needs the argument `value`")
    with no_grad():
        weight[...] = values
    return weight


def zeros_(weight: Tensor) -> Tensor:
    """Fill `weight` with 0."""
    return constant_(weight, 0)


def ones_(weight: Tensor) -> Tensor:
    """Fill `weight` with 1."""
    return constant_(weight, 1)


def normal_(weight: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Sample from the normal distribution with this `mean` and standard deviation `std`."""
    return constant_(weight, get_generator().normal(mean, std, weight.shape))


def uniform_(weight: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Sample from the uniform distribution on [a, b)."""
    return constant_(weight, get_generator().uniform(a, b, weight.shape))


def trunc_normal_(
    weight: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Tensor:
    """Sample from the normal distribution with this `mean` and `std`, restricted to [a, b]."""
    if not (std > 0 and a < b):
        raise ValueError(f"trunc_normal_ needs std > 0 and a < b, not {std=}, {a=}, {b=}")
    bounds = (a - mean) / std, (b - mean) / std
    values = truncnorm.rvs(*bounds, mean, std, weight.shape, random_state=get_generator())
    return constant_(weight, values)


def eye_(weight: Tensor) -> Tensor:
    """Fill the matrix `weight` with ones on the diagonal and zeros elsewhere."""
    if weight.ndim != 2:
        raise ValueError(f"weight must be a matrix, not shape {weight.shape}")
    return constant_(weight, np.eye(len(weight), weight.shape[1]))


def xavier_normal_(weight: Tensor, gain: float = 1.0) -> Tensor:
    """Glorot and Bengio (2010): variance gain² · 2 / (fan-in + fan-out)."""
    return normal_(weight, 0, gain * math.sqrt(2 / sum(_compute_fans(weight))))


def xavier_uniform_(weight: Tensor, gain: float = 1.0) -> Tensor:
    """The variance of `xavier_normal_`, from a uniform distribution."""
    bound = gain * math.sqrt(6 / sum(_compute_fans(weight)))
    return uniform_(weight, -bound, bound)


def kaiming_normal_(
    weight: Tensor, a: float = 0.0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """He et al. (2015): variance gain² / fan, by default 2 / ((1 + a²) fan).

    Args:
        weight: a matrix or a convolution kernel.
        a: the negative slope of the leaky ReLU.
        mode: "fan_in" preserves the variance of activations, and "fan_out" that of gradients.
        nonlinearity: the activation whose gain is used; see `calculate_gain`.
    """
    return normal_(weight, 0, _compute_he_std(weight, a, mode, nonlinearity))


def kaiming_uniform_(
    weight: Tensor, a: float = 0.0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """The variance of `kaiming_normal_`, from a uniform distribution."""
    bound = math.sqrt(3) * _compute_he_std(weight, a, mode, nonlinearity)
    return uniform_(weight, -bound, bound)


glorot_normal_, glorot_uniform_ = xavier_normal_, xavier_uniform_
he_normal_, he_uniform_ = kaiming_normal_, kaiming_uniform_


def orthogonal_(weight: Tensor, gain: float = 1.0) -> Tensor:
    """Saxe et al. (2014): `gain` times orthonormal rows, or columns if there are fewer columns."""
    rows, columns = len(weight), _compute_fans(weight)[0]
    q, r = np.linalg.qr(get_generator().standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diag(r))  # makes the distribution uniform over such matrices
    return constant_(weight, gain * (q if rows >= columns else q.T).reshape(weight.shape))


def sparse_(
    weight: Tensor,
    sparsity: float | None = None,
    std: float = 0.01,
    *,
    connections: int | None = None,
) -> Tensor:
    """Sample sparse normal weights. Pass exactly one of `sparsity` and `connections`.

    Args:
        weight: a matrix or a convolution kernel.
        sparsity: the fraction of zeros in each column, as in PyTorch.
        std: the standard deviation of the nonzero weights.
        connections: the number of nonzero inputs of each unit. Martens (2010) used 15 and std=1.

    Raises:
        ValueError: both or neither of `sparsity` and `connections` are given, or out of range.
    """
    if (sparsity is None) == (connections is None):
        raise ValueError("sparse_ needs either sparsity or connections")
    if not 0 <= (sparsity or 0) <= 1 or (connections or 0) < 0:
        raise ValueError(
            f"sparsity must be a fraction in [0, 1] and connections at least 0, not "
            f"{sparsity=}, {connections=}"
        )
    values = get_generator().normal(0, std, (len(weight), _compute_fans(weight)[0]))
    rank = get_generator().random(values.shape).argsort(axis=int(sparsity is None))
    if sparsity is not None:
        is_nonzero = rank >= math.ceil(sparsity * len(weight))
    else:
        is_nonzero = rank < (connections or 0)
    return constant_(weight, (values * is_nonzero).reshape(weight.shape))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Return the factor on the standard deviation that preserves variance through an activation.

    Args:
        nonlinearity: the name of the activation.
        param: the negative slope of "leaky_relu"; by default 0.01.

    Raises:
        ValueError: `nonlinearity` is unknown.
    """
    slope = 0.01 if param is None else param
    gains = {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": math.sqrt(2 / (1 + slope**2))}
    gains |= dict.fromkeys(["linear", "conv1d", "conv2d", "sigmoid"], 1.0)
    gains |= {"conv_transpose1d": 1.0, "conv_transpose2d": 1.0, "selu": 0.75}
    check_choice("nonlinearity", nonlinearity, tuple(gains))
    return gains[nonlinearity]


def _compute_fans(weight: Tensor) -> tuple[int, int]:
    if weight.ndim < 2:
        raise ValueError(f"weight must be a matrix or a kernel, not shape {weight.shape}")
    kernel_size = math.prod(weight.shape[2:])
    return weight.shape[1] * kernel_size, weight.shape[0] * kernel_size


def _compute_he_std(weight: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    check_choice("mode", mode, ("fan_in", "fan_out"))
    return calculate_gain(nonlinearity, a) / math.sqrt(_compute_fans(weight)[mode == "fan_out"])
