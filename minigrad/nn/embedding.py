"""A table with a trainable vector for each token or category."""

from typing import Self

import numpy as np

from ..autodiff import Tensor, as_tensor, ops
from ..autodiff.assertions import find_in_range
from ..autodiff.batching import get_stacked
from ..autodiff.missing import check_torch_keywords
from ..autodiff.promotion import Operand
from . import init
from .module import Module, accept_factory_arguments
from .observation import active_log
from .parameter import Parameter


class EmbeddingIndexError(IndexError, ValueError):
    """An input that is not a row index of the embedding matrix."""


def _to_indices(x: Operand, count: int, consumer: str) -> Tensor:
    """Return `x` as int64, after checking that it holds integers from 0 to `count` - 1."""
    x = as_tensor(x)
    if (log := active_log.get()) is not None:
        log.indices.append(get_stacked(x))
    if not (is_valid := find_in_range(x, 0, count - 1, integers=True)).all():
        location = np.argwhere(~is_valid)[0].tolist()
        raise EmbeddingIndexError(
            f"{consumer} takes integers from 0 to {count - 1}, but its input holds "
            f"{x.array[*location]} at {location}"
        )
    return as_tensor(x, np.int64)


@check_torch_keywords
def one_hot(x: Operand, num_classes: int = -1) -> Tensor:
    """Return int64 vectors along a new last axis, with 1 at the indices `x` and 0 elsewhere.

    Args:
        x: Integers from 0 to `num_classes` - 1.
        num_classes: The length of the vectors. The default, the maximum of `x` plus 1, depends on
            the values, so it prevents compilation.

    Raises:
        IndexError: An entry of `x` is not such an integer.
    """
    if num_classes == -1:
        num_classes = int(ops.max(x)) + 1
    index = _to_indices(x, num_classes, f"one_hot with {num_classes=}")
    return as_tensor(index[..., None] == np.arange(num_classes), np.int64)


@check_torch_keywords
def embedding(x: Operand, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """Return the rows of `weight` at the indices `x`. Row `padding_idx` gets no gradient."""
    index = _to_indices(x, len(weight), f"an Embedding of {len(weight)} rows")
    vectors = weight[index]
    if padding_idx is None:
        return vectors
    return ops.select(index[..., None] == padding_idx % len(weight), vectors.detach(), vectors)


class Embedding(Module):
    """Maps indices of any shape to vectors along a new last axis.

    Args:
        num_embeddings: The number of vectors, which are initialized from a standard normal.
        embedding_dim: The length of each vector.
        padding_idx: The index of a vector that is initialized to zero and not trained.
    """

    @accept_factory_arguments
    @check_torch_keywords
    def __init__(self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None):
        if num_embeddings < 1 or embedding_dim < 1:
            raise ValueError(f"{num_embeddings=} and {embedding_dim=} must be positive")
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ValueError(f"padding_idx {padding_idx} is not one of {num_embeddings} rows")
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.weight = Parameter(np.zeros((num_embeddings, embedding_dim), np.float32))
        self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls, embeddings: Operand, freeze: bool = True, padding_idx: int | None = None
    ) -> Self:
        """Return a layer with a copy of the matrix `embeddings`, trainable unless `freeze`."""
        rows, columns = as_tensor(embeddings).shape
        layer = cls(rows, columns, padding_idx)
        layer.load_state_dict({"weight": embeddings})
        return layer.requires_grad_(not freeze)

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])

    def forward(self, x: Operand) -> Tensor:
        return embedding(x, self.weight, self.padding_idx)
