"""The estimators reject the data that `Trainer` rejects, and accept equivalent clean data."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from minigrad.sklearn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(12, 2))
Y = np.arange(12) % 2
DATES = np.datetime64("2020-01-01") + np.arange(12).astype("timedelta64[D]")
IS_ROW_3 = np.arange(12) == 3


@pytest.fixture(params=[MLPClassifier, MLPRegressor])
def mlp(request):
    return request.param(hidden_layer_sizes=3, max_iter=2, random_state=0)


@pytest.mark.parametrize("name", ["X", "y", "sample_weight", "X_val", "y_val", "sample_weight_val"])
def test_fit_rejects_masked_entry(mlp, name):
    arguments = {"X": X, "y": Y, "sample_weight": Y + 1.0}
    arguments |= {f"{key}_val": value for key, value in arguments.items()}
    arguments[name] = np.ma.array(arguments[name])
    arguments[name][3] = np.ma.masked
    with pytest.raises(ValueError, match=f"{name}, row 3,.* is masked"):
        mlp.fit(**arguments)
    assert not hasattr(mlp, "coefs_")


def test_predict_and_score_reject_masked_entry(mlp):
    mlp.fit(X, Y)
    with pytest.raises(ValueError, match="is masked"):
        mlp.predict(np.ma.masked_greater(X, 0))
    with pytest.raises(ValueError, match="is masked"):
        mlp.score(X, np.ma.array(Y, mask=IS_ROW_3))


@pytest.mark.parametrize("frame_class", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    "values", [DATES, DATES.astype("M8[us]"), (DATES - DATES[0]).astype("m8[us]")]
)
@pytest.mark.parametrize("other_columns", [{}, {"size": X[:, 0]}])
def test_fit_rejects_date_column(mlp, frame_class, values, other_columns):
    with pytest.raises(ValueError, match="column 'when'"):
        mlp.fit(frame_class({**other_columns, "when": values}), Y)


@pytest.mark.parametrize("convert", [np.asarray, pd.Series, pl.Series])
def test_regressor_rejects_date_target(convert):
    with pytest.raises(ValueError, match=r"y, row 0, .* dates"):
        MLPRegressor().fit(X, convert(DATES))


def test_misaligned_indexes_raise_and_leave_weights_unchanged(mlp):
    frame, y = pd.DataFrame(X), pd.Series(Y)
    expected = mlp.fit(frame, y).predict(frame)
    for method in mlp.fit, mlp.partial_fit, mlp.score:
        for arguments in (y[::-1], None), (y, y[::-1] + 1):
            with pytest.raises(ValueError, match="different orders"):
                method(frame, *arguments)
    np.testing.assert_array_equal(mlp.predict(frame), expected)


@pytest.mark.parametrize(
    "features",
    [
        np.ma.array(X, mask=False),
        pd.DataFrame(X, index=range(100, 112)),
        pl.DataFrame(X),
        [[Decimal(value) for value in row] for row in X],
    ],
)
def test_equivalent_containers_give_same_weights(mlp, features):
    expected = mlp.fit(X, Y).coefs_[0]
    np.testing.assert_array_equal(mlp.fit(features, pd.Series(Y)).coefs_[0], expected)


def test_classifier_accepts_string_dtype_labels():
    labels = np.array(["no", "yes"], np.dtypes.StringDType())[Y]
    mlp = MLPClassifier(solver="lbfgs", random_state=0).fit(X, labels)
    assert mlp.predict(X).tolist() == labels.tolist()
    assert mlp.score(X, labels) == 1
    mlp = MLPClassifier().partial_fit(X, labels, classes=np.unique(labels))
    assert mlp.classes_.tolist() == ["no", "yes"]


@pytest.mark.parametrize("convert", [list, np.array, pd.Series, pl.Series])
def test_regressor_names_text_target(convert):
    with pytest.raises(ValueError, match=r"y, row 0, holds the text '\$0'"):
        MLPRegressor().fit(X, convert([f"${y}" for y in Y]))


def test_fit_names_text_column(mlp):
    with pytest.raises(ValueError, match="X, row 0, column 'city', holds the text 'Oslo'"):
        mlp.fit(pd.DataFrame({"size": X[:, 0], "city": "Oslo"}), Y)


def test_regressor_names_missing_target():
    with pytest.raises(ValueError, match="y, row 0, holds nan"):
        MLPRegressor(solver="lbfgs").fit(X, [None, *Y[1:]])
