"""examples/train_digits.py in JAX and Optax. The argument is a file with the split digits."""

import sys

import jax
import numpy as np
import optax

X, y, X_val, y_val, X_test, y_test = np.load(sys.argv[1]).values()
random = np.random.default_rng(0)
adam = optax.adam(optax.linear_schedule(1e-2, 1e-4, 3000))
shapes = [(64, (64, 128)), (64, 128), (128, (128, 10)), (128, 10)]
weights = [np.float32(random.uniform(-1, 1, shape) / n**0.5) for n, shape in shapes]


def logits(w, x, key=None):
    h = jax.nn.relu(x @ w[0] + w[1])
    if key is not None:
        h = h * jax.random.bernoulli(key, 0.8, h.shape) / 0.8
    return h @ w[2] + w[3]


@jax.jit
def loss(w, x, labels, key=None):
    return optax.softmax_cross_entropy_with_integer_labels(logits(w, x, key), labels).mean()


@jax.jit
def epoch(state, xs, ys):
    def step(state, batch):
        w, moments, key = state
        key, subkey = jax.random.split(key)
        value, gradient = jax.value_and_grad(loss)(w, *batch, subkey)
        change, moments = adam.update(gradient, moments)
        return (optax.apply_updates(w, change), moments, key), value

    return jax.lax.scan(step, state, (xs, ys))


state, best, curve = (weights, jax.jit(adam.init)(weights), jax.random.key(0)), weights, []
while len(curve) < 100 and (not curve or len(curve) - np.argmin(curve) <= 15):
    rows = random.permutation(len(y))[: len(y) // 32 * 32].reshape(-1, 32)
    state, _ = epoch(state, X[rows], y[rows])
    curve.append(float(loss(state[0], X_val, y_val)))
    best = state[0] if curve[-1] == min(curve) else best
print(
    f"held-out accuracy: {np.mean(np.asarray(jax.jit(logits)(best, X_test)).argmax(1) == y_test)}"
)
