"""Parsing of bounds."""

import numpy as np
import pytest
import scipy.optimize
from numpy import inf
from numpy.testing import assert_array_equal

import minigrad as mg
from minigrad.optim.bounds import parse_bounds


@pytest.mark.parametrize(
    ("bounds", "shape", "lower", "upper"),
    [
        ([(0, None), (None, 2)], (2,), [0, -inf], [inf, 2]),
        (np.array([[0, inf], [-1, 2]]), (2,), [0, -1], [inf, 2]),
        (mg.tensor([[0, 1], [2, 2]]), (2,), [0, 2], [1, 2]),
        ((0, None), (2,), [0, 0], [inf, inf]),
        ([(0, 1)], (), [0], [1]),
        ([(0, 1), (2, 3)], (2, 2), [0, 2, 0, 2], [1, 3, 1, 3]),
        ([(0, 1), (2, 3)] * 2, (2, 2), [0, 2, 0, 2], [1, 3, 1, 3]),
        (scipy.optimize.Bounds(0, [1, 2]), (2,), [0, 0], [1, 2]),
        (scipy.optimize.Bounds(ub=1), (2,), [-inf, -inf], [1, 1]),
    ],
)
def test_bounds_are_parsed_to_flat_vectors(bounds, shape, lower, upper):
    assert_array_equal(parse_bounds(bounds, shape), [lower, upper])


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ([(0, 1), (3, 2), (0, 1)], "variable 1 .* lower bound 3.0 and its upper bound 2.0"),
        ((np.nan, 1), "lower bound nan"),
        ((inf, None), "lower bound inf"),
        ([(0, 1)] * 2, r"shape \(2,\), but x0 has 3 values"),
        (([0, 0, 0], [1, 1, 1]), r"\(low, high\) pair for each variable"),
        (("0", 1), "lower bounds.*text"),
    ],
)
def test_invalid_bounds_raise(bounds, message):
    with pytest.raises(ValueError, match=message):
        parse_bounds(bounds, (3,))
