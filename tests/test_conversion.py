"""Every route by which data enters accepts and refuses the same values."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import minigrad as mg
from minigrad import nn, optim

TABLE = np.array([[1.0, 2.0], [3.0, 5.0], [4.0, 9.0]])
TARGET = np.array([1.0, 0.0, 2.0])


def create_trainer():
    mg.manual_seed(0)
    model = nn.Linear(2, 1)
    return mg.Trainer(model, optim.SGD(model.parameters(), 0.01), nn.mse_loss, seed=0)


ROUTES = {
    "tensor": lambda data: mg.tensor(data).numpy(),
    "operand": lambda data: (mg.ones((3, 2)) * data).numpy(),
    "loss": lambda data: nn.mse_loss(np.zeros((3, 2)), data).item(),
    "Standardize": lambda data: nn.Standardize(data).state_dict(),
    "Standardize.forward": lambda data: nn.Standardize(TABLE)(data).numpy(),
    "fit": lambda data: create_trainer().fit(data, TARGET, epochs=1).loss,
    "predict": lambda data: create_trainer().predict(data),
    "x0": lambda data: mg.minimize(lambda x: (x**2).sum(), data, max_iter=1).x,
}
every_route = pytest.mark.parametrize("route", ROUTES.values(), ids=list(ROUTES))
MASKED = np.ma.masked_equal(TABLE, 5)


@every_route
@pytest.mark.parametrize(
    "data",
    [MASKED, MASKED.astype(int), list(MASKED), [[1, 2], [3, np.ma.masked], [4, 9]]],
    ids=["float", "int", "rows", "constant"],
)
def test_masked_entry_raises_with_its_index(route, data):
    is_tree = route is ROUTES["x0"] and type(data) is list and isinstance(data[0], np.ndarray)
    index = "leaf 1 of x0, row 1" if is_tree else "row 1, column 1"
    with pytest.raises(ValueError, match=f"{index}, is masked"):
        route(data)


@pytest.mark.parametrize("name", ["y", "sample_weight"])
def test_masked_target_or_weight_raises(name):
    arguments = {"y": TARGET, name: np.ma.masked_equal(TARGET, 2)}
    with pytest.raises(ValueError, match=f"{name}, row 2, is masked"):
        create_trainer().fit(TABLE, **arguments)


def test_minimize_does_not_fit_masked_values():
    data = np.ma.masked_equal([1.0, -9999, 3], -9999)
    with pytest.raises(ValueError, match="masked"):
        mg.minimize(lambda mean: ((mean - data) ** 2).sum(), 0.0)


@every_route
@pytest.mark.parametrize(
    "data",
    [
        np.ma.masked_invalid(TABLE),
        [[Decimal(x) for x in row] for row in TABLE],
        pd.DataFrame({"a": TABLE[:, 0], "b": map(Decimal, TABLE[:, 1])}),
    ],
    ids=["empty mask", "Decimal lists", "Decimal column"],
)
def test_numeric_forms_equal_a_clean_array(route, data):
    np.testing.assert_equal(route(data), route(TABLE))


@every_route
def test_polars_decimal_column_equals_a_clean_array(route):
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"a": TABLE[:, 0], "b": list(map(Decimal, TABLE[:, 1]))})
    np.testing.assert_equal(route(frame), route(TABLE))


@every_route
@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize(
    "value",
    [
        datetime.date(2024, 1, 1),
        datetime.datetime(2024, 1, 1, 9),
        datetime.timedelta(3),
        datetime.time(9),
    ],
    ids=["date", "datetime", "duration", "time"],
)
def test_temporal_column_raises_with_its_name(route, library, value):
    module = pytest.importorskip(library)
    create_frame = module.table if library == "pyarrow" else module.DataFrame
    with pytest.raises(ValueError, match=r"column 'when'.*dates and durations"):
        route(create_frame({"a": [1, 2, 3], "when": [value] * 3}))


def test_timedelta_object_is_not_an_integer():
    with pytest.raises(TypeError, match="row 1"):
        mg.tensor(np.array([1.0, np.timedelta64(3, "D")], object))
