"""Differentiable linear algebra, with the interface of `numpy.linalg`, whose functions also accept
Tensors. Each takes a matrix or a stack of matrices. The source is in `autodiff/ops/linalg/`."""

from .autodiff import missing, ops, spellings
from .autodiff.ops.linalg import *  # noqa: F403

__all__ = [*ops.linalg.__all__, "vector_norm"]

# PyTorch's spellings
norm = spellings.accept_keywords(ops.linalg.norm)  # type: ignore[assignment]
norm.__module__ = __name__  # for pickle
vector_norm = spellings.vector_norm
__getattr__ = missing.define_module_getattr(
    __name__,
    {
        "matrix_norm": "use mg.linalg.norm(x, ord, axis=(-2, -1))",
        "cross": "use mg.cross(a, b, dim=-1)",
    },
)
