"""Method-name lookup."""

import pytest

from minigrad import optim
from minigrad.optim.registry import resolve_method


def test_name_resolves_to_class_and_hyperparameters():
    assert resolve_method("Nesterov") == (optim.SGD, {"momentum": 0.9, "nesterov": True})


def test_class_resolves_to_itself():
    assert resolve_method(optim.Adam) == (optim.Adam, {})


def test_hyperparameters_are_copied():
    resolve_method("momentum")[1].clear()
    assert resolve_method("momentum")[1] == {"momentum": 0.9}


@pytest.mark.parametrize(("method", "error"), [("bfgs", ValueError), (3, TypeError)])
def test_invalid_method_error_names_the_argument(method, error):
    with pytest.raises(error, match=f"solver.*{method}"):
        resolve_method(method, "solver")
