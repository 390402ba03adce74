"""The task follows from the loss that is called, and labels that do not fit it are refused."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy import special
from training_kit import (
    LABELS,
    VALUES,
    X,
    assert_same,
    both_paths,
    create_classifier,
    create_network,
    create_regressor,
    get_flat_params,
)

import minigrad as mg
from minigrad import nn, optim

bce = nn.binary_cross_entropy_with_logits
NAMES = np.array(["ant", "bee", "cat"])
MULTILABEL = (X[:, :3] > 2).astype(np.float64)
ONE_HOT = np.eye(3)[LABELS]


def compute_index_nll(output, target):
    return -mg.log_softmax(output, 1)[np.arange(len(output)), target].mean()


def compute_logistic_loss(output, target):
    return (mg.softplus(output) - target * output).mean()


BINARY_LOSSES = {
    "lambda": {"loss": lambda output, target: bce(output, target)},
    "partial": {"loss": functools.partial(lambda k, output, target: k * bce(output, target), 2)},
    "object": {"loss": lambda output, target: nn.BCEWithLogitsLoss(pos_weight=2)(output, target)},
    "penalty": {"loss": lambda o, t: bce(o, 0.9 * t) + nn.mse_loss(o, mg.zeros(o.shape))},
    "objective": {"objective": lambda model, x, y: bce(model(x).ravel(), y.ravel())},
    "layers": {"objective": lambda model, x, y: bce(model[1:](model[0](x)), y)},
}


@pytest.mark.parametrize("is_fitted", [True, False])
@pytest.mark.parametrize("name", BINARY_LOSSES)
def test_wrapped_binary_loss_gives_sigmoids(name, is_fitted):
    trainer = create_classifier(**BINARY_LOSSES[name])
    if is_fitted:
        trainer.fit(X, MULTILABEL, epochs=1)
    logits = trainer.predict(X)
    np.testing.assert_allclose(trainer.predict_proba(X), special.expit(logits), rtol=1e-5)
    np.testing.assert_equal(trainer.predict_labels(X), logits > 0)


def test_wrapped_binary_loss_scores_each_label():
    trainer = create_classifier(**BINARY_LOSSES["lambda"])
    expected = np.mean((trainer.predict(X) > 0) == MULTILABEL)
    assert trainer.evaluate(X, MULTILABEL)["accuracy"] == expected


@pytest.mark.parametrize("is_fitted", [True, False])
@pytest.mark.parametrize(
    ("options", "y"),
    [
        ({"loss": lambda o, t: nn.cross_entropy(o, t) + nn.l1_loss(o, 0 * o)}, LABELS),
        ({"loss": lambda o, t: nn.cross_entropy(o, t)}, ONE_HOT),
        ({"loss": compute_index_nll}, LABELS),
        ({"loss": compute_index_nll}, NAMES[LABELS]),
        ({"loss": lambda o, t: -(t * mg.log_softmax(o, 1)).sum(1).mean()}, ONE_HOT),
        ({"objective": lambda m, x, t: -(t * mg.log_softmax(m(x), 1)).mean()}, ONE_HOT),
    ],
)
def test_softmax_loss_gives_the_softmax(options, y, is_fitted):
    trainer = create_classifier(**options)
    if is_fitted:
        trainer.fit(X, y, epochs=1)
    expected = special.softmax(trainer.predict(X), 1)
    np.testing.assert_allclose(trainer.predict_proba(X), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "loss", [compute_logistic_loss, lambda o, t: bce(o[:, 0], t[:, 0]) + nn.mse_loss(o, t + 1)]
)
def test_probabilities_of_an_unknown_task_raise(loss):
    trainer = create_classifier(loss=loss)
    trainer.fit(X, MULTILABEL, epochs=1)
    with pytest.raises(ValueError, match=r"mg\.sigmoid|regression"):
        trainer.predict_proba(X)


@pytest.mark.parametrize("time_steps", [3, 4])
@pytest.mark.parametrize(
    "loss",
    [
        lambda o, t: nn.cross_entropy(o.reshape(-1, 3), t.ravel()),
        lambda o, t: nn.cross_entropy(o.swapaxes(1, 2), t),
    ],
)
def test_class_axis_follows_the_loss(loss, time_steps):
    x, y = X[:, :time_steps, None], X[:, :time_steps].astype(int) % 3
    trainer = create_classifier(nn.Linear(1, 3), loss=loss)
    accuracy, logits = trainer.evaluate(x, y)["accuracy"], trainer.predict(x)
    np.testing.assert_allclose(trainer.predict_proba(x), special.softmax(logits, 2), rtol=1e-5)
    assert accuracy == np.mean(logits.argmax(2) == y)


def test_loss_that_shifts_the_labels_has_no_default_accuracy():
    trainer = create_classifier(loss=lambda output, target: nn.cross_entropy(output, target - 1))
    assert list(trainer.evaluate(X, LABELS + 1)) == ["loss"]


def test_wrapped_hinge_loss_predicts_signed_labels():
    trainer = create_regressor(loss=lambda output, target: nn.hinge_loss(output, target))
    trainer.fit(X, np.sign(VALUES), epochs=1)
    np.testing.assert_equal(trainer.predict_labels(X), np.sign(trainer.predict(X).ravel()))


REGRESSION_LOSSES = [
    {},
    {"loss": lambda output, target: nn.huber_loss(output, target)},
    {"loss": lambda output, target: ((output - target) ** 2).mean()},
    {"objective": lambda model, x, y: nn.mse_loss(model(x), y)},
    {"objective": lambda model, x, y: abs(model(x)[:, 0] - y).mean()},
]


@pytest.mark.parametrize("options", REGRESSION_LOSSES)
@pytest.mark.parametrize("distinct_count", [2, 50])
def test_text_target_of_a_regression_raises_with_its_column(options, distinct_count):
    prices = pd.Series([f"${2100 + i % distinct_count}" for i in range(50)], name="price")
    trainer = create_regressor(**options)
    with pytest.raises(ValueError, match=r"column 'price'.*\$2100"):
        trainer.fit(X, prices)
    assert_same(trainer, create_regressor())


@pytest.mark.parametrize("options", REGRESSION_LOSSES)
def test_regression_has_no_probabilities(options):
    trainer = create_regressor(**options)
    trainer.fit(X, VALUES, epochs=1)
    with pytest.raises(ValueError, match="regression"):
        trainer.predict_proba(X)


def test_hand_written_logistic_loss_takes_two_text_labels():
    y = np.where(VALUES > 0, "yes", "no")
    trainer, expected = create_regressor(loss=compute_logistic_loss), create_regressor(loss=bce)
    for each in trainer, expected:
        each.fit(X, y, epochs=1)
    np.testing.assert_allclose(trainer.predict_proba(X), expected.predict_proba(X))


@pytest.mark.parametrize(
    "loss",
    [
        lambda p, t: -(t * mg.log(p) + (1 - t) * mg.log(1 - p)).mean(),
        lambda p, t: -mg.log(mg.where(t > 0, p, 1 - p).clip(1e-7, 1)).mean(),
    ],
)
def test_sigmoid_outputs_of_a_hand_written_loss_are_probabilities(loss):
    trainer = create_classifier(create_network().append(nn.Sigmoid()), loss=loss)
    trainer.fit(X, MULTILABEL, epochs=1)
    np.testing.assert_allclose(trainer.predict_proba(X), trainer.predict(X), rtol=1e-5)
    expected = np.mean((trainer.predict(X) > 0.5) == MULTILABEL)
    assert trainer.evaluate(X, MULTILABEL)["accuracy"] == expected


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (lambda p, t: -mg.log(p[np.arange(len(t)), t]).mean(), LABELS),
        (lambda p, t: -(t * mg.log(p)).sum(1).mean(), ONE_HOT),
    ],
)
def test_softmax_outputs_of_a_hand_written_loss_are_probabilities(loss, y):
    trainer = create_classifier(create_network().append(nn.Softmax(1)), loss=loss)
    trainer.fit(X, y, epochs=1)
    np.testing.assert_allclose(trainer.predict_proba(X), trainer.predict(X), rtol=1e-5)


@pytest.mark.parametrize(
    "loss",
    [
        lambda o, t: abs(o - t[:, None]).mean(),
        lambda o, t: ((o[:, 0] - t) ** 2 * mg.exp(-o[:, 1]) + o[:, 1]).mean(),
    ],
    ids=["ensemble", "Gaussian likelihood"],
)
def test_regression_with_several_outputs_is_not_a_classification(loss):
    assert list(create_classifier(loss=loss).evaluate(X, LABELS)) == ["loss"]
    with pytest.raises(ValueError, match=r"\$20.*parse them as numbers"):
        create_classifier(loss=loss).fit(X, np.array(["$1", "$20", "$3"])[LABELS])


def test_loss_that_needs_the_real_batch_size_trains():
    trainer = create_classifier(loss=lambda o, t: nn.cross_entropy(o, t) + o.reshape(8, 2, 3).var())
    assert trainer.fit(X[:48], LABELS[:48], epochs=1).steps == 3


# Labels


class TwoOutputs(nn.Linear):
    def forward(self, x):
        return x, super().forward(x)


def compute_contrastive_loss(output, target):
    distances = ((output[:, None] - output[None]) ** 2).sum(2)
    return (distances * (target[:, None] == target[None])).mean()


@pytest.mark.parametrize(
    ("create_model", "options"),
    [
        (lambda: TwoOutputs(4, 3), {"loss": lambda o, t: nn.cross_entropy(o[1], t)}),
        (create_network, {"objective": lambda m, x, t: compute_index_nll(m[1:](m[0](x)), t)}),
        (lambda: nn.Linear(4, 2), {"loss": compute_contrastive_loss}),
    ],
    ids=["tuple output", "layers", "metric learning"],
)
def test_text_labels_train_as_their_indices(create_model, options):
    losses = []
    for y in NAMES[LABELS], LABELS:
        mg.manual_seed(0)
        losses.append(create_classifier(create_model(), **options).fit(X, y, epochs=1).loss)
    assert losses[0] == losses[1]


@pytest.mark.parametrize("loss", [nn.cross_entropy, compute_index_nll])
@pytest.mark.parametrize("rows", [LABELS == 2, LABELS > 0])
def test_unfitted_trainer_refuses_a_subset_of_the_text_labels(loss, rows):
    with pytest.raises(ValueError, match="classes="):
        create_classifier(loss=loss).evaluate(X[rows], NAMES[LABELS[rows]])
    expected = create_classifier(loss=loss).evaluate(X[rows], LABELS[rows])
    assert (
        create_classifier(loss=loss, classes=NAMES).evaluate(X[rows], NAMES[LABELS[rows]])
        == expected
    )


def test_unfitted_trainer_accepts_all_the_text_labels():
    assert create_classifier().evaluate(X, NAMES[LABELS]) == create_classifier().evaluate(X, LABELS)


@pytest.mark.parametrize(
    "labels",
    [NAMES.astype(np.dtypes.StringDType())[LABELS], LABELS.astype(object), LABELS.astype(np.int8)],
    ids=["StringDType", "object", "int8"],
)
@pytest.mark.parametrize("loss", [nn.cross_entropy, compute_index_nll])
def test_label_dtypes_equal_int64_labels(labels, loss):
    trainer, expected = create_classifier(loss=loss), create_classifier(loss=loss)
    trainer.fit(X, labels, epochs=1)
    expected.fit(X, LABELS, epochs=1)
    assert_same(trainer, expected)


@pytest.mark.parametrize(
    ("output_count", "loss"), [(2, nn.cross_entropy), (1, bce), (2, compute_index_nll)]
)
def test_surplus_text_label_raises_with_all_the_labels(output_count, loss):
    y = np.array(["yes", "no", "Yes"])[LABELS]
    with pytest.raises(ValueError, match=r"\['Yes', 'no', 'yes'\].*classes="):
        create_classifier(nn.Linear(4, output_count), loss=loss).fit(X, y)


@pytest.mark.parametrize(
    ("output_count", "loss", "y"),
    [
        (3, nn.cross_entropy, LABELS + 1),
        (3, lambda output, target: nn.cross_entropy(output, target), LABELS + 1.0),
        (3, compute_index_nll, LABELS + 1),
        (1, bce, np.where(LABELS, 1, -1)),
    ],
)
def test_labels_that_are_not_indices_raise_with_a_working_remedy(output_count, loss, y):
    classes = np.unique(y).tolist()
    with pytest.raises((ValueError, IndexError)) as caught:
        create_classifier(nn.Linear(4, output_count), loss=loss).fit(X, y)
    assert f"classes={classes}" in str(caught.value)
    trainer = create_classifier(nn.Linear(4, output_count), loss=loss, classes=classes)
    trainer.fit(X, y, epochs=1)
    assert set(trainer.predict_labels(X)) <= set(classes)


# Class weights


def create_weighted_trainer(loss, **options):
    mg.manual_seed(0)
    model = nn.Linear(4, 3).to(np.float64)
    return mg.Trainer(model, optim.SGD(model.parameters(), 0.01), loss, shuffle=False, **options)


@both_paths
@pytest.mark.parametrize("label_smoothing", [0, 0.1])
@pytest.mark.parametrize("sample_weight", [None, np.ones(20)])
def test_batch_without_class_weight_contributes_nothing(compile, label_smoothing, sample_weight):
    loss = nn.CrossEntropyLoss([0, 1, 2], label_smoothing=label_smoothing)
    trainer, expected = (
        create_weighted_trainer(loss, batch_size=10, compile=compile) for _ in range(2)
    )
    y = np.r_[np.zeros(10, int), LABELS[10:20]]
    assert trainer.fit(X[:20], y, epochs=2, sample_weight=sample_weight).stop_reason == "epochs"
    expected.fit(X[10:20], y[10:], epochs=2)
    np.testing.assert_allclose(get_flat_params(trainer), get_flat_params(expected), rtol=1e-12)


def compute_weighted_loss(output, target, reduction="mean"):
    return nn.cross_entropy(output, target, reduction, weight=[1, 9, 3])


def compute_plain_mean(output, target, reduction="mean"):
    losses = compute_weighted_loss(output, target, "none")
    return losses if reduction == "none" else losses.mean()


@pytest.mark.parametrize("compile", [True, False])
@pytest.mark.parametrize(
    "loss",
    [
        nn.CrossEntropyLoss([1, 9, 3]),
        functools.partial(nn.cross_entropy, weight=[1, 9, 3], label_smoothing=0.1),
        nn.CrossEntropyLoss([1, 9, 3], reduction="sum"),
        compute_weighted_loss,
        compute_plain_mean,
    ],
)
def test_unit_sample_weights_leave_a_class_weighted_loss_unchanged(loss, compile):
    weighted, plain = (create_weighted_trainer(loss, compile=compile) for _ in range(2))
    history = weighted.fit(X, LABELS, epochs=2, sample_weight=np.ones(50))
    np.testing.assert_allclose(history.loss, plain.fit(X, LABELS, epochs=2).loss, rtol=1e-12)


@pytest.mark.parametrize("loss", [nn.CrossEntropyLoss([1, 9, 3]), compute_weighted_loss])
def test_sample_weights_multiply_class_weights(loss):
    trainer, counts = create_weighted_trainer(loss), np.arange(50) % 4
    nll = -special.log_softmax(trainer.predict(X), 1)[np.arange(50), LABELS]
    expected = np.average(nll, weights=counts * np.array([1, 9, 3])[LABELS])
    assert trainer.evaluate(X, LABELS, sample_weight=counts)["loss"] == pytest.approx(expected)
