"""Per-sample gradients and MAML under `jit` and `vmap`, in minigrad and in JAX.

Both libraries run the same function on the same float32 values, and their results are compared.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from timing import Benchmark

import minigrad as mg
from minigrad.autodiff.tree import map_tree

rng = np.random.default_rng(0)


def draw(*shape):
    return rng.standard_normal(shape, np.float32)


def create_layers(*sizes):
    return [(draw(m, n) / m**0.5, draw(n) / 10) for m, n in itertools.pairwise(sizes)]


class Minigrad:
    jit, vmap, grad, np = *map(staticmethod, (mg.jit, mg.vmap, mg.grad)), np
    relu, convert = staticmethod(mg.relu), staticmethod(mg.tensor)
    cross_entropy = staticmethod(mg.nn.cross_entropy)
    conv2d = staticmethod(mg.nn.functional.conv2d)
    wait = staticmethod(lambda tree: tree)


class Jax:
    jit, vmap, grad, np = *map(staticmethod, (jax.jit, jax.vmap, jax.grad)), jnp
    relu, convert = staticmethod(jax.nn.relu), staticmethod(jnp.asarray)
    cross_entropy = staticmethod(lambda logits, label: -jax.nn.log_softmax(logits)[label])
    conv2d = staticmethod(lambda x, w: jax.lax.conv(x, w, (1, 1), "VALID"))
    wait = staticmethod(jax.block_until_ready)


def predict(library, layers, x):
    for w, b in layers[:-1]:
        x = library.relu(x @ w + b)
    return x @ layers[-1][0] + layers[-1][1]


def create_per_sample_gradients(library):
    def compute_loss(layers, x, y):
        return library.cross_entropy(predict(library, layers, x), y)

    return library.vmap(library.grad(compute_loss), (None, 0, 0))


def create_clipped_gradient(library):
    def compute_loss(layers, x, y):
        return library.cross_entropy(predict(library, layers, x), y)

    def clip_gradient(layers, x, y):
        gradient = library.grad(compute_loss)(layers, x, y)
        norm = library.np.sqrt(sum((g**2).sum() for layer in gradient for g in layer))
        return map_tree(lambda g: g / library.np.maximum(norm, 1), gradient)

    mapped = library.vmap(clip_gradient, (None, 0, 0))
    return lambda *args: map_tree(lambda g: g.mean(0), mapped(*args))


def create_convolutional_gradients(library):
    def compute_loss(weights, x, y):
        for filters in weights[:2]:
            x = library.relu(library.conv2d(x[None], filters)[0])
        return library.cross_entropy(x.reshape(-1) @ weights[2], y)

    return library.vmap(library.grad(compute_loss), (None, 0, 0))


def create_maml_gradient(library):
    def compute_loss(layers, x, y):
        return ((predict(library, layers, x) - y) ** 2).mean()

    def compute_adapted_loss(layers, x, y, query_x, query_y):
        gradient = library.grad(compute_loss)(layers, x, y)
        return compute_loss(map_tree(lambda p, g: p - 0.01 * g, layers, gradient), query_x, query_y)

    mapped = library.vmap(compute_adapted_loss, (None, 0, 0, 0, 0))
    return library.grad(lambda *args: mapped(*args).mean())


def create_rows(count, *shape):
    return draw(count, *shape), rng.integers(10, size=count)


WORKLOADS = {
    "per-sample gradients, 64-64-10, batch 32": (
        create_per_sample_gradients, create_layers(64, 64, 10), *create_rows(32, 64)
    ),
    "per-sample gradients, 784-128-10, batch 64": (
        create_per_sample_gradients, create_layers(784, 128, 10), *create_rows(64, 784)
    ),
    "clipped per-sample gradients, 64-64-10, batch 128": (
        create_clipped_gradient, create_layers(64, 64, 10), *create_rows(128, 64)
    ),
    "per-sample gradients, two convolutions, batch 32": (
        create_convolutional_gradients,
        [draw(8, 1, 3, 3), draw(16, 8, 3, 3) / 8, draw(16 * 12 * 12, 10) / 50],
        *create_rows(32, 1, 16, 16),
    ),
    "MAML, 1-40-40-1, 25 tasks of 10 points": (
        create_maml_gradient, create_layers(1, 40, 40, 1), *draw(4, 25, 10, 1)
    ),
}  # fmt: skip


def run_function(library, function, args):
    return library.wait(function(*args))


def set_up(create_function, *args):
    runs = {
        name: functools.partial(
            run_function, x, x.jit(create_function(x)), map_tree(x.convert, args)
        )
        for name, x in {"minigrad": Minigrad, "JAX": Jax}.items()
    }
    assert_close = functools.partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-4)
    map_tree(assert_close, runs["minigrad"](), runs["JAX"]())
    return runs


def make_benchmarks(rng):
    for title, arguments in WORKLOADS.items():
        yield Benchmark("jit and vmap", title, functools.partial(set_up, *arguments))
