"""Transforms: higher-order functions that differentiate a function.

They take numbers, arrays, Tensors or trees of them, return Tensors, and nest to any order. A list
of plain numbers is one array.

>>> grad(grad(lambda x: x**3))(2.0)
tensor(12.)
>>> grad(lambda p: p["a"] * p["b"])({"a": 2.0, "b": 3.0})
{'a': tensor(3.), 'b': tensor(2.)}
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from . import ops
from .batching import vmap
from .context import context
from .indeterminate import find_singular_nodes
from .linearization import Argnums, Function, Linearization
from .tape import create_seed_gradient
from .tensor import Tensor, wrap_array
from .tree import Tree, unflatten_tree

__all__ = ["elementwise_grad", "grad", "hessian", "hvp", "jacobian", "jvp", "value_and_grad", "vjp"]

# A Jacobian's passes run under `vmap`, on chunks of unit vectors.
MAX_CHUNK_VALUES = 2**21  # the chunk size times the number of values on the tape
MIN_EAGER_CHUNK_SIZE = 12  # a batched operation has about this many times the overhead of one


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return the function (x, ...) ↦ (f(x, ...), ∇f(x, ...)), which runs one reverse pass.

    Args:
        f: A scalar function.
        argnums: The index of the positional argument x to differentiate by, or a tuple of indices
            for a tuple of gradients. A gradient has the structure and the shapes of its argument.
        has_aux: Whether `f` returns a pair (value, aux), of which `aux` is not differentiated.
            The result is then ((value, aux), gradient).

    Raises:
        GradientError: `f` reads x from a model or a closure instead of from its argument.
        ValueError: The value of `f` is not one number.
    """

    def compute_value_and_gradient(*args: Any, **kwargs: Any) -> tuple[Tree, Tree]:
        linearization = Linearization(f, args, kwargs, argnums, has_aux)
        if not isinstance(y := linearization.get_value(), Tensor) or y.array.size != 1:
            actual = f"shape {y.shape}" if isinstance(y, Tensor) else f"a {type(y).__name__}"
            raise ValueError(
                f"grad needs a function that returns one number, not {actual}. Use jacobian or "
                "elementwise_grad, or sum the result. For a pair (value, aux), pass has_aux=True."
            )
        gradient = linearization.pull_back(create_seed_gradient(y))
        return (y, linearization.get_aux()) if has_aux else y, gradient

    return compute_value_and_gradient


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return the function (x, ...) ↦ ∇f(x, ...), or with `has_aux` the pair (gradient, aux). See
    `value_and_grad`."""
    compute_value_and_gradient = value_and_grad(f, argnums, has_aux)

    def compute_gradient(*args: Any, **kwargs: Any) -> Tree:
        value, gradient = compute_value_and_gradient(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return compute_gradient


def elementwise_grad(f: Function, argnums: Argnums = 0) -> Function:
    """Return the function x ↦ ∇ Σf(x). This is the derivative at each point if `f` maps the
    elements or the rows of x independently, as a model does.
    """
    return grad(lambda *args, **kwargs: ops.sum(f(*args, **kwargs)), argnums)


def vjp(f: Function, x: Tree, *, has_aux: bool = False) -> tuple[Any, ...]:
    """Linearize `f` at `x` in reverse mode.

    Returns:
        f(x), and the pullback g ↦ Jᵀ g, where g has the structure and the shapes of f(x). With
        `has_aux`, `f` returns a pair (value, aux), and `aux` is a third result.
    """
    linearization = Linearization(f, [x], {}, has_aux=has_aux)
    results = linearization.get_value(), linearization.pull_back
    return (*results, linearization.get_aux()) if has_aux else results


def jvp(f: Function, x: Tree, v: Tree) -> tuple[Tree, Tree]:
    """Differentiate `f` at `x` along the tangent `v`, which has the structure and shapes of `x`.

    Returns:
        f(x), and the directional derivative J v.
    """
    linearization = Linearization(f, [x], {})
    return linearization.get_value(), linearization.push_forward(v)


def hvp(f: Function, x: Tree, v: Tree) -> Tree:
    """Return the Hessian-vector product ∇²f(x) v, by a forward pass over the gradient's tape.

    Args:
        f: A scalar function.
        x: The point of evaluation.
        v: A vector with the structure and the shapes of `x`.

    Raises:
        NotImplementedError: A primitive in `f` has no second derivative.
    """
    return jvp(grad(f), x, v)[1]


def jacobian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return the function x ↦ J, the Jacobian of `f`, of shape `f(x).shape + x.shape`.

    For trees, J has the structure of f(x), and each of its leaves is a tree with the structure of
    x. It takes a reverse pass for each row or a forward pass for each column, whichever are fewer,
    and batches them with `vmap`. `argnums` and `has_aux` are those of `grad`.
    """

    def compute_jacobian(*args: Any, **kwargs: Any) -> Tree:
        linearization = Linearization(f, args, kwargs, argnums, has_aux)
        inputs, outputs = linearization.inputs, linearization.outputs
        map_basis = partial(_map_basis, chunk_size=_choose_chunk_size(linearization.tape))
        if sum(y.size for y in outputs) < sum(x.size for x in inputs):
            rows = [map_basis(linearization.compute_gradients, y, inputs, 0) for y in outputs]
        else:
            columns = [map_basis(linearization.compute_tangents, x, outputs, -1) for x in inputs]
            rows = [[column[i] for column in columns] for i in range(len(outputs))]
        blocks = [
            [block.reshape(y.shape + x.shape) for x, block in zip(inputs, row)]
            for y, row in zip(outputs, rows)
        ]
        trees = [unflatten_tree(linearization.input_structure, row) for row in blocks]
        matrix = unflatten_tree(linearization.output_structure, trees)
        return (matrix, linearization.get_aux()) if has_aux else matrix

    return compute_jacobian


def hessian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return the function x ↦ ∇²f(x) for a scalar `f`, of shape `x.shape + x.shape`. For a tree x,
    it is a tree of trees of blocks. `argnums` and `has_aux` are those of `grad`."""
    return jacobian(grad(f, argnums, has_aux), argnums, has_aux)


def _choose_chunk_size(tape: list[Tensor]) -> int:
    """Return how many unit vectors a pass over `tape` should take at once."""
    if not all(y.op is None or y.op.is_builtin for y in tape):
        return 1  # a user's rule may need arrays
    with np.errstate(all="ignore"):
        if context.tracer is None and find_singular_nodes(tape):
            return 1  # a batched pass is traced, which tracks singularities less far
    return max(1, MAX_CHUNK_VALUES // max(1, sum(y.array.size for y in tape)))


def _map_basis(
    run_pass: Callable[..., list[Tensor]],
    start: Tensor,
    ends: list[Tensor],
    axis: int,
    chunk_size: int,
) -> list[Tensor]:
    """Seed `start` with each unit vector, and stack the derivatives of each end along `axis`."""
    if not start.size:
        return [wrap_array(np.zeros(0, start.dtype)) for _ in ends]
    basis = np.eye(start.size, dtype=start.dtype).reshape(start.size, *start.shape)
    if min(len(basis), chunk_size) < (MIN_EAGER_CHUNK_SIZE if context.tracer is None else 2):
        return [ops.stack(parts, axis) for parts in zip(*[run_pass([(start, e)]) for e in basis])]
    run_batch = vmap(lambda e: run_pass([(start, e)]), out_axes=axis)
    chunks = [run_batch(basis[i : i + chunk_size]) for i in range(0, len(basis), chunk_size)]
    return [ops.concatenate(parts, axis) for parts in zip(*chunks)]
