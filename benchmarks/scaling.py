"""The scaling of `fit` with problem size and with concurrent fits. The baseline is minigrad."""

import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from itertools import pairwise
from multiprocessing import get_context

import numpy as np
from timing import Benchmark

import minigrad as mg
from minigrad import nn, optim

BASE_CONFIG = {"rows": 3200, "inputs": 64, "depth": 2, "epochs": 5}
SCALED_ARGUMENTS = {"rows": "rows", "parameters": "inputs", "depth": "depth", "steps": "epochs"}


@cache
def make_data(rows, inputs):
    rng = np.random.default_rng(0)
    return rng.standard_normal((rows, inputs), np.float32), rng.integers(10, size=rows)


def run_fit(rows, inputs, depth, epochs, width=64, batch_size=32):
    """Fit a new model, including tracing and lowering."""
    pairs = pairwise([inputs, *[width] * depth])
    layers = [layer for pair in pairs for layer in (nn.Linear(*pair), nn.Tanh())]
    model = nn.Sequential(*layers, nn.Linear(width, 10))
    trainer = mg.Trainer(model, optim.Adam(model.parameters()), batch_size=batch_size)
    trainer.fit(*make_data(rows, inputs), epochs, progress=False)


def make_scaled_fit(dimension):
    config = {
        **BASE_CONFIG,
        SCALED_ARGUMENTS[dimension]: 10 * BASE_CONFIG[SCALED_ARGUMENTS[dimension]],
    }
    if dimension == "parameters":  # 8,970 become 89,610
        config["inputs"] = 1324
    return partial(run_fit, **config)


def set_up_scaling(dimension):
    return {
        "minigrad": make_scaled_fit(dimension),
        "ten small fits": lambda: [run_fit(**BASE_CONFIG) for _ in range(10)],
    }


def set_up_concurrent_fits(make_pool):
    """Each fit is large enough to use two threads."""
    pool, job = make_pool(2), partial(run_fit, 3200, 784, 1, 10, 128, 64)
    return {
        "minigrad": lambda: [future.result() for future in [pool.submit(job), pool.submit(job)]],
        "one after the other": lambda: [job(), job()],
    }


def measure_peak_kilobytes():
    """Return the peak memory of each fit, excluding its data."""
    peaks = {}
    for name, run in {
        "base": partial(run_fit, **BASE_CONFIG),
        **{w: make_scaled_fit(w) for w in SCALED_ARGUMENTS},
    }.items():
        run()
        tracemalloc.start()
        run()
        peaks[name] = tracemalloc.get_traced_memory()[1] / 1024
        tracemalloc.stop()
    return peaks


def make_benchmarks(rng):
    for dimension in SCALED_ARGUMENTS:
        yield Benchmark("scaling", f"ten times the {dimension}", partial(set_up_scaling, dimension))
    processes = partial(ProcessPoolExecutor, mp_context=get_context("spawn"))
    for name, pool in {"threads": ThreadPoolExecutor, "processes": processes}.items():
        yield Benchmark(
            "scaling",
            f"two 784-128-10 fits at once, in {name}",
            partial(set_up_concurrent_fits, pool),
        )
