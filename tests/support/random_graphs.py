"""Random computations that run in minigrad and in PyTorch alike.

A step sampler takes `(rng, shape)`, the shape of its first operand. It returns the shapes of any
further operands, the step in minigrad, and the step in PyTorch, as a function of `(torch, ...)`.
"""

import math
import operator

import numpy as np

import minigrad as mg

MAX_SIZE, MAX_NDIM = 3000, 4


def sample_choice(rng, *options):
    return options[rng.integers(len(options))]


def sample_size(rng):
    return sample_choice(rng, 1, 2, 3, 3, 5, 7, 9, 17, 37)


def sample_axis(rng, shape):
    return int(rng.integers(-len(shape), len(shape)))


def sample_broadcastable_shape(rng, shape):
    """Axes may be dropped, shrunk to one, stretched from one, or added in front."""
    other = tuple(sample_size(rng) if n == 1 else sample_choice(rng, n, n, 1) for n in shape)
    return sample_choice(rng, other, other, other[rng.integers(len(shape) + 1) :], (2, *other))


def identity(x):
    return x


def make_positive(x):
    return x * x + 0.5


def make_small(x):
    return x / (1 + x * x)


UNARY = {
    **dict.fromkeys(["sin", "cos", "tanh", "arctan", "arcsinh", "erf", "sigmoid"], identity),
    **dict.fromkeys(["relu", "leaky_relu", "elu", "gelu", "silu", "softplus"], identity),
    **dict.fromkeys(["abs", "negative", "square"], identity),
    **dict.fromkeys(["sqrt", "log", "log2", "log10", "log1p", "reciprocal"], make_positive),
    **dict.fromkeys(["exp", "exp2", "expm1", "tan", "sinh", "cosh"], make_small),
    **dict.fromkeys(["arcsin", "arccos", "arctanh"], make_small),
}


def get_torch_function(torch, name):
    return getattr(torch, name, None) or getattr(torch.nn.functional, name)


def sample_unary(rng, shape):
    name, domain = sample_choice(rng, *UNARY.items())
    return (
        [],
        lambda x: getattr(mg, name)(domain(x)),
        lambda t, x: get_torch_function(t, name)(domain(x)),
    )


def sample_binary(rng, shape):
    f = sample_choice(
        rng,
        lambda m, x, y: x + y,
        lambda m, x, y: y - x,
        lambda m, x, y: x * y,
        lambda m, x, y: x / make_positive(y),
        lambda m, x, y: make_positive(x) ** make_small(y),
        lambda m, x, y: 2 - make_small(x) ** 3 / 3 + 1.5 ** make_small(y),
        lambda m, x, y: m.maximum(x, y + 0.1),
        lambda m, x, y: m.minimum(x, y + 0.1),
        lambda m, x, y: m.logaddexp(x, y),
        lambda m, x, y: m.hypot(x, make_positive(y)),
        lambda m, x, y: m.arctan2(x, make_positive(y)),
        lambda m, x, y: m.where((x > 0.3) | (y < -0.7), x, y),
        lambda m, x, y: m.clip(x, -0.45, 0.85) + (x > 0.2) * y.detach(),
    )
    return [sample_broadcastable_shape(rng, shape)], lambda x, y: f(mg, x, y), f


def sample_reduction(rng, shape):
    name = sample_choice(rng, "sum", "mean", "max", "min", "var", "logsumexp")
    count = rng.integers(1, len(shape) + 1)
    axes, keep = (
        tuple(rng.permutation(len(shape))[:count].tolist()),
        sample_choice(rng, True, False),
    )
    torch_name = {"max": "amax", "min": "amin"}.get(name, name)
    options = {"correction": 0} if name == "var" else {}
    scale = math.prod(shape[a] for a in axes) if name == "sum" else 1
    return (
        [],
        lambda x: getattr(mg, name)(x, axes, keepdims=keep) / scale,
        lambda t, x: getattr(t, torch_name)(x, axes, keepdim=keep, **options) / scale,
    )


def sample_axis_operation(rng, shape):
    axis = sample_axis(rng, shape)
    f = sample_choice(
        rng,
        lambda m, x: m.softmax(x, axis),
        lambda m, x: m.log_softmax(x, axis),
        lambda m, x: m.cumsum(x, axis) / shape[axis],
        lambda m, x: m.prod(1 + make_small(x) / 2, axis),
        lambda m, x: m.roll(x, 2, axis),
        lambda m, x: m.flip(x, (axis,)),
    )
    return [], lambda x: f(mg, x), f


def sample_product(rng, shape):
    k, n = shape[-1], sample_size(rng)
    stack = tuple(sample_choice(rng, m, 1) for m in shape[:-2])
    rows = shape[-2] if len(shape) > 1 else k
    other, f = sample_choice(
        rng,
        ((k,), operator.matmul),
        ((k, n), operator.matmul),
        ((*stack, k, n), operator.matmul),
        ((*stack, n, k), lambda x, y: x @ y.mT),
        ((*stack, n, rows), lambda x, y: y @ x),
        ((rows,), lambda x, y: y @ x),
    )
    scale = math.sqrt(max(k, rows))
    return [other], lambda x, y: f(x, y) / scale, lambda t, x, y: f(x, y) / scale


def sample_einsum(rng, shape):
    sizes = dict(zip("abcd", shape)) | {"z": sample_size(rng)}
    letters = list(sizes)
    second = rng.permutation(letters)[: rng.integers(1, 4)].tolist()
    result = rng.permutation(sorted({*letters[:-1], *second}))[: rng.integers(4)]
    spec = f"{''.join(letters[:-1])},{''.join(second)}->{''.join(result)}"
    terms = math.prod(sizes[c] for c in {*letters[:-1], *second} - set(result))
    return (
        [tuple(sizes[c] for c in second)],
        lambda x, y: mg.einsum(spec, x, y) / terms,
        lambda t, x, y: t.einsum(spec, x, y) / terms,
    )


def sample_reshaping(rng, shape):
    order = rng.permutation(len(shape)).tolist()
    shuffled, axis = [shape[a] for a in order], sample_axis(rng, shape)
    new = sample_choice(rng, shuffled, [-1], [shuffled[0], -1], [-1, 1, shuffled[0]])
    broadcast_shape = (2, *[3 if n == 1 else n for n in shape])
    return [], *sample_choice(
        rng,
        (lambda x: x.transpose(order), lambda t, x: x.permute(order)),
        (lambda x: x.reshape(new), lambda t, x: x.reshape(new)),
        (lambda x: x.transpose(order).reshape(new), lambda t, x: x.permute(order).reshape(new)),
        (
            lambda x: mg.broadcast_to(x, broadcast_shape),
            lambda t, x: x.broadcast_to(broadcast_shape),
        ),
        (lambda x: mg.tile(x, (2, 1)), lambda t, x: x.tile((2, 1))),
        (lambda x: mg.repeat(x, 2, axis), lambda t, x: x.repeat_interleave(2, axis)),
    )


def create_gather_step(minigrad_step):
    """PyTorch has no negative steps, and differs on mixed indices, so NumPy computes the
    indices."""

    def torch_step(torch, x):
        indices = minigrad_step(np, np.arange(x.numel()).reshape(x.shape))
        return x.reshape(-1)[torch.tensor(np.array(indices))]

    return [], lambda x: minigrad_step(mg, x), torch_step


def sample_slicing(rng, shape):
    def sample_key(n):
        start, step = int(rng.integers(-n, n)), sample_choice(rng, 1, 2, 3, -1, -2)
        return sample_choice(
            rng, slice(None), slice(start, None, step), slice(start % n + 1), start
        )

    index = [sample_key(n) for n in shape]
    index.insert(rng.integers(len(index) + 1), sample_choice(rng, None, ...))
    return create_gather_step(lambda m, x: x[tuple(index)])


def sample_indexing(rng, shape):
    count, axis = sample_choice(rng, (1,), (4,), (2, 3)), sample_axis(rng, shape)
    index = tuple(sample_choice(rng, slice(None), rng.integers(-n, n, count)) for n in shape)
    mask = rng.permutation(shape[0]) % 2 == 0
    take_indices = rng.integers(shape[axis], size=count)
    along_axis_indices = rng.integers(
        shape[axis], size=[2 if a == axis % len(shape) else n for a, n in enumerate(shape)]
    )
    return create_gather_step(
        sample_choice(
            rng,
            lambda m, x: x[index],
            lambda m, x: x[index],
            lambda m, x: x[mask],
            lambda m, x: m.take(x, take_indices, axis),
            lambda m, x: m.take_along_axis(x, along_axis_indices, axis),
            lambda m, x: m.diagonal(m.atleast_2d(x), 0, -1, 0),
        )
    )


def sample_joining(rng, shape):
    axis, other = sample_axis(rng, shape), list(shape)
    name = sample_choice(rng, "stack", "concatenate", "concatenate")
    other[axis] = shape[axis] if name == "stack" else sample_size(rng)
    order = sample_choice(rng, (0, 1), (1, 0), (0, 1, 0))

    def f(m, *operands):
        return getattr(m, name)([operands[i] for i in order], axis)

    return [tuple(other)], lambda x, y: f(mg, x, y), f


def sample_padding(rng, shape):
    widths, value = rng.integers(3, size=(len(shape), 2)).tolist(), sample_choice(rng, 0.0, -0.6)
    if (
        mode := sample_choice(rng, "constant", "constant", "edge", "reflect", "wrap")
    ) != "constant":
        return create_gather_step(lambda m, x: m.pad(x, widths, mode))
    last_axis_first = [n for pair in widths[::-1] for n in pair]
    return (
        [],
        lambda x: mg.pad(x, widths, constant_values=value),
        lambda t, x: t.nn.functional.pad(x, last_axis_first, value=value),
    )


ELEMENTWISE_SAMPLERS = [sample_unary, sample_binary]
SAMPLERS = [
    *ELEMENTWISE_SAMPLERS * 3,
    sample_reduction,
    sample_axis_operation,
    sample_product,
    sample_product,
    sample_einsum,
    sample_reshaping,
]
SAMPLERS += [sample_reshaping, sample_slicing, sample_indexing, sample_joining, sample_padding]


class RandomGraph:
    """A scalar function of `leaves`. A value may be used several times, and each is used once."""

    def __init__(self, rng, dtype, steps):
        shape = tuple(sample_size(rng) for _ in range(rng.integers(1, 3))) + sample_choice(
            rng, (), (3,)
        )
        self.leaves, self.steps = [rng.normal(size=shape).astype(dtype)], []
        shapes, unused = {0: shape}, {0}  # leaves are numbered 0, -1, ..., and steps 1, 2, ...
        while len(self.steps) < steps:
            first = sample_choice(rng, *shapes, *[len(self.steps)] * len(shapes))
            sampler = sample_choice(rng, *SAMPLERS if shapes[first] else ELEMENTWISE_SAMPLERS)
            others, minigrad_step, torch_step = sampler(rng, shapes[first])
            if any(math.prod(other) > MAX_SIZE for other in others):
                continue
            shape = minigrad_step(*map(mg.zeros, [shapes[first], *others])).shape
            if math.prod(shape) > MAX_SIZE or len(shape) > MAX_NDIM:
                continue
            operands = [first]
            for other in others:
                new = -len(self.leaves)
                operands.append(sample_choice(rng, new, *[k for k in shapes if shapes[k] == other]))
                if operands[-1] == new:
                    self.leaves.append(rng.normal(size=other).astype(dtype))
                    shapes[new] = other
            self.steps.append((operands, minigrad_step, torch_step))
            shapes[len(self.steps)] = shape
            unused = unused - set(operands) | {len(self.steps)}
        # Unequal weights, or a sum would hide values at the wrong index.
        self.weights = {k: rng.normal(size=shapes[k]).astype(dtype) for k in sorted(unused)}

    def __call__(self, leaves, torch=None):
        values = {-k: leaf for k, leaf in enumerate(leaves)}
        for k, (operands, minigrad_step, torch_step) in enumerate(self.steps, 1):
            inputs = [values[i] for i in operands]
            values[k] = torch_step(torch, *inputs) if torch else minigrad_step(*inputs)
        m = torch or mg
        return sum(
            (m.sin(values[k]) * m.tensor(w)).sum() / math.sqrt(w.size)
            for k, w in self.weights.items()
        )
