"""Loads the gallery's scripts, and computes each one's results once."""

import functools
import importlib.util
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
LECTURES = ROOT / "examples" / "lectures"
SEEDS = [0, 1, 2]
for_each_seed = pytest.mark.parametrize("seed", SEEDS)


@functools.cache
def load_script(name):
    spec = importlib.util.spec_from_file_location(name, LECTURES / f"{name}.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@functools.cache
def get_results(name, *arguments):
    return load_script(name).compute_results(*arguments)


NAMES = load_script("build").NAMES


def fit_log_slope(x, y):
    return np.polyfit(np.log(x), np.log(y), 1)[0]


def fit_asymptotic_slope(values, start):
    """Return p such that values ∝ kᵖ from step `start`, with equal weight on each decade."""
    edges = np.geomspace(start, len(values), 9).astype(int)
    means = [values[a:b].mean() for a, b in pairwise(edges)]
    return fit_log_slope(np.sqrt(edges[1:] * edges[:-1]), means)


def get_final_losses(comparison):
    return {
        label: np.array([run.get_metrics()["loss"] for run in runs])
        for label, runs in comparison.groups().items()
    }


def get_losses_by_method(comparison):
    return {
        label.partition(" lr=")[0]: losses for label, losses in get_final_losses(comparison).items()
    }
