"""Primitives with several results, such as a matrix factorization."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import ops
from .context import context
from .primitive import Primitive, Rule, Value
from .promotion import promote
from .tensor import Tensor

type RuleTable = Sequence[Sequence[Rule | None]]


class MultiOutputPrimitive(Primitive):
    """An operation whose `forward` returns a tuple of arrays, and which is evaluated once.

    Derivatives are linear in the incoming ones, so each result has rules of its own, and the passes
    over the tape add up their terms.

    Args:
        name: The name in error messages and printed graphs.
        forward: `forward(*arrays, **params)` returns the results.
        vjp: For each result, a rule for each input: `rule(g, results, *inputs, **params)`, where
            g is that result's gradient. A result with no rules is a constant.
        jvp: The same, where the first argument is that input's tangent.
        core_ndims: As in `Primitive`.

    >>> sincos = MultiOutputPrimitive(
    ...     "sincos",
    ...     lambda x: (np.sin(x), np.cos(x)),
    ...     vjp=[[lambda g, ys, x: g * ys[1]], [lambda g, ys, x: -g * ys[0]]],
    ... )
    >>> sincos(0.0)
    (tensor(0.), tensor(1.))
    """

    has_multiple_outputs = True

    def __init__(
        self,
        name: str,
        forward: Callable[..., Sequence[np.ndarray]],
        vjp: RuleTable = (),
        jvp: RuleTable = (),
        *,
        core_ndims: Sequence[int] | None = None,
    ) -> None:
        super().__init__(name, forward, core_ndims=core_ndims)
        self._result_primitives = []  # each stands for one result on the tape
        for index in range(max(len(vjp), len(jvp))):
            rules = [list(map(_adapt_rule, t[index])) if index < len(t) else () for t in (vjp, jvp)]
            result = Primitive(f"{name}[{index}]", forward, *rules)
            result.is_builtin = False  # so that no cached graph depends on its sibling results
            self._result_primitives.append(result)

    def __call__(self, *inputs: Value, **params: object) -> tuple[Tensor, ...]:  # type: ignore[override]
        return self.apply(promote(*inputs), params)

    def apply(self, inputs: tuple[Tensor, ...], params: dict[str, Any]) -> tuple[Tensor, ...]:  # type: ignore[override]
        arrays, results = [x.array for x in inputs], self.evaluate(inputs, params)
        if context.grad_enabled and any(x.requires_grad for x in inputs):
            for y, op in zip(results, self._result_primitives):
                if op.differentiable and y.dtype.kind == "f":
                    y.requires_grad, y.op, y.inputs, y.arrays = True, op, inputs, arrays
                    y.params = {"results": results, "params": params}
        return tuple(map(ops.copy, results))  # a write into one cannot change another's rules


def _adapt_rule(rule: Rule | None) -> Rule | None:
    def apply_rule(
        derivative: Value, y: Value, *inputs: Value, results: Sequence[Tensor], params: dict
    ) -> Value:
        assert rule is not None
        values = results if isinstance(y, Tensor) else [x.array for x in results]
        return rule(derivative, tuple(values), *inputs, **params)

    return rule and apply_rule
