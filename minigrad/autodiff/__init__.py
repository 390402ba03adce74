"""Automatic differentiation on one tape.

An operation on `Tensor`s executes eagerly on NumPy, and its result stores the primitive and the
inputs that produced it. Those references form the tape. Read the modules in this order:

    tensor.py         the array type, which is also the node of the tape
    primitive.py      how an operation and its derivative rules are declared
    promotion.py      the dtype in which an operation computes
    ops/              the operations, by family
    traversal.py      the order of the nodes, and the sums of their derivatives
    tape.py           the reverse pass (gradients) and the forward pass (tangents)
    linearization.py  one evaluation of a function on trees, ready for either pass
    transforms.py     grad, jvp, hvp and the other compositions of those two passes
    batching/         vmap, which adds a batch axis to every operation

A first reading can skip the safeguards: indeterminate.py (0 × NaN and 0 × ∞ in the chain rule) and
user_rules.py (derivative rules that compute outside the tape).

PyTorch's interface is a layer on top: spellings/ has its functions, torch_methods.py its methods,
and missing.py the equivalents of the names that are absent.
"""

from .context import enable_grad, no_grad
from .tensor import Tensor, as_tensor, tensor

__all__ = ["Tensor", "as_tensor", "enable_grad", "no_grad", "tensor"]
