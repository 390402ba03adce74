"""The costs of automatic compilation and of optional features. The baseline is minigrad."""

from functools import partial

import numpy as np
from contenders import MinigradFit, make_step
from processes import BENCHMARKS_DIRECTORY, run_python, run_with_empty_cache
from timing import Benchmark, measure_seconds
from training import make_training_benchmark
from user_models import LSTMClassifier, compute_cross_entropy
from workloads import CLASS_COUNT, create_classification_data, create_mlp, create_workload

import minigrad as mg
from minigrad import optim
from minigrad.compiler.cache import executable_cache


@optim.rule("first_moment", "second_moment")
def update_adam(theta, g, s, r, t, lr):
    s, r = 0.9 * s + 0.1 * g, 0.999 * r + 0.001 * g * g
    return theta - lr * (s / (1 - 0.9**t)) / (np.sqrt(r / (1 - 0.999**t)) + 1e-8), s, r


class CustomAdam(optim.Optimizer):
    rule = update_adam


def measure_planning_seconds(length):
    """Return the time to trace and plan an LSTM's step: that of the first call under `jit`, less
    that of the second. The kernels are compiled already."""
    model = LSTMClassifier(2, 4, CLASS_COUNT)
    batch = list(map(mg.tensor, create_classification_data(2, length, 2)))
    step = mg.jit(make_step(model, compute_cross_entropy, optim.Adam(model.parameters())))
    executable_cache.clear()
    return measure_seconds(partial(step, *batch)) - measure_seconds(partial(step, *batch))


def set_up_planning():
    return {
        "minigrad": partial(measure_planning_seconds, 10_000),
        "10 time steps": partial(measure_planning_seconds, 10),
    }


def set_up_first_call(job, run_script):
    losses = []

    def measure_first_call(compile):
        output = run_script(BENCHMARKS_DIRECTORY / "first_call.py", job, compile)
        seconds, loss = map(float, output.split())
        losses.append(loss)
        np.testing.assert_allclose(loss, losses[0], rtol=1e-3)
        return seconds

    return {
        "minigrad": partial(measure_first_call, "auto"),
        "compile=False": partial(measure_first_call, "False"),
    }


def make_benchmarks(rng):
    factories = {"minigrad": MinigradFit, "compile=True": partial(MinigradFit, compile=True)}
    for name in "residual MLP", "transformer", "PINN", "LSTM":
        workload = create_workload(name, rng)
        yield make_training_benchmark("default against compile=True", workload, factories, 2)

    for job, title in {"fit": "50 steps of a residual MLP", "solve": "5 variables"}.items():
        for cache_state, run_script in {"warm": run_python, "empty": run_with_empty_cache}.items():
            yield Benchmark(
                "first call of a process",
                f"short {job}, {title}, {cache_state} kernel cache",
                partial(set_up_first_call, job, run_script),
                is_self_timed=True,
                needs_warm_up=cache_state == "warm",
            )
    yield Benchmark("planning", "LSTM, 10,000 time steps", set_up_planning, is_self_timed=True)

    workload = create_mlp((64, 64, 10), "ReLU", 32)
    cheap_quantities = ["loss", "lr", "grad_norm", "update_norm", "layer_norms"]
    for title, options in {
        "recording the cheap quantities at every step": {"record": cheap_quantities},
        "a user's rule for Adam": {"optimizer_class": CustomAdam},
    }.items():
        factories = {"minigrad": partial(MinigradFit, **options), "a plain fit": MinigradFit}
        yield make_training_benchmark("cost of a feature", workload, factories, 4, title)
