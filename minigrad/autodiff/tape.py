"""The forward pass and the reverse pass over the tape.

The reverse pass propagates gradients from outputs to inputs; the forward pass propagates tangents
from inputs to outputs. Each has its own map from Tensor to derivative, so nested derivatives cannot
interfere. Neither is recursive, so only memory limits the length of a tape.

A pass that is recorded on the tape or traced computes with Tensors, and any other with arrays.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from . import indeterminate, ops
from .context import context, no_grad
from .primitive import JointPrimitive, Primitive, SliceGradient, Value
from .tensor import (
    GradientError,
    Tensor,
    as_tensor,
    find_modified_operand,
    latest_version,
    wrap_array,
)
from .traversal import DerivativeAccumulator, sort_topologically
from .user_rules import apply_rule


@np.errstate(all="ignore")  # an unselected branch may hold infinities, which the rules mask
def run_forward_pass(
    seeds: Mapping[Tensor, Tensor], outputs: Sequence[Tensor], *, mark_singularities: bool = False
) -> list[Tensor | None]:
    """Return Σ J t for each of `outputs`, or None for one that depends on no seed.

    Args:
        seeds: The tangent t of each input.
        outputs: The Tensors to differentiate.
        mark_singularities: Whether indeterminate tangents become NaN (see `indeterminate`).
            Curvature products omit this check, because the gradient has had it.
    """
    tangents = DerivativeAccumulator(seeds, _is_recording())
    path = [y for y in sort_topologically(outputs, seeds) if y.op is not None and y not in seeds]
    singular_nodes = indeterminate.find_singular_nodes(path) if mark_singularities else ()
    for y in path:
        assert y.op is not None
        if isinstance(y.op, JointPrimitive):
            _push_forward_jointly(y.op, y, tangents, path)
            continue
        for i, x in enumerate(y.inputs):
            if (t := tangents.get_total(x)) is None:
                continue
            if i >= len(y.op.jvp):
                raise _create_missing_rule_error(y.op, "jvp", i)
            if (rule := y.op.jvp[i]) is not None:
                term = apply_rule(rule, y, t, _get_operands(y, tangents.taped))
                if x in singular_nodes and y in singular_nodes:
                    term = indeterminate.mark_tangent(y, term, t, singular_nodes)
                if type(term) is not SliceGradient and term.shape != y.array.shape:
                    term = ops.broadcast.apply_in_rule(term, shape=y.array.shape)
                tangents.add(y, term)
    return tangents.get_tensors(outputs)


def _push_forward_jointly(
    op: JointPrimitive, node: Tensor, tangents: DerivativeAccumulator, path: list[Tensor]
) -> None:
    if known := {x: t for x in node.inputs if (t := tangents.get_total(x)) is not None}:
        results = [y for y in path if y.inputs and y.inputs[0] is node]
        pairs = zip(results, op.push_forward(known, results))
        tangents.update((y, t) for y, t in pairs if t is not None)


def run_reverse_pass(
    seeds: Mapping[Tensor, Tensor],
    inputs: Sequence[Tensor],
    taped: bool = True,
    *,
    is_masked: bool = False,
) -> list[Tensor | None]:
    """Return Σ Jᵀ g for each of `inputs`, or None for one on which no seed depends.

    Args:
        seeds: The gradient g of each output.
        inputs: The Tensors to differentiate by. They count as independent variables.
        taped: If False, the results are not recorded on the tape, as under `no_grad`.
        is_masked: Whether the seeds have already passed through a `where`.
    """
    required = set(inputs)
    path = []
    for y in sort_topologically(seeds, required):
        if y.op is not None and y not in required and not required.isdisjoint(y.inputs):
            required.add(y)
            path.append(y)
    gradients = DerivativeAccumulator(seeds, taped and _is_recording())
    _propagate_gradients(gradients, path, required, is_masked)
    return gradients.get_tensors(inputs)


def create_seed_gradient(y: Tensor) -> Tensor:
    """Return ∂y/∂y = 1 for a Tensor `y` with one element: the seed of a reverse pass."""
    return wrap_array(np.array(1, y.array.dtype, ndmin=y.array.ndim))


@np.errstate(all="ignore")
def _propagate_gradients(
    gradients: DerivativeAccumulator,
    path: list[Tensor],
    required: Collection[Tensor],
    is_masked: bool = False,
) -> None:
    taped, slices, version = gradients.taped, gradients.slices, latest_version[0]
    safeguards = indeterminate.create_safeguards(gradients, path, is_masked, run_forward_pass)
    for y in reversed(path):
        if slices and y in slices:
            if isinstance(y.op, JointPrimitive):
                for x, term in y.op.pull_back({key[0]: g for g, key in slices.pop(y)}, required):
                    gradients.add(x, term)
                continue
            gradients.get_total(y)
        if (op := y.op) is None or (g := gradients.pop(y, None)) is None:
            continue
        needs_lookup = taped or version > y.sequence_number
        operands = _get_operands(y, taped) if needs_lookup else (y.array, *y.arrays)
        for i, x in enumerate(y.inputs):
            if x not in required:
                continue
            try:
                rule = op.vjp[i]
            except IndexError:
                raise _create_missing_rule_error(op, "vjp", i) from None
            if rule is None:
                continue
            if safeguards is None:
                term = rule(g, *operands, **y.params)
            else:
                term = safeguards.apply_vjp(rule, y, i, g, operands)
            array = x.array
            if type(term) is not SliceGradient and term.shape != array.shape:
                term = ops.unbroadcast(term, array.shape)
            if type(term) is np.ndarray and term.dtype is array.dtype and not taped:
                gradients[x] = gradients[x] + term if x in gradients else term  # the fast path
            else:
                gradients.add(x, term)


def _create_missing_rule_error(op: Primitive, rule_name: str, i: int) -> Exception:
    return NotImplementedError(f"the primitive {op.name} has no {rule_name} rule for its input {i}")


def _is_recording() -> bool:
    return context.grad_enabled or context.tracer is not None


def _get_operands(y: Tensor, taped: bool) -> tuple[Value, ...]:
    """Return the arguments of the rules of `y`: `y` and its inputs, which must be unmodified."""
    if latest_version[0] > y.sequence_number and (x := find_modified_operand(y)) is not None:
        assert y.op is not None
        raise GradientError(
            f"a Tensor of shape {x.shape} changed after `{y.op.name}` read it, so the "
            "derivative would be wrong. Compute the loss again after updating it."
        )
    return (y, *y.inputs) if taped else (y.array, *y.arrays)


def backward(output: Tensor, gradient: Tensor | ArrayLike | None = None) -> None:
    """Run the reverse pass from `output`, seeded with `gradient`, and add to each leaf's `grad`."""
    if not output.requires_grad:
        raise GradientError(
            "backward() needs a Tensor computed from one with requires_grad=True, outside no_grad"
        )
    if gradient is not None:
        seed = as_tensor(gradient, output.dtype)
        if seed.shape != output.shape:
            raise ValueError(f"the gradient has shape {seed.shape}, the Tensor {output.shape}")
    elif output.array.size == 1:
        seed = create_seed_gradient(output)
    else:
        raise ValueError(f"backward() needs a single number, not shape {output.shape}: use .sum()")

    tape = sort_topologically([output])
    if context.tracer is not None:
        return _trace_backward(output, seed, [x for x in tape if x.op is None])
    gradients = DerivativeAccumulator({output: seed}, taped=False)
    _propagate_gradients(gradients, tape, set(tape))
    for leaf in list(gradients.slices):
        gradients.get_total(leaf)
    for leaf, g in gradients.items():  # only leaves are left
        # Copy, so that writing to one leaf's gradient cannot change another's.
        total = np.array(g, order="C") if leaf.grad is None else _accumulate_gradient(leaf, g)
        leaf.grad = wrap_array(total)


@no_grad()
def _trace_backward(output: Tensor, seed: Tensor, leaves: list[Tensor]) -> None:
    assert context.tracer is not None
    context.tracer.record_backward(output, leaves)
    for leaf, g in zip(leaves, run_reverse_pass({output: seed}, leaves)):
        if g is not None:
            leaf.grad = g.copy() if leaf.grad is None else as_tensor(leaf.grad, g.dtype) + g


def _accumulate_gradient(leaf: Tensor, g: np.ndarray) -> np.ndarray:
    """Return `g` plus `leaf.grad`, which the user may have assigned."""
    old = as_tensor(leaf.grad, g.dtype).array
    if old.shape != g.shape:
        raise ValueError(f"a Tensor of shape {g.shape} has a gradient of shape {old.shape}")
    return np.asarray(old + g, order="C")
