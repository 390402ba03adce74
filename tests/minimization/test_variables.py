"""Trees as `x0`."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg

X = np.random.default_rng(0).standard_normal((20, 2))
Y = X @ [2, -1] + 3


class Line(NamedTuple):
    w: np.ndarray
    b: float


def compute_misfit(w, b):
    return np.sum((X @ w + b - Y) ** 2)


@pytest.mark.parametrize("jac", [None, "3-point"])
@pytest.mark.parametrize(
    ("x0", "get_parts"),
    [
        ({"w": [0, 0], "b": 0}, lambda p: (p["w"], p["b"])),
        ((np.zeros(2), 0), tuple),
        ([[0, 0], 0], tuple),
        (Line(mg.zeros(2), 0), lambda p: (p.w, p.b)),
        (
            {"line": [np.zeros(2), {"b": 0}], "unset": None},
            lambda p: (p["line"][0], p["line"][1]["b"]),
        ),
    ],
)
def test_result_has_the_structure_of_x0(x0, get_parts, jac):
    result = mg.minimize(lambda p: compute_misfit(*get_parts(p)), x0, jac=jac)
    assert type(result.x) is type(result.jac) is type(x0)
    assert_allclose(np.append(*get_parts(result.x)), [2, -1, 3])


def test_callback_and_jac_use_the_structure_of_x0():
    def compute_gradient(p):
        residuals = X @ p["w"] + p["b"] - Y
        return {"b": 2 * residuals.sum(), "w": 2 * residuals @ X}

    iterates, x0 = [], {"w": [0, 0], "b": 0}
    mg.minimize(lambda p: compute_misfit(**p), x0, jac=compute_gradient, callback=iterates.append)
    assert_allclose(iterates[-1]["w"], [2, -1])


@pytest.mark.parametrize(
    ("x0", "bounds"),
    [
        ({"w": [0, 0], "b": 0}, {"b": None, "w": (0, None)}),
        ({"w": [0, 0], "b": 0}, {"w": [(None, None), (0, 1)], "b": (-9, 9)}),
        ({"w": [0, 0], "b": 0}, [(None, None), (0, 1), (None, None)]),
        (([0, 0], 0), [(0, None), None]),
        (([0, 0], 0), (0, None)),
    ],
)
def test_bounds_apply_to_the_leaves(x0, bounds):
    def get_parts(p):
        return p.values() if isinstance(p, dict) else p

    result = mg.minimize(lambda p: compute_misfit(*get_parts(p)), x0, bounds=bounds)
    slope, intercept = np.polyfit(X[:, 0], Y, 1)
    assert_allclose(np.append(*get_parts(result.x)), [slope, 0, intercept])


def test_bounds_with_other_keys_raise():
    with pytest.raises(ValueError, match=r"bounds must be a dict with the keys \['w', 'b'\]"):
        mg.minimize(lambda p: compute_misfit(**p), {"w": [0, 0], "b": 0}, bounds={"c": (0, 1)})


def test_result_prints_its_tree():
    assert "x: {'a': " in repr(mg.minimize(lambda p: p["a"] ** 2, {"a": 1}))
