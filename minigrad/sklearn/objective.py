"""scikit-learn's objective in terms of minigrad's losses.

On a batch whose sample weights sum to W (the row count, if there are none), scikit-learn follows
the gradient of

    c L + α/(2W) Σ w²

over the weights w. L is the weighted mean of one of minigrad's losses, and c is a constant:
scikit-learn sums over outputs where minigrad averages, and halves the squared error. The optimizer
is given that objective divided by c, which is L with a weight decay of α/(cW).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special

from .. import nn
from ..autodiff import Tensor, as_tensor, ops

type Matrix = np.ndarray | sparse.csr_array | sparse.csr_matrix
type SampleWeight = Tensor | np.ndarray | None


class Samples(NamedTuple):
    """Validated features, encoded targets and optional sample weights."""

    X: Matrix
    y: np.ndarray
    sample_weight: np.ndarray | None

    def take(self, indices: np.ndarray | slice) -> Samples:
        return Samples(*(None if array is None else array[indices] for array in self))  # type: ignore[arg-type]

    def to_dense(self) -> Samples:
        return self if isinstance(self.X, np.ndarray) else self._replace(X=self.X.toarray())


class Criterion(NamedTuple):
    """One of minigrad's losses, and the factors that convert it to scikit-learn's."""

    loss: Callable[..., Tensor]
    scale: float  # c
    # The factor on L in `loss_`. For the squared error of several outputs it is not c, because
    # scikit-learn reports their mean but differentiates their sum.
    reported_scale: float

    def compute_min_loss(self, target: np.ndarray) -> float:
        """Return the unweighted L of a perfect fit, which `loss_` excludes."""
        if self.loss is not nn.poisson_nll_loss:
            return 0.0
        return float(np.mean(target - special.xlogy(target, target)))

    def compute_loss(self, output: ArrayLike, target: ArrayLike, weights: SampleWeight) -> Tensor:
        """Return L minus the L of a perfect fit, or 0 if the sample `weights` are all zero."""
        losses = self.loss(output, target, reduction="none")
        if self.loss is nn.poisson_nll_loss:  # half the Poisson deviance
            y = as_tensor(target, losses.dtype)
            losses = losses - y + y * ops.log(ops.where(y > 0, y, 1))
        if weights is None:
            return losses.mean()
        weights = as_tensor(weights, losses.dtype)
        return (losses.reshape(len(losses), -1).mean(1) * weights).sum() * _invert_sum(weights)


def create_criterion(out_activation: str, output_count: int) -> Criterion:
    return {
        "softmax": Criterion(nn.cross_entropy, 1, 1),
        "logistic": Criterion(nn.binary_cross_entropy_with_logits, output_count, output_count),
        "exp": Criterion(nn.poisson_nll_loss, output_count, output_count),
        "identity": Criterion(nn.mse_loss, output_count / 2, 1 / 2),
    }[out_activation]


def compute_penalty(model: nn.Sequential, alpha: float, X: Tensor, weights: SampleWeight) -> Tensor:
    """Return α/(2W) Σ w² for the batch `X`, or 0 if its sample `weights` are all zero."""
    squares = as_tensor(sum(ops.square(layer.weight).sum() for layer in get_linear_layers(model)))
    inverse_sum = 1 / len(X) if weights is None else _invert_sum(as_tensor(weights, squares.dtype))
    return alpha / 2 * inverse_sum * squares


def get_linear_layers(model: nn.Sequential) -> list[nn.Linear]:
    return [layer for layer in model if isinstance(layer, nn.Linear)]


def _invert_sum(sample_weight: Tensor) -> Tensor:
    """Return 1/W, or 0 if W is 0."""
    total = sample_weight.sum()
    return 1 / ops.where(total > 0, total, np.inf)
