"""Primitives: operations that are declared together with their derivative rules.

A primitive y = f(x₀, x₁, ...) has two rules for each input xᵢ, whose Jacobian is Jᵢ:

    jvp: maps a tangent t of xᵢ to Jᵢ t       (used by the forward pass)
    vjp: maps a gradient g of y to Jᵢᵀ g      (used by the reverse pass)

Most primitives derive both rules from one declaration: `Elementwise` and `Reduction` from the
partial derivatives, and `Linear` from the transpose.

Rules use operators and NumPy's or minigrad's functions, which accept both Tensors and arrays. A
pass that is recorded on the tape or traced passes Tensors to the rules; any other passes arrays.
Rules may ignore broadcasting: the passes sum or broadcast each result to the required shape.
"""

import functools
import math
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from .context import Params, context
from .promotion import Operand, as_floating, promote
from .tensor import Tensor, as_tensor, wrap_array

type Rule = Callable[..., Any]
type Value = Any  # a Tensor, or the array inside one


class SliceGradient(NamedTuple):
    """A derivative that is zero outside `key`. A pass scatters all the slices of a node at once, so
    slicing a sequence into T steps costs O(T) rather than O(T²).
    """

    values: Value
    key: tuple[Any, ...]


class VariadicRules(Sequence[Rule]):
    """The rules of a primitive with any number of inputs: `rule(i, ...)` serves input i."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule

    def __len__(self) -> int:
        return sys.maxsize

    def __getitem__(self, i: Any) -> Any:
        return functools.partial(self.rule, i)


class Primitive:
    """An operation with explicit rules.

    `forward(*arrays, **params)` computes it on NumPy arrays. `vjp` and `jvp` hold one rule for
    each input, `rule(g, y, *inputs, **params)`, or None for an input that has no derivative.
    With no rules at all, the result is a constant: a comparison, say.

    The compiler traces `forward` on Tensors, unless it has rules for the primitive. If `forward`
    needs real arrays, compiled code calls it in Python.

    `core_ndims` declares that `forward` and the rules broadcast over leading axes, as `np.matmul`
    does. It holds the number of trailing axes that are not broadcast, for each input. `vmap` then
    applies the primitive once, instead of to each example.
    """

    partials: Sequence[Rule | float | None] = ()  # of an `Elementwise`
    is_singular = False  # whether a partial derivative can be infinite at a finite input
    has_multiple_outputs = False
    is_builtin: bool  # whether minigrad declares it, so that its rules are known to be pure

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        self = super().__new__(cls)
        self.is_builtin = sys._getframe(1).f_globals.get("__name__", "").startswith("minigrad.")
        return self

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any],
        vjp: Sequence[Rule | None] = (),
        jvp: Sequence[Rule | None] = (),
        *,
        view: bool = False,  # the result shares its input's storage
        saves_tensors: bool = True,  # the rules look at the values of the inputs or the result
        core_ndims: Sequence[int] | None = None,
    ) -> None:
        self.name, self.forward, self.vjp, self.jvp = name, forward, vjp, jvp
        self.view, self.saves_tensors, self.core_ndims = view, saves_tensors, core_ndims
        self.differentiable = len(vjp) > 0 or len(jvp) > 0

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"

    def __call__(self, *inputs: Operand, **params: Any) -> Tensor:
        """Apply to Tensors, arrays or numbers."""
        if len(inputs) != 1 or not isinstance(inputs[0], Tensor):
            return self.apply(self._promote_inputs(inputs), params)
        return self.apply((inputs[0],), params)

    def _promote_inputs(self, inputs: Sequence[Operand]) -> tuple[Tensor, ...]:
        # A ufunc would take one more operand as `out`, and overwrite it.
        if len(inputs) > (count := getattr(self.forward, "nin", math.inf)):
            raise TypeError(f"{self.name} takes {count} operand(s), not {len(inputs)}")
        return promote(*inputs)

    def apply_in_rule(self, *values: Value, **params: Any) -> Value:
        """Apply within a derivative rule: return a Tensor for Tensors, and an array for arrays."""
        for x in values:
            if type(x) is not np.ndarray and isinstance(x, Tensor):
                return self.apply(tuple(map(as_tensor, values)), params)
        return self.forward(*values, **params)

    def apply(self, inputs: tuple[Tensor, ...], params: dict[str, Any]) -> Tensor:
        """Compute the result and record it on the tape. Every operation calls this."""
        arrays, needs_gradient = [], False
        for x in inputs:
            arrays.append(x.array)
            if x.requires_grad:
                needs_gradient = True
        if context.tracer is None:  # `evaluate`, inlined for speed
            result = self.forward(*arrays, **params) if params else self.forward(*arrays)
            out = wrap_array(result if type(result) is np.ndarray else np.asarray(result))
        else:
            out = context.tracer.process_primitive(self, inputs, params)
        if self.view:
            out.base = inputs[0] if inputs[0].base is None else inputs[0].base
        if needs_gradient and self.differentiable and context.grad_enabled:
            out.requires_grad = True
            out.op, out.inputs, out.arrays, out.params = self, inputs, arrays, params
        return out

    def evaluate(self, inputs: Sequence[Tensor], params: Params) -> Any:
        """Compute the result, or a tuple of them, without recording it on the tape."""
        if context.tracer is not None:
            return context.tracer.process_primitive(self, inputs, params)
        result = self.forward(*[x.array for x in inputs], **params)
        if self.has_multiple_outputs:
            return tuple([wrap_array(np.asarray(x)) for x in result])
        return wrap_array(np.asarray(result))

    def apply_binary(self, a: Value, b: Value) -> Tensor:
        """Return `self(a, b)`, with fast paths for the common operands of operators."""
        if type(b) is float or type(b) is int:
            if (dtype := a.array.dtype).kind == "f":
                return self.apply((a, wrap_array(np.array(b, dtype))), {})
        elif type(a) is float or type(a) is int:
            if (dtype := b.array.dtype).kind == "f":
                return self.apply((wrap_array(np.array(a, dtype)), b), {})
        elif isinstance(a, Tensor) and isinstance(b, Tensor) and a.array.dtype is b.array.dtype:
            return self.apply((a, b), {})
        return self(a, b)


class JointPrimitive(Primitive):
    """An operation, such as a loop, whose results and inputs are differentiated all at once.

    Its node on the tape has no value. Each result is a node that has this node as its only input.
    """

    def pull_back(
        self, gradients: Mapping[Tensor, Tensor], required: Collection[Tensor]
    ) -> Sequence[tuple[Tensor, Tensor]]:
        """Return terms of the gradients of the `required` inputs, given those of some results."""
        raise NotImplementedError

    def push_forward(
        self, tangents: Mapping[Tensor, Tensor], results: Sequence[Tensor]
    ) -> Sequence[Tensor | None]:
        """Return the tangents of `results`, given those of some inputs."""
        raise NotImplementedError


class Elementwise(Primitive):
    """An operation on each element alone. Its Jacobians are diagonal, so both passes multiply by
    the same partial derivative: `partial(y, *inputs)`, a constant, or None for no derivative.

    >>> cube = Elementwise("cube", lambda x: x * x * x, lambda y, x: 3 * x * x)
    >>> cube(2.0)
    tensor(8.)

    The compiler generates the kernel by calling the same `forward` on SIMD values. `is_singular`
    declares that a partial derivative can be infinite; it is assumed for a user's primitive.
    """

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any],
        *partials: Rule | float | None,
        is_singular: bool = False,
    ) -> None:
        rules = tuple(map(self._create_rule, partials))
        saves_tensors = any(map(callable, partials))
        super().__init__(name, forward, rules, rules, saves_tensors=saves_tensors)
        self.partials = partials
        self.is_singular = is_singular or not self.is_builtin

    @staticmethod
    def _create_rule(partial: Rule | float | None) -> Rule | None:
        if callable(partial):

            def rule(g: Value, *values: Value) -> Value:
                if type(g) is np.ndarray:
                    return _multiply_no_nan(g, partial(*values))
                return multiply_no_nan.apply_in_rule(g, partial(*values))

            return rule
        if partial == 1:
            return lambda g, *values: g
        if partial == -1:
            return lambda g, *values: -g
        return None if partial is None else lambda g, *values: g * partial


class Floating(Elementwise):
    """An `Elementwise` function of real numbers, which converts integer inputs to floats. NumPy
    would compute 8-bit integers in float16, or overflow when negating them.
    """

    def __call__(self, x: Operand, /, *others: Operand) -> Tensor:  # type: ignore[override]
        if not others and isinstance(x, Tensor) and x.array.dtype.kind == "f":
            return self.apply((x,), {})
        return self.apply(tuple(map(as_floating, self._promote_inputs([x, *others]))), {})


class Linear(Primitive):
    """An operation that is linear in each input while the others are fixed, such as a reshape or a
    matrix product. It is its own jvp rule, so it declares only `transposes`, the vjp rules.
    """

    def __init__(
        self, name: str, forward: Callable[..., Any], *transposes: Rule | None, view: bool = False
    ) -> None:
        jvp = [self._create_jvp_rule(i) for i in range(len(transposes))]
        super().__init__(name, forward, transposes, jvp, view=view, saves_tensors=len(jvp) > 1)

    def _create_jvp_rule(self, i: int) -> Rule:
        return lambda t, y, *x, **params: self.apply_in_rule(*x[:i], t, *x[i + 1 :], **params)


class Reduction(Primitive):
    """An operation that reduces the axes `axis` of its input to length 1.
    `partial(y, x, axis)` is ∂y/∂x for each element of x, and serves both passes."""

    def __init__(self, name: str, forward: Callable[..., Any], partial: Rule) -> None:
        def vjp(g: Value, y: Value, x: Value, axis: tuple[int, ...]) -> Value:
            return multiply_no_nan.apply_in_rule(g, partial(y, x, axis))

        def jvp(t: Value, y: Value, x: Value, axis: tuple[int, ...]) -> Value:
            return vjp(t, y, x, axis).sum(axis, keepdims=True)

        super().__init__(name, forward, (vjp,), (jvp,))


def has_nan(x: np.ndarray) -> bool:
    """A sum of squares is the fastest test, but a long dot product would wake BLAS's threads."""
    flat = x if x.ndim == 1 else x.ravel("K")
    return not flat.dot(flat) >= 0 if len(flat) < 4096 else math.isnan(flat.max())


def _multiply_no_nan(a: Value, b: Value) -> Value:
    product = a * b
    # Arrays take a fast path if the product has no NaN. SIMD values are masked unconditionally.
    if type(product) is np.ndarray:
        if not has_nan(product):
            return product
    elif isinstance(product, np.floating) and product == product:
        return product
    if getattr(b, "dtype", None) == np.bool_:
        return np.where(b, a, 0)
    return np.where((a == 0) | (b == 0), 0, product)


# The product in the chain rule: 0 × NaN and 0 × ∞ are 0, so an unselected `where` branch
# contributes nothing. Its own partial derivatives are those of a plain product; masking them too
# would give (exp(x) - 1)² a second derivative of 0 at 0.
multiply_no_nan: Elementwise = Elementwise(
    "multiply_no_nan", _multiply_no_nan, lambda y, a, b: b, lambda y, a, b: a
)
