"""Check derivatives against finite differences."""

import numpy as np

from . import ops
from .context import no_grad
from .linearization import Function
from .tensor import Tensor, as_tensor, tensor
from .transforms import jvp, vjp
from .tree import Tree, flatten_tree, is_scalar_list, unflatten_tree
from .user_rules import UntapedRuleError


def gradcheck(
    f: Function,
    x: Tree,
    order: int = 2,
    *,
    step: float = 1e-6,
    rtol: float = 1e-5,
    atol: float = 1e-7,
) -> bool:
    """Check both modes of differentiation against finite differences, in float64.

    Along random directions v and u, J v is compared with the central difference (f(x + hv) - f(x -
    hv)) / 2h, and uᵀ(J v) with (Jᵀu)ᵀ v. Higher orders repeat the check on x ↦ J v and x ↦ Jᵀ u,
    which covers every combination of the two modes.

    Args:
        f: The function to check.
        x: The point of evaluation: an array, or a tree of them.
        order: The highest order of derivative to check.
        step: The finite-difference step h.
        rtol: The tolerance relative to the expected derivative.
        atol: The absolute tolerance, which is scaled by max |f(x)| if that exceeds 1.

    Returns:
        True.

    Raises:
        AssertionError: A derivative is wrong. The message names the mode and the order.
        TypeError: `f` computes in float32.
    """
    if order < 1:
        raise ValueError(f"order must be at least 1, not {order}")
    leaves, structure = flatten_tree(x, is_scalar_list)
    arrays = [tensor(leaf, dtype=np.float64).array for leaf in leaves]
    point = np.concatenate(arrays, axis=None)
    offsets = np.cumsum([array.size for array in arrays]).tolist()[:-1]
    rng = np.random.default_rng(0)

    def evaluate_flat(z: Tensor) -> Tensor:
        parts = [part.reshape(a.shape) for part, a in zip(ops.split(z, offsets), arrays)]
        return ops.concatenate(flatten_tree(f(unflatten_tree(structure, parts)))[0], axis=None)

    def assert_close(name: str, actual: np.ndarray, expected: np.ndarray, magnitude: float) -> None:
        error = np.abs(actual - expected)
        if not np.all(error <= atol * max(magnitude, 1.0) + rtol * np.abs(expected)):
            raise AssertionError(
                f"{name} has an error of {np.max(error):.3g}: {actual}, expected {expected}"
            )

    def check_order(g: Function, name: str, order: int) -> None:
        v = rng.standard_normal(point.shape)
        value, tangent = jvp(g, point, v)
        if value.dtype == np.float32:
            raise TypeError("gradcheck needs float64 throughout; call model.to(np.float64) first")
        u = rng.standard_normal(value.shape)
        after, before = (as_tensor(g(tensor(point + h * v))).array for h in (step, -step))
        magnitude = float(np.max(np.abs(value.array), initial=0.0))
        difference = (after - before) / (2 * step)
        assert_close(f"forward mode on {name}", tangent.array, difference, magnitude)
        projection = np.sum(vjp(g, point)[1](u).array * v)
        assert_close(f"reverse mode on {name}", projection, np.sum(u * tangent.array), magnitude)
        if order > 1:
            for label, derivative in [
                (f"the tangent of {name}", lambda z: jvp(g, z, v)[1]),
                (f"the gradient of {name}", lambda z: vjp(g, z)[1](u)),
            ]:
                try:
                    check_order(derivative, label, order - 1)
                except UntapedRuleError as error:
                    raise AssertionError(f"{label} has no derivative: {error}") from error

    with no_grad():
        if any(isinstance(leaf, Tensor) for leaf in leaves):
            vjp(f, x)  # raises if `f` reads `x` from a closure, which the copy `point` would hide
        check_order(evaluate_flat, "f", order)
    return True
