"""A model's parameters as one vector."""

from collections.abc import Iterable

from ...autodiff import Tensor, as_tensor, ops
from ...autodiff.promotion import Operand
from .. import init


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """Return the flattened `parameters`, concatenated. The result is differentiable."""
    return ops.concatenate(parameters, None)


def vector_to_parameters(vec: Operand, parameters: Iterable[Tensor]) -> None:
    """Copy the consecutive parts of the vector `vec` into `parameters`.

    Raises:
        ValueError: `vec` does not have one entry for each entry of the parameters.
    """
    vec, parameters, end = as_tensor(vec).detach(), list(parameters), 0
    if vec.shape != (expected := (sum(p.numel() for p in parameters),)):
        raise ValueError(f"vec must have shape {expected} to fill the parameters, not {vec.shape}")
    for p in parameters:
        init.constant_(p, vec[end : (end := end + p.numel())].reshape(p.shape))
