"""Random numbers: a global generator for initial weights, and a counter-based one for steps.

Within a training step, the value at index i of the d-th draw is a hash of (key, d, i). So
eager and compiled code draw the same dropout masks, a second evaluation within the step draws
the same masks as the first, and a resumed run needs only its seed and step number.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from . import ops
from .context import context, refuse_in_trace
from .primitive import Elementwise, Value
from .tensor import Tensor, wrap_array

_GOLDEN_GAMMA = 0x9E3779B97F4A7C15  # 2⁶⁴/φ: its multiples spread evenly over the 64-bit integers
_generator = np.random.default_rng()


def manual_seed(seed: int) -> None:
    """Seed initial weights, `rand`, `randn`, dropout, and Trainers that have no `seed`."""
    global _generator
    refuse_in_trace("it calls manual_seed")
    _generator = np.random.default_rng(seed)


def get_generator() -> np.random.Generator:
    """Return the NumPy generator that `manual_seed` seeds."""
    refuse_in_trace("it draws initial weights, as a new layer does")
    return _generator


def splitmix64(z: Value) -> Value:
    """SplitMix64's hash of unsigned 64-bit integers (Steele, Lea and Flood, 2014)."""
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    return z ^ (z >> 31)


def generate_counters(start: int, count: int) -> np.ndarray:
    """Return `count` inputs for `splitmix64`, from index `start` of a stream."""
    return np.arange(start + 1, start + count + 1, dtype=np.uint64) * _GOLDEN_GAMMA


def derive_keys(seed: int, start: int, count: int) -> np.ndarray:
    """Return the keys of `count` steps from step `start`, for the run with the 64-bit `seed`."""
    return splitmix64(generate_counters(start, count) + np.uint64(seed))


def generate_key() -> np.ndarray:
    """Draw a key for one step from the global generator."""
    return get_generator().bit_generator.random_raw(1)


@dataclass
class RandomState:
    """The random stream of one evaluation: its key, and the number of values drawn so far."""

    key: Tensor  # uint64, shape (1,)
    offset: int = 0

    def replace_key(self, key: Tensor) -> RandomState:
        """Return a new stream of this kind from `key`. Under `vmap`, each example has its own."""
        return RandomState(key)


def create_fixed_random_state() -> RandomState:
    """Return a constant state, to evaluate a model without advancing any generator."""
    return RandomState(wrap_array(np.zeros(1, np.uint64)))


# The leading 24 or 53 bits of the hash, as a fraction in [0, 1).
_uniform32 = Elementwise(
    "uniform32", lambda i, key: (splitmix64(i + key) >> 40).astype(np.int32).astype("f") * 2.0**-24
)
_uniform64 = Elementwise(
    "uniform64", lambda i, key: (splitmix64(i + key) >> 11).astype(np.int64).astype("d") * 2.0**-53
)
_UNIFORM = {"f": _uniform32, "d": _uniform64}
_derive_key = Elementwise("derive_key", lambda i, key: splitmix64(i + key))


def advance_key(key: Tensor, count: int) -> Tensor:
    """Return the key whose stream is that of `key` without its first `count` values."""
    return key + wrap_array(generate_counters(count - 1, 1))


def split_key(count: int) -> Tensor:
    """Draw the keys of `count` independent streams, with shape (count, 1)."""
    if (state := context.random_state) is None:
        return wrap_array(_generator.integers(2**64, size=(count, 1), dtype=np.uint64))
    counters = wrap_array(generate_counters(state.offset, count).reshape(count, 1))
    state.offset += count
    return _derive_key.apply((counters, state.key), {})


_advance_key = Elementwise("advance_key", lambda key: splitmix64(key ^ _GOLDEN_GAMMA))


class Generator:
    """A random stream of its own, for the argument `generator` of the random functions.

    Its state is a Tensor, which each draw overwrites, so a trace shows the draw as an effect.
    """

    def __init__(self) -> None:
        self.manual_seed(0)

    def manual_seed(self, seed: int) -> Self:
        """Restart the stream from `seed`, and return this generator."""
        self.key = wrap_array(derive_keys(seed % 2**64, 0, 1))
        return self


def _get_state(generator: Generator | None, dtype: np.dtype) -> RandomState | None:
    """Return the counter-based stream for one draw, or None to draw from the global generator."""
    if dtype.char not in _UNIFORM:
        raise TypeError(f"dtype must be float32 or float64, not {dtype}; randint draws integers")
    if generator is None:
        return context.random_state
    generator.key[...] = key = _advance_key(generator.key)
    state = context.random_state
    return RandomState(key) if state is None else state.replace_key(key)


def _draw_uniform(state: RandomState, size: tuple[int, ...], dtype: np.dtype) -> Tensor:
    counters = wrap_array(generate_counters(state.offset, math.prod(size)).reshape(size or 1))
    state.offset += counters.array.size
    return _UNIFORM[dtype.char].apply((counters, state.key), {}).reshape(size)


def rand(
    *shape: int | Sequence[int],
    dtype: DTypeLike = np.float64,
    requires_grad: bool = False,
    generator: Generator | None = None,
) -> Tensor:
    """Return samples of the uniform distribution on [0, 1).

    Args:
        shape: The axis lengths, as separate arguments or one sequence.
        dtype: The dtype of the result.
        requires_grad: Whether `backward` computes a gradient for the result.
        generator: The stream to draw from; by default, the one that `manual_seed` seeds.

    Raises:
        TypeError: `dtype` is not floating.
    """
    size, dtype = ops.as_shape(shape), np.dtype(dtype)
    if (state := _get_state(generator, dtype)) is None:
        return Tensor(_generator.random(size, dtype), requires_grad)  # type: ignore[arg-type]
    return _draw_uniform(state, size, dtype).requires_grad_(requires_grad)


def randn(
    *shape: int | Sequence[int],
    dtype: DTypeLike = np.float64,
    requires_grad: bool = False,
    generator: Generator | None = None,
) -> Tensor:
    """Return samples of the standard normal distribution. The arguments are those of `rand`."""
    size, dtype = ops.as_shape(shape), np.dtype(dtype)
    if (state := _get_state(generator, dtype)) is None:
        return Tensor(_generator.standard_normal(size), requires_grad, dtype)
    # Box and Muller's transform
    radius = ops.sqrt(-2 * ops.log1p(-_draw_uniform(state, size, dtype)))
    values = radius * ops.cos(2 * math.pi * _draw_uniform(state, size, dtype))
    return values.requires_grad_(requires_grad)
