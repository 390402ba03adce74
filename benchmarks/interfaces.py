"""Benchmarks of `compare`, `step()`, `predict` and `MLPClassifier`."""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import jax_models
import numpy as np
import optax
import sklearn.neural_network
import torch
from contenders import TORCH_THREAD_COUNTS, configure_torch, create_torch_model
from sklearn.exceptions import ConvergenceWarning
from timing import Benchmark
from workloads import LR, create_mlp

import minigrad as mg
import minigrad.sklearn

RATES, SEED_COUNT, EPOCH_COUNT = np.geomspace(1e-4, 3e-2, 12), 3, 10  # of the sweep

# The name in both libraries, the hyperparameters, and PyTorch's further options
OPTIMIZERS = {
    "momentum": ("SGD", {"momentum": 0.9}, {"fused": True}),
    # The libraries add `eps` on different sides of the square root, so it is negligible here.
    "RMSProp": ("RMSprop", {"eps": 1e-20}, {"foreach": True, "alpha": 0.9}),
    "Adam": ("Adam", {}, {"fused": True}),
}


def set_up_sweep():
    """`compare`, against `vmap` of the whole run over the rates and the seeds."""
    workload, rng = create_mlp((64, 32, 10), "ReLU", 32, 56), np.random.default_rng(0)
    row_count = workload.step_count * workload.batch_size
    X, y = (x[:row_count] for x in mg.datasets.digits())
    model, data = workload.create_model(), (jnp.array(X), jnp.array(y))
    compare = partial(mg.compare, methods={"adam": {"lr": RATES}}, data=(X, y), batch_size=32)

    def train(lr, params, row_indices, data):
        run_step = jax_models.make_step(workload, adam := optax.adam(lr))
        return jax.lax.scan(
            lambda carry, rows: run_step(carry, [x[rows] for x in data]),
            (params, {}, adam.init(params)),
            row_indices.reshape(-1, workload.batch_size),
        )

    train_all = jax.jit(jax.vmap(jax.vmap(train, (0, None, None, None)), (None, 0, 0, None)))
    models = [model, *[workload.create_model() for _ in range(SEED_COUNT - 1)]]
    params = jax.tree.map(
        lambda *x: jnp.stack(x), *[jax_models.convert_model(m)[0] for m in models]
    )
    row_indices = np.tile(np.arange(row_count, dtype=np.int32), (SEED_COUNT, EPOCH_COUNT, 1))

    _, losses = train_all(RATES, params, row_indices, data)
    actual = [run.result.loss[0] for run in compare(model, epochs=1, shuffle=False).runs]
    np.testing.assert_allclose(actual, losses[0, :, : workload.step_count].mean(1), rtol=1e-2)
    return {
        "minigrad": partial(compare, workload.create_model, seeds=SEED_COUNT, epochs=EPOCH_COUNT),
        "JAX, vmap": lambda: jax.block_until_ready(
            train_all(RATES, params, rng.permuted(row_indices, axis=2), data)
        ),
    }


def repeat_call(function, call_count):
    for _ in range(call_count):
        function()


def make_torch_runs(function, call_count):
    return {
        name: partial(configure_torch(thread_count)(repeat_call), function, call_count)
        for name, thread_count in TORCH_THREAD_COUNTS.items()
    }


def set_up_step(method, size, call_count):
    name, hyperparameters, torch_options = OPTIMIZERS[method]
    values, gradient = np.random.default_rng(0).standard_normal((2, size), np.float32)

    def create_optimizer(library, **options):
        p = library.tensor(values, requires_grad=True)
        p.grad = library.tensor(gradient)
        optimizer = getattr(library.optim, name)([p], lr=LR, **hyperparameters, **options)
        repeat_call(optimizer.step, 2)
        return optimizer, p.detach().numpy() - values

    optimizer, change = create_optimizer(mg)
    torch_optimizer, expected_change = create_optimizer(torch, **torch_options)
    np.testing.assert_allclose(change, expected_change, rtol=1e-3, atol=2e-6)
    return {
        "minigrad": partial(repeat_call, optimizer.step, call_count),
        **make_torch_runs(torch_optimizer.step, call_count),
    }


def set_up_predict(widths, row_count, call_count):
    """From a NumPy array to a NumPy array."""
    workload = create_mlp(widths, "ReLU", row_count, 1)
    X, model = workload.data[0], workload.create_model()
    trainer = mg.Trainer(model, mg.optim.Adam(model.parameters()))
    params, _ = jax_models.convert_model(model)
    apply = jax.jit(partial(jax_models.apply_mlp, workload.arguments))
    torch_model = create_torch_model(workload, model).eval().requires_grad_(False)

    def predict_with_jax():
        return np.asarray(apply(params, X))

    def predict_with_torch():
        return torch_model(torch.from_numpy(X)).numpy()

    for predict in predict_with_jax, predict_with_torch:
        np.testing.assert_allclose(trainer.predict(X), predict(), atol=1e-4)
    torch_runs = make_torch_runs(predict_with_torch, call_count)
    return {
        "minigrad": partial(repeat_call, partial(trainer.predict, X), call_count),
        "JAX": partial(repeat_call, predict_with_jax, call_count),
        **{name: torch.inference_mode()(run) for name, run in torch_runs.items()},
    }


def set_up_estimator(**hyperparameters):
    """The libraries draw different weights, so their epoch counts agree only roughly."""
    X, y = mg.datasets.digits()

    def fit(module):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return module.MLPClassifier(random_state=0, **hyperparameters).fit(X, y)

    actual, expected = fit(minigrad.sklearn), fit(sklearn.neural_network)
    np.testing.assert_allclose(actual.n_iter_, expected.n_iter_, rtol=0.15)
    np.testing.assert_allclose(actual.score(X, y), expected.score(X, y), atol=0.01)
    return {
        "minigrad": partial(fit, minigrad.sklearn),
        "scikit-learn": partial(fit, sklearn.neural_network),
    }


def make_benchmarks(rng):
    title = f"{len(RATES)} rates × {SEED_COUNT} seeds, 64-32-10, {EPOCH_COUNT} epochs of digits"
    yield Benchmark("compare", title, set_up_sweep)
    for method, size in [("Adam", 10**3), *[(x, 10**5) for x in OPTIMIZERS], ("Adam", 10**7)]:
        call_count = 50 if size < 10**6 else 1
        set_up = partial(set_up_step, method, size, call_count)
        yield Benchmark("step()", f"{method}, {size:,} values", set_up, step_count=call_count)
    for group, row_count, call_count, shapes in [
        ("predict, one row", 1, 100, [(64, 64, 10), (784, 128, 10)]),
        ("predict, 50,000 rows", 50_000, 1, [(13, 37, 37, 3), (784, 128, 10), (300, 400, 200, 10)]),
    ]:
        for widths in shapes:
            set_up = partial(set_up_predict, widths, row_count, call_count)
            title = f"{'-'.join(map(str, widths))} ReLU"
            yield Benchmark(group, title, set_up, step_count=call_count)
    for title, set_up in {
        "default settings": set_up_estimator,
        "batch_size=32, max_iter=30": partial(set_up_estimator, batch_size=32, max_iter=30),
    }.items():
        yield Benchmark("MLPClassifier on digits", title, set_up, needs_warm_up=False)
