"""The base class of the distributions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ..autodiff import Tensor, no_grad, ops
from ..autodiff.promotion import Operand, as_floating, promote
from ..autodiff.spellings import Size, finfo


class Distribution(ABC):
    """A batch of distributions. A sample has the shape `sample_shape + batch_shape + event_shape`.

    Args:
        batch_shape: The shape over which the parameters vary.
        event_shape: The shape of one value.
    """

    def __init__(self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = ()) -> None:
        self.batch_shape, self.event_shape = Size(batch_shape), Size(event_shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={self.batch_shape})"

    @abstractmethod
    def log_prob(self, value: Operand) -> Tensor:
        """Return the logarithm of the density, or of the probability, at `value`."""

    def entropy(self) -> Tensor:
        """Return -E[log p(x)] for each distribution of the batch."""
        raise NotImplementedError(f"{type(self).__name__} does not define entropy()")

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Return samples as a differentiable function of the parameters and of fixed noise."""
        raise NotImplementedError(
            f"{type(self).__name__} has no differentiable samples. Use sample(), and weight its "
            "log_prob by the reward."
        )

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Return samples that have no gradient."""
        with no_grad():
            return self.rsample(sample_shape)

    def _extend_shape(self, sample_shape: Sequence[int]) -> tuple[int, ...]:
        return (*sample_shape, *self.batch_shape, *self.event_shape)


def broadcast_parameters(*parameters: Operand) -> tuple[Tensor, ...]:
    """Return `parameters` as Tensors of one shape and one floating dtype."""
    return ops.broadcast_arrays(*map(as_floating, promote(*parameters)))


def check_one_parameterization(probs: Operand | None, logits: Operand | None) -> None:
    """Raise ValueError unless exactly one of `probs` and `logits` is given."""
    if (probs is None) == (logits is None):
        raise ValueError("pass exactly one of `probs` and `logits`")


def clip_probabilities(probs: Tensor) -> Tensor:
    """Keep `probs` one machine epsilon inside (0, 1), so that their logits are finite."""
    eps = finfo(probs.dtype).eps
    return ops.clip(probs, eps, 1 - eps)
