"""Objects that minigrad 0.1.0 pickled load, and continue as they did there."""

from pathlib import Path

import joblib
import pytest
from numpy.testing import assert_allclose

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def load_fixture(name):
    return joblib.load(Path(__file__).parent / "fixtures" / "pickles-0.1.0" / f"{name}.joblib")


@pytest.mark.parametrize("name", ["adam", "lbfgs", "cg"])
def test_trainer_predicts_and_continues(name):
    trainer, X, y, predictions, losses = load_fixture(f"trainer-{name}")
    assert_allclose(trainer.predict(X), predictions, rtol=1e-10)
    assert set(trainer.evaluate(X, y)) == {"loss", "accuracy"}
    assert_allclose(trainer.fit(X, y, epochs=2, progress=False).loss, losses, rtol=1e-8)


@pytest.mark.parametrize("name", ["adam", "lbfgs", "sgd"])
def test_estimator_predicts_and_refits(name):
    mlp, X, y, predictions, _ = load_fixture(f"mlp-{name}")
    assert mlp.predict(X).tolist() == pytest.approx(predictions.tolist())
    assert len(mlp.set_params(warm_start=True).fit(X, y).loss_curve_) > 5


@pytest.mark.parametrize("name", ["adam", "sgd"])
def test_estimator_keeps_the_state_of_its_optimizer(name):
    mlp, X, y, _, loss = load_fixture(f"mlp-{name}")
    # Adam's ε enters differently than in 0.1.0, which changes the steps by about ε / |g|.
    assert mlp.partial_fit(X, y).partial_fit(X, y).loss_ == pytest.approx(loss, rel=1e-5)
