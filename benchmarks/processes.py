"""Benchmarks of whole processes, from startup to the held-out accuracy of the digits example."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from timing import Benchmark

from minigrad import datasets

BENCHMARKS_DIRECTORY = Path(__file__).parent
EXAMPLE_COMMAND = [BENCHMARKS_DIRECTORY.parent / "examples" / "train_digits.py", "--picture", ""]
BASELINE_SCRIPTS = {"JAX": "in_jax.py", "PyTorch": "in_pytorch.py", "scikit-learn": "in_sklearn.py"}
TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()

# A child inherits its parent's ru_maxrss, so a small intermediate process launches it.
PEAK_MEMORY_SCRIPT = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def run_python(*arguments, **environment):
    # Cache the bytecode of a checkout, as pip does for the installed baselines.
    environment |= {"PYTHONDONTWRITEBYTECODE": ""}
    command, environment = [sys.executable, *arguments], os.environ | environment
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout


def prepare_commands():
    development, test = datasets.split(*datasets.digits(), test=0.2, seed=0, stratify=True)
    train, validation = datasets.split(*development, test=0.15, seed=0, stratify=True)
    np.savez(data := Path(TEMPORARY_DIRECTORY.name, "digits.npz"), *train, *validation, *test)
    return {"minigrad": EXAMPLE_COMMAND} | {
        name: [BENCHMARKS_DIRECTORY / "digits" / f, data] for name, f in BASELINE_SCRIPTS.items()
    }


def make_runs():
    return {name: partial(run_python, *command) for name, command in prepare_commands().items()}


def set_up_warm_cache():
    runs = make_runs()
    runs["minigrad"]()  # fills the kernel cache; the baselines have none
    return runs


def run_with_empty_cache(*arguments):
    return run_python(*arguments, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=TEMPORARY_DIRECTORY.name))


def set_up_empty_cache():
    run_minigrad = partial(run_with_empty_cache, *EXAMPLE_COMMAND)
    return {"minigrad": run_minigrad, "JAX": make_runs()["JAX"]}


def measure_peak_megabytes():
    """Return the peak memory of each process, on Linux."""
    return {
        name: int(run_python("-c", PEAK_MEMORY_SCRIPT, sys.executable, *command).split()[-1]) / 1024
        for name, command in prepare_commands().items()
    }


def make_benchmarks(rng):
    return [
        Benchmark(
            "whole process", "digits, warm kernel cache", set_up_warm_cache, needs_warm_up=False
        ),
        Benchmark(
            "whole process", "digits, empty kernel cache", set_up_empty_cache, needs_warm_up=False
        ),
    ]
