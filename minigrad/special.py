"""Differentiable special functions, with the interface of `scipy.special`, whose ufuncs also accept
Tensors. The source is in `autodiff/ops/special.py`."""

from .autodiff.ops.special import *  # noqa: F403
from .autodiff.ops.special import __all__ as __all__
