"""The losses as PyTorch's classes. Each holds the keyword arguments of a loss function."""

import functools
from collections.abc import Callable
from typing import Any

from ..autodiff import Tensor
from ..autodiff.promotion import Operand
from . import losses, similarity
from .module import Module


class Loss(Module):
    """A loss function and its keyword arguments, which are stored as attributes."""

    def __init__(self, loss: Callable[..., Tensor], **options: Any) -> None:
        self._loss, self._options = loss, tuple(options)
        vars(self).update(options)

    def function(self) -> functools.partial[Tensor]:
        """Return the loss function, with this object's options bound."""
        return functools.partial(self._loss, **{k: getattr(self, k) for k in self._options})

    def forward(self, *args: Operand, **kwargs: Operand) -> Tensor:
        return self.function()(*args, **kwargs)


class CrossEntropyLoss(Loss):
    """`cross_entropy`, with the same arguments."""

    def __init__(
        self,
        weight: Operand | None = None,
        *,
        ignore_index: int | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(
            losses.cross_entropy,
            weight=weight,
            ignore_index=ignore_index,
            reduction=reduction,
            label_smoothing=label_smoothing,
        )


class NLLLoss(Loss):
    """`nll_loss`, with the same arguments."""

    def __init__(
        self,
        weight: Operand | None = None,
        *,
        ignore_index: int | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(
            losses.nll_loss, weight=weight, ignore_index=ignore_index, reduction=reduction
        )


class BCEWithLogitsLoss(Loss):
    """`binary_cross_entropy_with_logits`, with the same arguments."""

    def __init__(
        self,
        weight: Operand | None = None,
        *,
        reduction: str = "mean",
        pos_weight: Operand | None = None,
    ) -> None:
        super().__init__(
            losses.binary_cross_entropy_with_logits,
            weight=weight,
            reduction=reduction,
            pos_weight=pos_weight,
        )


class BCELoss(Loss):
    """`binary_cross_entropy`, with the same arguments."""

    def __init__(self, weight: Operand | None = None, *, reduction: str = "mean") -> None:
        super().__init__(losses.binary_cross_entropy, weight=weight, reduction=reduction)


class KLDivLoss(Loss):
    """`kl_div`, with the same arguments."""

    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(losses.kl_div, reduction=reduction, log_target=log_target)


class MSELoss(Loss):
    """`mse_loss`, with the same arguments."""

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(losses.mse_loss, reduction=reduction)


class L1Loss(Loss):
    """`l1_loss`, with the same arguments."""

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(losses.l1_loss, reduction=reduction)


class HuberLoss(Loss):
    """`huber_loss`, with the same arguments."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(losses.huber_loss, reduction=reduction, delta=delta)


class SmoothL1Loss(Loss):
    """`smooth_l1_loss`, with the same arguments."""

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(losses.smooth_l1_loss, reduction=reduction, beta=beta)


class PoissonNLLLoss(Loss):
    """`poisson_nll_loss`, with the same arguments."""

    def __init__(
        self,
        log_input: bool = True,
        full: bool = False,
        *,
        eps: float = 1e-8,
        reduction: str = "mean",
    ) -> None:
        super().__init__(
            losses.poisson_nll_loss, log_input=log_input, full=full, eps=eps, reduction=reduction
        )


class GaussianNLLLoss(Loss):
    """`gaussian_nll_loss`, with the same arguments."""

    def __init__(self, *, full: bool = False, eps: float = 1e-6, reduction: str = "mean") -> None:
        super().__init__(losses.gaussian_nll_loss, full=full, eps=eps, reduction=reduction)


class MarginRankingLoss(Loss):
    """`margin_ranking_loss`, with the same arguments."""

    def __init__(self, margin: float = 0.0, *, reduction: str = "mean") -> None:
        super().__init__(similarity.margin_ranking_loss, margin=margin, reduction=reduction)


class TripletMarginLoss(Loss):
    """`triplet_margin_loss`, with the same arguments."""

    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        eps: float = 1e-6,
        swap: bool = False,
        *,
        reduction: str = "mean",
    ) -> None:
        super().__init__(
            similarity.triplet_margin_loss,
            margin=margin,
            p=p,
            eps=eps,
            swap=swap,
            reduction=reduction,
        )


class CosineEmbeddingLoss(Loss):
    """`cosine_embedding_loss`, with the same arguments."""

    def __init__(self, margin: float = 0.0, *, reduction: str = "mean") -> None:
        super().__init__(similarity.cosine_embedding_loss, margin=margin, reduction=reduction)
