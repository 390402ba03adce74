"""Categorical columns of data frames, which `Trainer` encodes for an `Embedding`."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import minigrad as mg
from minigrad import nn, optim

CITIES = np.array(["Lima", "Oslo", "Pune"])
_rng = np.random.default_rng(0)
CODES, SIZES = _rng.permutation(np.arange(24) % 3), _rng.normal(size=24)
Y = 2.0 * CODES + SIZES
FRAME = pd.DataFrame({"size": SIZES, "city": CITIES[CODES]})


class TabularModel(nn.Module):
    def __init__(self, category_count=3):
        self.embedding, self.head = nn.Embedding(category_count, 2), nn.Linear(3, 1)

    def forward(self, x):
        return self.head(mg.cat([x[:, :1], self.embedding(x[:, 1].long())], dim=1))


def create_trainer(create_model=TabularModel, **options):
    mg.manual_seed(0)
    model = create_model()
    sgd = optim.SGD(model.parameters(), lr=0.05)
    return mg.Trainer(model, sgd, nn.mse_loss, 8, seed=0, compile=False, **options)


def fit_trainer(X, create_model=TabularModel, epochs=2, **options):
    trainer = create_trainer(create_model)
    trainer.fit(X, Y, epochs, **options)
    return trainer


def predict_from_codes(codes, create_model=TabularModel):
    X = np.column_stack([SIZES, codes])
    return fit_trainer(X, create_model).predict(X)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.astype({"city": object}),
        FRAME.astype({"city": "category"}),
        FRAME.assign(city=pd.Categorical(np.array([10115, 75001, 94110])[CODES])),
        FRAME.assign(city=pd.cut(CODES, [-1, 0, 1, 2])),
        pl.DataFrame({"size": SIZES, "city": CITIES[CODES]}),
        pl.DataFrame({"size": SIZES, "city": pl.Series(CITIES[CODES], dtype=pl.Categorical)}),
        pl.DataFrame({"size": SIZES, "city": pl.Series(CITIES[CODES], dtype=pl.Enum(CITIES))}),
    ],
)
def test_categorical_column_trains_like_its_codes(frame):
    assert_array_equal(fit_trainer(frame).predict(frame), predict_from_codes(CODES))


def test_declared_categories_keep_their_order_and_unused_values():
    frame = FRAME.astype({"city": pd.CategoricalDtype(["Pune", "Bern", "Oslo", "Lima"])})
    expected = predict_from_codes(frame.city.cat.codes, lambda: TabularModel(4))
    assert_array_equal(fit_trainer(frame, lambda: TabularModel(4)).predict(frame), expected)


def test_integer_categories_that_are_valid_indices_are_not_renumbered():
    frame = FRAME.assign(city=pd.Categorical(2 * CODES))
    expected = predict_from_codes(2 * CODES, lambda: TabularModel(5))
    assert_array_equal(fit_trainer(frame, lambda: TabularModel(5)).predict(frame), expected)


def test_numeric_categories_that_feed_no_embedding_keep_their_values():
    assert_array_equal(
        fit_trainer(FRAME.astype({"size": "category"})).predict(FRAME), predict_from_codes(CODES)
    )


def test_later_frames_use_the_categories_of_the_first_fit():
    trainer, rows = fit_trainer(FRAME), CODES == 2
    subset = FRAME.loc[rows, ["city", "size"]].astype({"city": "category"})  # its own code is 0
    np.testing.assert_allclose(trainer.predict(subset), predict_from_codes(CODES)[rows], rtol=1e-6)


@pytest.mark.parametrize(
    "series", [FRAME.city, pd.Categorical(FRAME.city), pl.Series(CITIES[CODES])]
)
def test_series_feeds_a_builtin_model(series):
    def create_model():
        return nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 1))

    predictions = fit_trainer(series, create_model).predict(pd.Series(CITIES))
    assert_array_equal(predictions, fit_trainer(CODES, create_model).predict(np.arange(3)))


def test_pickled_trainer_remembers_the_categories():
    trainer = pickle.loads(pickle.dumps(fit_trainer(FRAME)))
    assert_array_equal(trainer.predict(FRAME), predict_from_codes(CODES))


def test_checkpoint_remembers_the_categories(tmp_path):
    frame, path = FRAME.astype({"city": pd.CategoricalDtype(CITIES[::-1])}), tmp_path / "run"
    fit_trainer(frame, epochs=1, checkpoint=path)
    resumed = fit_trainer(FRAME, checkpoint=path, resume=True)  # sorting would give another order
    assert_array_equal(resumed.predict(FRAME), predict_from_codes(2 - CODES))


@pytest.mark.parametrize("value", ["Kyiv", None, np.nan])
def test_unknown_or_missing_category_raises_with_its_row(value):
    frame = FRAME.copy()
    frame.loc[5, "city"] = value
    with pytest.raises(ValueError, match=r"row 5, column 'city'.*\['Lima', 'Oslo', 'Pune'\]"):
        fit_trainer(FRAME).predict(frame)


def test_text_that_feeds_no_embedding_raises():
    with pytest.raises(ValueError, match=r"column 'size', holds the text '\$"):
        fit_trainer(FRAME.assign(size=[f"${x:.2f}" for x in SIZES]))


def test_text_among_numbers_raises_with_its_row():
    with pytest.raises(ValueError, match="row 23, column 'size', holds the text 'n/a'"):
        fit_trainer(FRAME.assign(size=[*SIZES[1:], "n/a"]))


def test_too_many_categories_raise():
    with pytest.raises(ValueError, match="'city' has 3 categories, but an Embedding of 2 rows"):
        fit_trainer(FRAME, lambda: TabularModel(2))


def test_array_in_place_of_a_categorical_frame_raises():
    with pytest.raises(TypeError, match=r"\['city'\] are categorical"):
        fit_trainer(FRAME).predict(np.zeros((2, 2)))


def test_unfitted_trainer_does_not_guess_the_categories():
    with pytest.raises(ValueError, match=r"Trainer\(categories=\)"):
        create_trainer().predict(FRAME)


def test_categories_argument_restores_a_trainer_from_weights():
    fitted = fit_trainer(FRAME)
    assert fitted.categories == {"city": CITIES.tolist()}
    trainer = create_trainer(categories=fitted.categories)
    trainer.model.load_state_dict(fitted.model.state_dict())
    assert_array_equal(trainer.predict(FRAME).ravel(), fitted.predict(FRAME))


@pytest.mark.parametrize("values", [["a", "a"], [], "abc", {"a", "b"}])
def test_invalid_categories_raise(values):
    with pytest.raises(ValueError, match=r"categories\['city'\]"):
        create_trainer(categories={"city": values})
