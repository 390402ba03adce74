"""What `Trainer` makes of losses on probabilities, of ignored labels, and of attention layers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from training_kit import LABELS, X, create_classifier, get_flat_params

import minigrad as mg
from minigrad import nn


def create_model(*last_layers, output_count=3):
    mg.manual_seed(0)
    return nn.Sequential(nn.Linear(4, output_count), *last_layers).double()


@pytest.mark.parametrize(
    ("last_layer", "loss"),
    [
        (nn.LogSoftmax(1), nn.NLLLoss()),
        (nn.Softmax(1), lambda p, y: nn.nll_loss(p.log(), y)),
    ],
)
def test_nll_loss_predicts_the_probabilities_of_cross_entropy(last_layer, loss):
    trainer = create_classifier(create_model(last_layer), loss=loss, compile=False)
    reference = create_classifier(create_model(), compile=False)
    trainer.fit(X, LABELS, epochs=2)
    reference.fit(X, LABELS, epochs=2)
    assert_allclose(trainer.predict_proba(X), reference.predict_proba(X), rtol=1e-8)


@pytest.mark.parametrize(
    ("last_layer", "loss"),
    [
        (nn.Sigmoid(), nn.BCELoss()),
        (nn.Identity(), lambda z, y: nn.binary_cross_entropy(z.sigmoid(), y)),
    ],
)
def test_binary_cross_entropy_applies_one_sigmoid(last_layer, loss):
    model = create_model(last_layer, output_count=1)
    trainer = create_classifier(model, loss=loss, compile=False)
    trainer.fit(X, np.where(LABELS, "yes", "no"), epochs=2)
    assert_allclose(trainer.predict_proba(X)[:, 1:], model[0](X).sigmoid().numpy(), rtol=1e-8)


def test_gauss_newton_of_nll_loss_is_that_of_cross_entropy():
    v, products = np.arange(15.0), []
    for layer, loss in (nn.LogSoftmax(1), nn.nll_loss), (nn.Identity(), nn.cross_entropy):
        model = create_model(layer)
        objective = mg.optim.Objective(lambda m=model, f=loss: f(m(X), LABELS), model.parameters())
        products.append(objective.curvature(kind="gauss-newton")(v))
    assert_allclose(*products, rtol=1e-10)


@pytest.mark.parametrize("ignore_index", [None, -100])
def test_compiled_training_ignores_a_label_that_its_trace_did_not_see(ignore_index):
    labels, params = np.where(np.arange(len(X)) == 37, -100, LABELS), []
    for compile in "auto", False:
        loss = nn.CrossEntropyLoss(ignore_index=ignore_index)
        trainer = create_classifier(create_model(), loss=loss, compile=compile)
        trainer.fit(X, labels, epochs=2)
        params.append(get_flat_params(trainer))
    assert_allclose(*params, rtol=1e-10)


def test_invalid_label_beside_ignored_ones_raises_before_training():
    trainer = create_classifier(create_model(), compile=False)
    with pytest.raises(ValueError, match="row 49"):
        trainer.fit(X, [-100, *LABELS[2:], -1])
    assert trainer.steps == 0


def test_attention_across_rows_raises():
    model = nn.Sequential(nn.TransformerEncoderLayer(2, 1, 4), nn.Flatten(), nn.Linear(4, 3))
    with pytest.raises(ValueError, match="batch_first=True"):
        create_classifier(model).fit(X.reshape(-1, 2, 2), LABELS)


@pytest.mark.parametrize(
    "loss",
    [nn.CrossEntropyLoss(ignore_index=0), lambda z, y: nn.cross_entropy(z, y, ignore_index=0)],
)
def test_scores_skip_ignored_labels(loss):
    is_counted = LABELS != 0
    scores = create_classifier(create_model(), loss=loss, compile=False).evaluate(X, LABELS)
    reference = create_classifier(create_model(), compile=False)
    assert scores == pytest.approx(reference.evaluate(X[is_counted], LABELS[is_counted]))


def test_resume_compares_a_model_with_a_non_persistent_buffer(tmp_path):
    def fit_model(activation):
        model = create_model(activation)
        model.register_buffer("mask", np.ones(2), persistent=False)
        trainer = create_classifier(model, compile=False)
        trainer.fit(X, LABELS, epochs=1, checkpoint=tmp_path / "run", resume=True)

    fit_model(nn.Tanh())
    with pytest.raises(ValueError, match="was Tanh, and is now ReLU"):
        fit_model(nn.ReLU())


def test_unit_sample_weights_leave_a_batch_mean_unchanged():
    model, q = create_model(nn.LogSoftmax(1)), np.eye(3)[LABELS]
    trainer = create_classifier(model, loss=nn.KLDivLoss(reduction="batchmean"), compile=False)
    scores = trainer.evaluate(X, q, sample_weight=np.ones(len(X)))
    assert scores["loss"] == pytest.approx(nn.nll_loss(model(X), LABELS).item())
