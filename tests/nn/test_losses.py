"""The losses: closed forms, the forms that targets come in, and the targets that are refused."""

import math

import numpy as np
import pandas as pd
import pytest

import minigrad as mg
from minigrad import nn

bce = nn.binary_cross_entropy_with_logits
ELEMENTWISE = [nn.mse_loss, nn.l1_loss, nn.huber_loss, nn.hinge_loss, nn.poisson_nll_loss, bce]
Z, Y = np.array([-2.0, 0.5, 3.0]), np.array([1.0, 0.0, 1.0])
LOGITS, LABELS = np.log([[1, 1, 2], [1, 3, 4], [5, 3, 2]]), np.array([1, 0, 1])


@pytest.mark.parametrize(
    ("loss", "output", "target", "expected"),
    [
        (nn.mse_loss, Z, Y, [9, 0.25, 4]),
        (nn.l1_loss, Z, Y, [3, 0.5, 2]),
        (nn.huber_loss, Z, Y, [2.5, 0.125, 1.5]),
        (nn.hinge_loss, Z, Y, [3, 1.5, 0]),
        (nn.hinge_loss, Z, 2 * Y - 1, [3, 1.5, 0]),
        (nn.hinge_loss, [[0, 0.5, 3], [1.5, 0, 0]], [1, 0], [4 / 3, 0]),
        (nn.poisson_nll_loss, Z, Y, np.exp(Z) - Y * Z),
        (bce, Z, Y, np.log1p(np.exp([2, 0.5, -3]))),
        (bce, [1e4, -1e4, np.inf], [0, 0, 1], [1e4, 0, 0]),
        (nn.cross_entropy, LOGITS, LABELS, np.log([4, 8, 10 / 3])),
        (nn.cross_entropy, LOGITS, np.eye(3)[LABELS], np.log([4, 8, 10 / 3])),
        (nn.cross_entropy, [[-np.inf, 0, 0], [1e4, -1e4, 0]], [1, 1], [math.log(2), 2e4]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_losses_match_closed_forms(loss, output, target, expected, dtype):
    for reduction, reduce in ("none", np.asarray), ("sum", np.sum), ("mean", np.mean):
        value = loss(mg.tensor(output, dtype=dtype), target, reduction)
        assert value.dtype == dtype
        np.testing.assert_allclose(value.numpy(), reduce(expected), rtol=8 * np.finfo(dtype).eps)
    with pytest.raises(ValueError, match="reduction"):
        loss(output, target, "average")


@pytest.mark.parametrize("loss", ELEMENTWISE)
def test_column_matches_vector_and_other_shapes_raise(loss):
    expected = loss(Z, Y).item()
    assert loss(Z[:, None], Y).item() == loss(Z, Y[:, None]).item() == expected
    assert loss(Z[:, None], Y, "none").shape == (3, 1)
    for output, target in (Z, Y[:2]), (Z, Y[:1]), (Z[:, None], Y[None]), (Z, 1.0), (Z, np.eye(3)):
        with pytest.raises(ValueError, match="shape"):
            loss(output, target)


@pytest.mark.parametrize(
    "form",
    [
        list, pd.Series, pd.DataFrame, mg.tensor, lambda y: y[:, None], lambda y: y.astype(float),
        lambda y: y.astype(np.uint8), lambda y: y.astype(bool), lambda y: np.repeat(y, 2)[::2],
        lambda y: pd.Series(y, index=[2, 0, 1], dtype="Int64"), pd.Categorical,
    ],
)  # fmt: skip
def test_any_form_of_target_gives_the_same_loss(form):
    for loss, output in [(nn.cross_entropy, LOGITS), *[(loss, Z) for loss in ELEMENTWISE]]:
        assert loss(output, form(LABELS)).item() == loss(output, LABELS).item()


@pytest.mark.parametrize("label", [-1, 3, 0.5, np.nan, np.inf, 2**40])
@pytest.mark.parametrize("loss", [nn.cross_entropy, nn.hinge_loss])
def test_invalid_label_raises_with_its_row(loss, label):
    with pytest.raises(ValueError, match="row 2"):
        loss(LOGITS, [0, 1, label])


def test_error_suggests_the_appropriate_loss():
    with pytest.raises(ValueError, match="binary_cross_entropy_with_logits"):
        nn.cross_entropy(Z[:, None], Y)
    with pytest.raises(ValueError, match=r"row 1.*binary_cross_entropy_with_logits"):
        nn.cross_entropy(LOGITS, [[1, 0, 0], [1, 1, 0], [0, 0, 1]])
    with pytest.raises(ValueError, match=r"row 0.*mse_loss"):
        nn.cross_entropy(LOGITS, [[2, -1, 0]] * 3)
    with pytest.raises(ValueError, match="mse_loss"):
        nn.cross_entropy(LOGITS, [0.3, 1.2, 0.1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bce(Z, [0, -1, 1]), "row 1"),
        (lambda: nn.poisson_nll_loss(Z, [0, -1, 2]), "row 1"),
        (lambda: nn.hinge_loss(Z, [0, 1, 2]), "row 2"),
        (lambda: nn.cross_entropy(LOGITS, [0, 1]), "shape"),
        (lambda: nn.cross_entropy(LOGITS, LABELS, weight=[1, 1]), "each of the 3 classes"),
        (lambda: nn.cross_entropy(LOGITS, LABELS, label_smoothing=2), "label_smoothing"),
        (lambda: bce(Z[:, None], Y, pos_weight=[1, 2, 3]), "pos_weight"),
        (lambda: nn.huber_loss(Z, Y, delta=0), "delta"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_loss_classes_forward_their_options():
    options = {"weight": [1, 2, 3], "label_smoothing": 0.1, "reduction": "sum"}
    assert nn.CrossEntropyLoss(**options)(LOGITS, LABELS) == nn.cross_entropy(
        LOGITS, LABELS, **options
    )
    assert nn.BCEWithLogitsLoss(pos_weight=2)(Z, Y) == bce(Z, Y, pos_weight=2)
    assert nn.HuberLoss(delta=2.5)(Z, Y) == nn.huber_loss(Z, Y, delta=2.5)
    assert nn.MSELoss(reduction="sum")(Z, Y) == 13.25
    assert nn.L1Loss(reduction="sum")(Z, Y) == 5.5


def test_third_argument_is_the_weights_or_the_reduction():
    assert nn.cross_entropy(LOGITS, LABELS, [1, 2, 3]) == nn.cross_entropy(
        LOGITS, LABELS, weight=[1, 2, 3]
    )
    assert bce(Z, Y, [2, 2, 2]).item() == pytest.approx(2 / 3 * bce(Z, Y, "sum").item())


@pytest.mark.parametrize("value", [np.inf, np.nan, -1])
def test_invalid_class_weight_raises_with_its_value(value):
    with pytest.raises(ValueError, match=rf"weight=\[.*{value}"):
        nn.cross_entropy([[1.0, 2.0]], [0], weight=[value, 1])
