"""Products with the Hessian and the Gauss-Newton matrix, which never form either matrix."""

from collections.abc import Callable, Sequence

import numpy as np

from .context import override_context
from .ops.piecewise import where_p
from .tape import create_seed_gradient, run_forward_pass, run_reverse_pass, sort_topologically
from .tensor import Tensor, wrap_array

CURVATURE_TYPES = ("hessian", "gauss-newton")

type TensorList = Sequence[Tensor | None]  # one Tensor for each parameter; None is zero


def linearize_gradient(
    loss: Callable[[], Tensor], params: Sequence[Tensor], curvature_type: str
) -> Callable[[TensorList], TensorList]:
    """Evaluate the gradient of `loss` by `params` once, and return v ↦ H v for `curvature_type`.

    Hessian: H v is the derivative of the gradient along v, so it is a forward pass over the tape
    of the reverse pass (Pearlmutter, 1994).

    Gauss-Newton: write the objective as φ(θ, z), where z = z(θ) is the model output given to a loss
    function and J = ∂z/∂θ. Omitting the curvature of z(θ) gives H = [I; J]ᵀ ∇²φ [I; J]
    (Schraudolph, 2002). For a plain loss that is Jᵀ ∇²L J; a penalty on θ keeps its own Hessian.
    """
    z: list[Tensor] = []
    is_gauss_newton = curvature_type == "gauss-newton"
    with override_context(grad_enabled=True, loss_inputs=z if is_gauss_newton else None):
        value = loss()
        if is_gauss_newton and not z:
            raise ValueError(
                "the Gauss-Newton matrix needs one of minigrad's losses in the objective, such as "
                "nn.mse_loss(model(x), y), to separate the model from the loss. Use one, or the "
                "Hessian."
            )
        gradient = run_reverse_pass({value: create_seed_gradient(value)}, [*params, *z])
    gradient_or_zero = [wrap_array(np.zeros(())) if g is None else g for g in gradient]

    # A `where` between z and the objective masks the model in the reverse pass from z too.
    is_masked = bool(z) and any(y.op is where_p for y in sort_topologically([value], set(z)))

    def compute_product(v: TensorList) -> TensorList:
        with override_context(grad_enabled=False):
            tangents = _map_derivatives(params, v)
            if z:
                tangents |= _map_derivatives(z, run_forward_pass(tangents, z))
            gradient_tangents = run_forward_pass(tangents, gradient_or_zero)
            if not z:
                return gradient_tangents
            seeds = _map_derivatives([*params, *z], gradient_tangents)
            return run_reverse_pass(seeds, params, is_masked=is_masked)

    return compute_product


def _map_derivatives(tensors: Sequence[Tensor], derivatives: TensorList) -> dict[Tensor, Tensor]:
    return {x: d for x, d in zip(tensors, derivatives) if d is not None}
