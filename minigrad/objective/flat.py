"""The parameters as one float64 vector, in a trace."""

from collections.abc import Callable, Sequence

import numpy as np

from ..autodiff import Tensor, no_grad
from ..autodiff.curvature import TensorList
from ..autodiff.tape import create_seed_gradient, run_reverse_pass
from ..compiler import TracedFunction, Tracer


def convert_to_outputs(parts: TensorList, like: Sequence[Tensor]) -> list[Tensor]:
    """Return `parts` in float64, with zeros in the shape of `like` for each None."""
    return [
        Tensor(np.zeros(x.shape)) if part is None else part.astype(np.float64, copy=False)
        for part, x in zip(parts, like)
    ]


def trace_gradient(loss: Tensor, params: Sequence[Tensor]) -> list[Tensor]:
    """Add the reverse pass to the active trace, and return the gradient's parts in float64."""
    with no_grad():
        return convert_to_outputs(
            run_reverse_pass({loss: create_seed_gradient(loss)}, params), params
        )


def trace_matvec(
    tracer: Tracer, matvec: Callable[[TensorList], TensorList], params: Sequence[Tensor]
) -> TracedFunction:
    """Finish the active trace with `matvec`, as a function from a flat vector to a flat vector."""
    vector = tracer.add_argument("vector", np.zeros(sum(p.size for p in params)))
    parts, start = [], 0
    for p in params:
        part = vector if len(params) == 1 else vector[start : (start := start + p.size)]
        parts.append(part.astype(p.dtype, copy=False).reshape(p.shape))
    return tracer.finish(convert_to_outputs(matvec(parts), params))
