"""One evaluation of a function, from whose tape the forward and the reverse pass can run."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from . import ops
from .context import context, override_context
from .promotion import Operand
from .tape import run_forward_pass, run_reverse_pass, sort_topologically
from .tensor import GradientError, Tensor, as_tensor, wrap_array
from .tree import (
    Structure,
    Tree,
    flatten_like,
    flatten_tree,
    is_scalar_list,
    map_tree,
    unflatten_tree,
)

type Function = Callable[..., Any]
type Argnums = int | tuple[int, ...] | list[int]


class Linearization:
    """`f(*args, **kwargs)`, evaluated with a new input node for each leaf of `args[argnums]`.

    The new nodes separate a nested derivative from the enclosing one, even if both are taken with
    respect to the same Tensor.
    """

    def __init__(
        self,
        f: Function,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        argnums: Argnums = 0,
        has_aux: bool = False,
    ) -> None:
        args = list(args)
        self._aux: Tree
        self.inputs: list[Tensor] = []
        # The user's Tensor behind each input node. `hessian` nests two transforms around one `f`.
        arguments, structures = dict(context.transform_arguments), []
        is_constant = True
        for index in _normalize_argnums(argnums, len(args)):
            leaves, structure = flatten_tree(args[index], is_scalar_list)
            nodes = []
            for x in map(as_tensor, leaves):
                is_constant &= not x.requires_grad
                nodes.append(node := _create_input_node(x))
                arguments[node] = arguments.get(x, x)
            args[index] = unflatten_tree(structure, nodes)
            self.inputs += nodes
            structures.append(structure)
        is_tuple = isinstance(argnums, (tuple, list))
        self.input_structure = Structure(tuple, (), (*structures,)) if is_tuple else structures[0]

        with override_context(grad_enabled=True, in_transform=True, transform_arguments=arguments):
            y = f(*args, **kwargs)
            y, self._aux = _split_aux(y) if has_aux else (y, None)
            if y is None:
                raise TypeError("the function to differentiate returned None")
            # As in SciPy, a function of one array may return its components in a list.
            is_leaf = _is_component_list if self.input_structure is None else None
            leaves, self.output_structure = flatten_tree(y, is_leaf)
            self.outputs = list(map(as_tensor, leaves))

        inputs = set(self.inputs)
        aux = [x for x in flatten_tree(self._aux)[0] if isinstance(x, Tensor)] if has_aux else []
        self.tape = tape = sort_topologically(self.outputs + aux, inputs)
        _check_arguments_not_captured(self.inputs, arguments, self.outputs, set(tape))
        # Record the passes only if the caller can differentiate their results.
        start = self.inputs[0].sequence_number if inputs else 0
        self.keep_tape = context.grad_enabled and (
            not is_constant or any(t.op is None or t.sequence_number < start for t in tape)
        )

    def get_value(self) -> Tree:
        return unflatten_tree(self.output_structure, map(self._release, self.outputs))

    def get_aux(self) -> Tree:
        return map_tree(self._release, self._aux)

    def _release(self, x: Any) -> Any:
        return x.detach() if isinstance(x, Tensor) and not self.keep_tape else x

    def pull_back(self, g: Tree) -> Tree:
        """Return Jᵀ g, for a `g` with the structure and the shapes of the output."""
        seeds = zip(self.outputs, flatten_like(self.output_structure, g, "the vector"))
        return unflatten_tree(self.input_structure, self.compute_gradients(seeds))

    def push_forward(self, t: Tree) -> Tree:
        """Return J t, for a `t` with the structure and the shapes of the input."""
        seeds = zip(self.inputs, flatten_like(self.input_structure, t, "the vector"))
        return unflatten_tree(self.output_structure, self.compute_tangents(seeds))

    def compute_gradients(self, seeds: Iterable[tuple[Tensor, Operand]]) -> list[Tensor]:
        """Return the gradient of each input, given (output, gradient) pairs."""
        return self._run_pass(run_reverse_pass, seeds, self.inputs)

    def compute_tangents(self, seeds: Iterable[tuple[Tensor, Operand]]) -> list[Tensor]:
        """Return the tangent of each output, given (input, tangent) pairs."""
        run_pass = partial(run_forward_pass, mark_singularities=True)
        return self._run_pass(run_pass, seeds, self.outputs)

    def _run_pass(
        self, run_pass: Function, pairs: Iterable[tuple[Tensor, Operand]], ends: list[Tensor]
    ) -> list[Tensor]:
        seeds = collect_seeds(pairs)
        keep_tape = context.grad_enabled and (
            self.keep_tape or any(seed.requires_grad for seed in seeds.values())
        )
        results = []
        with override_context(grad_enabled=keep_tape):
            for end, result in zip(ends, run_pass(seeds, ends)):
                if result is None:
                    result = wrap_array(np.zeros(end.shape, np.result_type(end.dtype, np.float32)))
                results.append(ops.copy(result) if keep_tape else result)  # never the seed itself
        return results


def collect_seeds(pairs: Iterable[tuple[Tensor, Operand]]) -> dict[Tensor, Tensor]:
    """Return the seed of a pass at each node: the sum of the vectors that are paired with it."""
    seeds: dict[Tensor, Tensor] = {}
    for node, vector in pairs:
        seed = as_tensor(vector, node.dtype)
        if seed.shape != node.shape:
            raise ValueError(f"the vector has shape {seed.shape}, expected {node.shape}")
        seeds[node] = seeds[node] + seed if node in seeds else seed
    return seeds


def _normalize_argnums(argnums: Argnums, count: int) -> list[int]:
    indices: list[int] = []
    for index in argnums if isinstance(argnums, (tuple, list)) else [argnums]:
        if not isinstance(index, (int, np.integer)) or not -count <= index < count:
            raise TypeError(
                f"argnums={argnums!r} must index the positional arguments, and the call has {count}"
            )
        if index % count in indices:
            raise ValueError(f"argnums={argnums!r} names an argument twice")
        indices.append(int(index) % count)
    return indices


def _create_input_node(x: Tensor) -> Tensor:
    node = ops.copy(x if x.dtype.kind == "f" else x.astype(np.float64))
    if not node.requires_grad:
        # A node with no inputs, rather than a leaf: `backward` must not give it a `grad`.
        node.op, node.inputs, node.arrays, node.params = ops.identity, (), [], {}
        node.requires_grad = True
    return node


def _split_aux(result: Any) -> tuple[Tree, Tree]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        length = f" of length {len(result)}" if isinstance(result, tuple | list) else ""
        raise TypeError(
            "with has_aux=True the function must return a pair (value, aux), not a "
            f"{type(result).__name__}{length}"
        )
    return result[0], result[1]


def _is_component_list(node: Tree) -> bool:
    return is_scalar_list(node, (Tensor, np.ndarray))


def _check_arguments_not_captured(
    inputs: Sequence[Tensor],
    arguments: Mapping[Tensor, Tensor],
    outputs: Sequence[Tensor],
    tape: Collection[Tensor],
) -> None:
    """Raise if the function reads an argument from its closure where the input node was meant.

    A closure over a plain Tensor is valid if the function uses its argument too. A model always
    reads its own parameters (subclasses of Tensor), so for those any captured use is an error.
    """
    for node in inputs:
        argument = arguments[node]
        is_parameter = not type(argument).__module__.startswith(__package__)
        if node in tape and not is_parameter:
            continue
        if argument in tape or (node not in tape and argument.base in tape):
            # `tape` includes the auxiliary results, which may read anything.
            path = set(sort_topologically(outputs, set(inputs)))
            is_captured = argument in path or argument.base in path
        else:  # a frozen parameter is never on the tape
            is_frozen = is_parameter and not argument.requires_grad
            is_captured = is_frozen and not any(x in tape for x in inputs)
        if is_captured:
            raise GradientError(
                f"the function to differentiate reads its argument x, of shape {argument.shape}, "
                "from a model or a closure, and the derivative would omit that use. Compute the "
                "result from the function's own argument (for a model, by nn.functional_call), or "
                "call loss.backward() and read x.grad."
            )
