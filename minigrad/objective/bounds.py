"""Bound constraints, lower ≤ x ≤ upper, on the variables as one float64 vector."""

from typing import NamedTuple

import numpy as np


class Bounds(NamedTuple):
    """Two vectors with an entry for each variable, which is infinite where there is no bound."""

    lower: np.ndarray
    upper: np.ndarray

    def project(self, x: np.ndarray) -> np.ndarray:
        """Return the feasible point that is nearest to `x`."""
        return np.minimum(np.maximum(x, self.lower), self.upper)

    def find_blocked(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        """Return the mask of the variables that are on a bound which the direction `p` crosses."""
        return ((x <= self.lower) & (p < 0)) | ((x >= self.upper) & (p > 0))

    def find_active(self, x: np.ndarray, g: np.ndarray) -> np.ndarray:
        """Return the mask of the variables that a bound holds against the gradient `g`."""
        return self.find_blocked(x, -g) | (self.lower == self.upper)

    def project_gradient(self, x: np.ndarray, g: np.ndarray) -> np.ndarray:
        """Return `g` with 0 for the active variables. It vanishes at a minimum within the box."""
        return g * ~self.find_active(x, g)
