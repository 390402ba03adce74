"""Detection of a user's derivative rule that computes outside the tape.

Such a rule gives the right first derivative, but its own derivative would silently be wrong. To
detect it, perturb the values that it uses outside the tape, and test whether its result changes.
"""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from . import ops
from .context import context, override_context
from .primitive import Primitive, Rule, SliceGradient, Value
from .tensor import Tensor, as_tensor, wrap_array
from .traversal import sort_topologically


class UntapedRuleError(NotImplementedError):
    """A derivative rule that computes outside the tape was differentiated."""


def apply_rule(rule: Rule, y: Tensor, derivative: Value, operands: Sequence[Value]) -> Value:
    """Apply a `rule` of the node `y`. If it is a user's rule that computes outside the tape, the
    result has the same value, and raises `UntapedRuleError` when it is differentiated."""
    if not context.grad_enabled or operands[0] is not y or y.op is None or y.op.is_builtin:
        return rule(derivative, *operands, **y.params)
    # New nodes, so that a dependency through `derivative` is not mistaken for one on an operand.
    arguments = [ops.identity(x) for x in (derivative, *operands)]
    reads = []

    def record_read(array: np.ndarray) -> np.ndarray:
        reads.append(array)
        return array

    with override_context(read_hook=record_read):
        term = rule(*arguments, **y.params)
    if type(term) is SliceGradient:
        return term
    term = as_tensor(term)
    is_constant = set(sort_topologically([term], set(arguments))).isdisjoint(arguments[1:])
    if not (reads or is_constant) or not _varies_outside_tape(
        rule, y, arguments, term, is_constant
    ):
        return term

    def raise_error(*values: Value) -> NoReturn:
        raise UntapedRuleError(
            f"a derivative rule of {y.op} computes outside the tape (with .numpy(), .item() "
            "or .detach()), so it cannot be differentiated. Write the rule with operators and "
            "NumPy's or minigrad's functions on its arguments."
        )

    rules = [raise_error] * (1 + len(arguments))
    return Primitive("untaped_rule", lambda x, *_: x, rules, rules).apply((term, *arguments), {})


def _varies_outside_tape(
    rule: Rule, y: Tensor, arguments: list[Tensor], term: Tensor, is_constant: bool
) -> bool:
    """Return whether an entry of the result `term` of `rule` changes with the values that leave
    the tape: those that it reads or, if `term` is constant on the tape, all its operands.

    It must change in both directions; the rule of a piecewise linear function does not.
    """
    epsilon = float(np.finfo(y.dtype).eps)
    rounding_error = 64 * epsilon * abs(term.array).max(initial=0, where=np.isfinite(term.array))
    has_changed = np.ones(term.shape, bool)
    for step in -(epsilon ** (1 / 3)), epsilon ** (1 / 3):

        def perturb(array: np.ndarray, step: float = step) -> np.ndarray:
            return np.asarray(array + step * (abs(array) + 1))

        g, *operands = arguments
        if is_constant:
            operands = [wrap_array(perturb(x.array)) if x.requires_grad else x for x in operands]
        with override_context(read_hook=perturb, tracer=None):
            change = as_tensor(rule(g, *operands, **y.params)).array - term.array
        has_changed &= abs(change) > rounding_error
    return bool(has_changed.any())
