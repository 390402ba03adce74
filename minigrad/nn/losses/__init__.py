"""Loss functions of (output, target, reduction).

`output` is the model's output, and `target` has a row for each of its rows. A target of shape (N,)
matches an output of shape (N, 1); nothing is broadcast. `reduction` is "mean", "sum" or "none".
Each function returns a Tensor in the dtype of `output`, or raises ValueError for an invalid target.

Where PyTorch's third argument is `weight`, that position takes either the weights or a reduction.
"""

from collections.abc import Callable

from ...autodiff import Tensor
from ..observation import TaskType
from .classification import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    hinge_loss,
    kl_div,
    nll_loss,
)
from .common import divide_by_weight, reduce_losses
from .regression import (
    gaussian_nll_loss,
    huber_loss,
    l1_loss,
    mse_loss,
    poisson_nll_loss,
    smooth_l1_loss,
)

# The losses whose meaning `Trainer` knows without calling them.
TASK_TYPES: dict[Callable[..., Tensor], TaskType] = {
    cross_entropy: "multiclass",
    nll_loss: "multiclass",
    binary_cross_entropy_with_logits: "binary",
    hinge_loss: "hinge",
    mse_loss: "regression",
    l1_loss: "regression",
    huber_loss: "regression",
    smooth_l1_loss: "regression",
    poisson_nll_loss: "regression",
}
LOSSES = tuple(TASK_TYPES)
