"""Range checks for the hyperparameters that are common to the optimizers."""

import numpy as np

from ..autodiff.symbol import Symbol, apply_symbolically

_NONNEGATIVE_NAMES = ("lr", "eps", "weight_decay")
_UNIT_INTERVAL_NAMES = ("momentum", "next_momentum", "rho", "betas", "rho1", "rho2")


def check_hyperparameter(name: str, value: object) -> None:
    """Raise unless a number, every number of an array, or a schedule's first value is in range."""
    if value is None or (name not in _NONNEGATIVE_NAMES and name not in _UNIT_INTERVAL_NAMES):
        return
    if type(value) is Symbol:  # then the check is repeated before each compiled call
        return apply_symbolically(check_hyperparameter, name, value)
    if callable(value):
        value = value(0)
    if isinstance(value, (float, int, np.number)):
        low = high = float(value)
    elif isinstance(value, tuple | list | np.ndarray):
        low, high = np.min(value), np.max(value)
    else:
        raise TypeError(f"{name} must be a number or a schedule, not {value!r}")
    upper_bound = 1 if name in _UNIT_INTERVAL_NAMES else np.inf
    if not 0 <= low <= high < upper_bound:
        requirement = "lie in [0, 1)" if upper_bound == 1 else "be finite and not negative"
        raise ValueError(f"{name} must {requirement}, not {high if low >= 0 else low}")
