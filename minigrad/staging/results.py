"""The derivatives of a compiled call's results, for a caller that goes on to call `backward`.

Compiled code keeps no tape. So a first derivative is another compiled function, which repeats the
call and runs the reverse pass. Any other derivative repeats the call in Python.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from ..autodiff import Tensor, as_tensor, ops
from ..autodiff.context import context, enable_grad, no_grad, override_context
from ..autodiff.primitive import Primitive, Value, VariadicRules
from ..autodiff.random import RandomState
from ..autodiff.tape import run_forward_pass, run_reverse_pass
from ..autodiff.tensor import GradientError, wrap_array
from ..autodiff.tree import Structure, flatten_tree, unflatten_tree
lazy from .jit import JittedFunction  # which uses this module

if TYPE_CHECKING:
    from .plan import Call, Plan


class Dependencies(NamedTuple):
    """The Tensors that a result is computed from. An integer is the index of an argument."""

    differentiable: list[Tensor | int]
    constant: list[Tensor | int]


def attach_tape(plan: Plan, call: Call, results: Sequence[Tensor]) -> None:
    """Make each differentiable result a node on the tape. With no dependencies, its rules raise."""
    leaves = [wrap_array(x.copy("K")) if type(x) is np.ndarray else x for x in call.leaves]
    record = _CallRecord(plan, call.replace_leaves(leaves))
    for index, dependencies in plan.dependencies.items():
        y = results[index]
        if dependencies is None:
            y.op, y.inputs, y.params = _STEP_RESULT, (_PLACEHOLDER,), {}
        else:
            inputs, constants = (_resolve_arguments(xs, leaves) for xs in dependencies)
            # The constants are inputs only so that a later write into one is detected.
            y.op, y.inputs = _RESULT, (*dict.fromkeys(inputs), *[x.detach() for x in constants])
            y.params = {"record": record, "index": index, "inputs": list(dict.fromkeys(inputs))}
        y.requires_grad, y.arrays = True, [x.array for x in y.inputs]


def _resolve_arguments(tensors: Sequence[Tensor | int], leaves: Sequence[Any]) -> list[Tensor]:
    return [leaves[x] if isinstance(x, int) else x for x in tensors]


class _CallRecord:
    """What it takes to repeat one call, and the rules of its results."""

    def __init__(self, plan: Plan, call: Call) -> None:
        self.plan, self.call, self.key = plan, call, None if plan.key is None else plan.key.copy()
        self._seed: Value = None
        self._gradients: dict[tuple[int, int], Tensor | None] = {}  # by result and by input

    def apply_vjp(self, i: int, g: Value, index: int, inputs: list[Tensor]) -> Value:
        if g is not self._seed or (index, i) not in self._gradients:  # one pass serves all inputs
            self._check_guard()
            gradients = self._run_reverse_pass(g, index, inputs)
            self._seed, self._gradients = g, {(index, j): x for j, x in enumerate(gradients)}
        return _convert_term(self._gradients.pop((index, i)), inputs[i], g)

    def apply_jvp(self, i: int, t: Value, index: int, inputs: list[Tensor]) -> Value:
        y = self._results[index]
        return _convert_term(run_forward_pass({inputs[i]: as_tensor(t)}, [y])[0], y, t)

    def _run_reverse_pass(
        self, g: Value, index: int, inputs: list[Tensor]
    ) -> Sequence[Tensor | None]:
        plan, dependencies = self.plan, self.plan.dependencies[index]
        assert dependencies is not None
        is_aliased = len(inputs) < len(dependencies.differentiable)
        if isinstance(g, Tensor) or self.key is not None or is_aliased or context.needs_tape():
            return run_reverse_pass(
                {self._results[index]: as_tensor(g)}, inputs, isinstance(g, Tensor)
            )
        if index not in plan.pullbacks:
            options = plan.function, self.call.structure, index, dependencies.differentiable
            plan.pullbacks[index] = JittedFunction(
                functools.partial(_pull_back, *options), is_builtin=True
            )
        return plan.pullbacks[index](g, *self.call.leaves)

    @functools.cached_property
    def _results(self) -> list[Tensor]:
        self._check_guard()
        state = None if self.key is None else RandomState(wrap_array(self.key))
        # As in a transform, the operations that it calls stay on the tape.
        with override_context(grad_enabled=True, random_state=state, in_transform=True):
            return flatten_tree(self.call.run_in_python(self.plan.function))[0]

    def _check_guard(self) -> None:
        if not self.plan.guard.holds():
            raise GradientError(
                "a variable that a jitted function reads has changed since the call, so its result "
                "cannot be differentiated. Call the function again."
            )


def _pull_back(
    function: Callable[..., Any],
    structure: Structure | None,
    index: int,
    inputs: list[Tensor | int],
    g: Tensor,
    *leaves: Any,
) -> list[Tensor | None]:
    args, kwargs = (leaves, {}) if structure is None else unflatten_tree(structure, leaves)
    with enable_grad():
        tensors = _resolve_arguments(inputs, leaves)
        y = flatten_tree(function(*args, **kwargs))[0][index]
    with no_grad():
        return run_reverse_pass({y: g}, tensors)


def _convert_term(term: Tensor | None, like: Tensor, derivative: Value) -> Value:
    term = ops.zeros_like(like) if term is None else term
    return term if isinstance(derivative, Tensor) else term.array


_RESULT = Primitive(
    "jit_result",
    NotImplemented,  # type: ignore[arg-type]
    VariadicRules(lambda i, g, *values, record, **params: record.apply_vjp(i, g, **params)),
    VariadicRules(lambda i, t, *values, record, **params: record.apply_jvp(i, t, **params)),
)


def _refuse_derivative(*values: Value) -> NoReturn:
    raise GradientError(
        "this Tensor is a result of a jitted function that calls backward() or step(), so it has "
        "no tape. Call backward() within that function, or compute the Tensor again."
    )


_STEP_RESULT = Primitive(
    "jit_step_result", NotImplemented, [_refuse_derivative], [_refuse_derivative]
)  # type: ignore[arg-type]
_PLACEHOLDER = Tensor(0.0, requires_grad=True)
