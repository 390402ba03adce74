"""Products of 0 with NaN or ∞ in the chain rule. A first reading of the engine can skip this file.

Elementwise rules take such a product as 0 (see `multiply_no_nan`), and matrix products take it as
NaN. These defaults are wrong in three cases:

- The gradient of an unselected `where` branch is 0, also in a matrix product with NaN operands.
- In sqrt(x)**2 at 0, the outer partial derivative vanishes at exactly the point where the inner
  one is infinite. The product is indeterminate, so it must be NaN.
- In norm(x)**2 or abs(x)**2 at 0, the same happens to the second derivative, which has a limit.

The cases are found from the primitives on the tape, so other tapes get no additional operations.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from . import ops
from .context import context, enable_grad, no_grad
from .ops import affine_p, euclidean_norm, matmul_p, restore_axes, where_p
from .primitive import (
    Elementwise,
    JointPrimitive,
    Linear,
    Primitive,
    Reduction,
    Rule,
    Value,
    multiply_no_nan,
)
from .tensor import Tensor
from .traversal import DerivativeAccumulator
from .user_rules import apply_rule

type ForwardPass = Callable[[dict[Tensor, Tensor], list[Tensor]], list[Tensor | None]]

# Where a partial derivative of one of these is 0, it is 0 in a neighborhood too.
_SELECTIONS: set[Primitive] = {
    where_p, ops.select_p, ops.relu, ops.maximum, ops.minimum, ops.max_p, ops.min_p, multiply_no_nan
}  # fmt: skip


def _mark_indeterminate(term: Value, slope: Value, weight: Value) -> Value:
    """Return `term`, with NaN where it is 0 despite a non-finite `slope` of nonzero `weight`."""
    return np.where((term == 0) & ~np.isfinite(slope) & (weight != 0), np.nan, term)


mark_indeterminate = Elementwise("mark_indeterminate", _mark_indeterminate, 1, None, None)

# x, with 0 instead of each non-finite entry whose `use_count` is 0. Derivatives that pass through
# it are filtered in the same way, so an unused entry contributes no NaN at any order.
zero_unused: Elementwise = Elementwise(
    "zero_unused", lambda x, use_count: np.where((use_count != 0) | np.isfinite(x), x, 0), 1, None
)
zero_unused.vjp = zero_unused.jvp = (
    lambda g, y, x, use_count: zero_unused.apply_in_rule(g, use_count),
    None,
)


@dataclass
class Safeguards:
    """The state of a reverse pass over `path` that needs more than each primitive's rule."""

    path: list[Tensor]
    masked_products: set[Tensor]
    singular_nodes: set[Tensor]
    # The gradient that each singular node would have if no partial derivative vanished. Only its
    # zeros matter. A missing weight equals the gradient.
    weights: DerivativeAccumulator
    run_forward_pass: ForwardPass

    def apply_vjp(
        self, rule: Rule, y: Tensor, i: int, g: Value, operands: Sequence[Value]
    ) -> Value:
        """Return the contribution of the gradient `g` of `y` to its input `i`."""
        if y in self.masked_products:
            term = _apply_masked_vjp(y, i, g, operands)
        else:
            term = apply_rule(rule, y, g, operands)
        if (y.op is euclidean_norm or y.op is ops.abs) and getattr(g, "requires_grad", False):
            term = self._add_curvature_at_zero(y, g, term)
        if y in self.singular_nodes:
            weight = self.weights.get_total(y)
            partial = y.op.partials[i] if y.op is not None and y.op.is_singular else None
            if weight is not None and callable(partial):
                term = mark_indeterminate.apply_in_rule(term, partial(*operands), weight)
            if y.inputs[i] in self.singular_nodes:
                with no_grad():
                    self._propagate_weight(rule, y, i, g, operands)
        return term

    def _propagate_weight(
        self, rule: Rule, y: Tensor, i: int, g: Value, operands: Sequence[Value]
    ) -> None:
        x, weight = y.inputs[i], self.weights.get_total(y)
        if _can_vanish(y, self.singular_nodes):
            weight = g if weight is None else np.logical_or(weight, g).astype(g.dtype)
            if _is_bilinear(y.op):
                weight = rule(weight, *[np.ones(z.shape, z.dtype) for z in operands], **y.params)
            elif _is_reduction(y.op):
                weight = restore_axes(weight, x, y.params["axis"])
                weight = ops.broadcast.apply_in_rule(weight, shape=x.shape)
            elif not isinstance(y.op, Elementwise):
                return
        elif weight is None:
            return
        else:
            weight = rule(weight, *operands, **y.params)
        self.weights.add(x, ops.unbroadcast(weight, x.shape))

    def _add_curvature_at_zero(self, r: Tensor, g: Tensor, term: Tensor) -> Tensor:
        """Complete the gradient `term` = (g / r) x of r = ‖x‖ or r = |x| where g = r = 0.

        By L'Hôpital's rule, g / r tends to dg/dr there. The added term is 0, but its derivative is
        the Hessian of a smooth function of r: 2I for r².
        """
        if context.tracer is None and r.array.all():
            return term
        (x,) = r.inputs
        copies = [y for y in self.path if y.op is r.op and _is_same_expression(y, r)]
        with suppress(NotImplementedError), no_grad():  # raised again if `term` is differentiated
            (slope,) = self.run_forward_pass(dict.fromkeys(copies, ops.ones_like(r)), [g])
            if slope is not None:
                limit = ops.select((r == 0) & (g == 0), slope, 0)
                limit = restore_axes(limit, x, r.params.get("axis", ()))
                with enable_grad():
                    return term + multiply_no_nan(limit, x)
        return term


def _is_same_expression(a: Tensor, b: Tensor, depth: int = 4) -> bool:
    """Return whether `a` and `b` apply the same operations, at most `depth` deep, to the same
    variables and equal constants, as the two factors of abs(x - 1) * abs(x - 1) do."""
    if a is b or not (a.requires_grad or b.requires_grad):
        return a is b or np.array_equal(a.array, b.array)
    if not depth or a.op is None or a.op is not b.op or not a.op.is_builtin or not a.inputs:
        return False
    return a.params == b.params and all(
        _is_same_expression(x, y, depth - 1) for x, y in zip(a.inputs, b.inputs)
    )


def create_safeguards(
    seeds: DerivativeAccumulator, path: list[Tensor], is_masked: bool, run_forward_pass: ForwardPass
) -> Safeguards | None:
    """Return the safeguards of a reverse pass, or None for the common case that needs none.

    `is_masked` is whether the `seeds` have already passed through a `where`.
    """
    primitives = {y.op for y in path if y.op is not None}
    masked: set[Tensor] = set()
    # A path with `zero_unused` is the derivative of a masked product.
    if is_masked or zero_unused in primitives:
        masked = _find_masked_products(path, set())
    elif where_p in primitives:
        masked = _find_masked_products(path, set(seeds))
    singular = find_singular_nodes(path) if [op for op in primitives if op.is_singular] else set()
    if not (masked or singular or seeds.taped):
        return None
    weights = DerivativeAccumulator({}, seeds.taped)
    return Safeguards(path, masked, singular, weights, run_forward_pass)


def _find_masked_products(path: Sequence[Tensor], unmasked: set[Tensor]) -> set[Tensor]:
    """Return the bilinear nodes of `path` that reach the nodes `unmasked` only through `where`."""
    for y in reversed(path):
        if y in unmasked and y.op is not None and y.op is not where_p:
            unmasked.update(y.inputs)
    return {y for y in path if y not in unmasked and _is_bilinear(y.op)}


def _is_reduction(op: Primitive | None) -> bool:
    return op is euclidean_norm or isinstance(op, Reduction)


def _is_bilinear(op: Primitive | None) -> bool:
    return op is affine_p or (type(op) is Linear and len(op.vjp) == 2 and all(op.vjp))


def _apply_masked_vjp(node: Tensor, index: int, g: Value, operands: Sequence[Value]) -> Value:
    """Return the gradient of input `index` of a bilinear `node`, ignoring the non-finite entries
    of the other input that affect only results whose gradient `g` is 0."""
    assert node.op is not None
    rules: Sequence[Rule] = node.op.vjp  # type: ignore[assignment]
    y, *inputs = operands
    if index == 2 or type(g) is np.ndarray:  # index 2 is a bias, which is not a factor
        term = rules[index](g, *operands, **node.params)
        if index == 2 or np.isfinite(term).all():
            return term
    is_used = (g != 0).astype(g.dtype)

    def count_uses(i: int) -> Value:
        if node.op is matmul_p:
            return is_used.sum(-1 - i, keepdims=True)
        if node.op is affine_p:
            return is_used.sum(1 - i).reshape(-1, 1)
        return rules[i](is_used, y, *[np.ones(x.shape, x.dtype) for x in inputs], **node.params)

    inputs[1 - index] = zero_unused.apply_in_rule(inputs[1 - index], count_uses(1 - index))
    term = rules[index](g, y, *inputs, **node.params)
    if isinstance(term, Tensor) and term.requires_grad:  # filter the next pass's gradient too
        return zero_unused.apply_in_rule(term, count_uses(index))
    return term


def find_singular_nodes(path: Sequence[Tensor]) -> set[Tensor]:
    """Return the nodes of `path` whose derivative may be infinite at a singularity, such as that
    of `sqrt` at 0.

    A trace must hold for all values, so it includes every singular primitive. Tracking a product
    doubles the cost of its gradient, so in a trace the search stops at most of them.
    """
    nodes: set[Tensor] = set()
    is_traced = context.tracer is not None
    for y in path:
        if (op := y.op) is None:
            continue
        if (op.is_singular and (is_traced or _has_infinite_partial(y))) or (
            not nodes.isdisjoint(y.inputs) and not (is_traced and _ends_traced_search(y))
        ):
            nodes.add(y)
    return nodes


def _ends_traced_search(y: Tensor) -> bool:
    if y.op is not matmul_p:
        return _is_bilinear(y.op) or isinstance(y.op, JointPrimitive)
    has_singular_factor = any(x.op and x.op.is_singular and x.op.is_builtin for x in y.inputs)
    return 1 not in y.shape[-2:] and not has_singular_factor


def _has_infinite_partial(y: Tensor) -> bool:
    assert isinstance(y.op, Elementwise)
    for x, partial in zip(y.inputs, y.op.partials):
        if x.requires_grad and callable(partial):
            slope = partial(y.array, *y.arrays) if y.op.is_builtin else np.inf
            if np.isinf(slope).any():
                return True
    return False


def _can_vanish(y: Tensor, singular_nodes: Collection[Tensor]) -> bool:
    """Return whether a partial derivative of `y` can be 0 at a singularity but not beside it."""
    assert y.op is not None
    if y.op is ops.multiply or _is_bilinear(y.op):
        return all(x in singular_nodes for x in y.inputs[:2])
    if y.op is ops.divide:
        return y.inputs[1] in singular_nodes
    return y.op.saves_tensors and y.op not in _SELECTIONS and not isinstance(y.op, Linear)


def mark_tangent(y: Tensor, term: Value, t: Value, singular_nodes: Collection[Tensor]) -> Value:
    """Return the tangent `term` of `y`, with NaN where it is the product of an infinite input
    tangent `t` and a partial derivative that vanished."""
    if not _can_vanish(y, singular_nodes):
        return term
    if _is_reduction(y.op):
        t = abs(t).sum(y.params["axis"]).reshape(y.shape)
    elif not isinstance(y.op, Elementwise):
        return term
    return mark_indeterminate.apply_in_rule(term, t, t)
