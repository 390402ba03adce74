"""The result of `sparse_coo_tensor`. It has its own module because SciPy is slow to import."""

from typing import Any, Self

from scipy.sparse import coo_array

from ..tensor import Tensor


class SparseTensor(coo_array):
    """SciPy's sparse array, with the common methods of PyTorch's."""

    def coalesce(self) -> Self:
        """Return a copy in which the values at the same position are added."""
        (matrix := self.copy()).sum_duplicates()
        return matrix

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Convert the values as `Tensor.to` does."""
        return self.astype(Tensor(self.data[:0]).to(*args, **kwargs).dtype, copy=False)

    def to_dense(self) -> Tensor:
        return Tensor(self.toarray())

    def t(self) -> Self:
        return self.T
