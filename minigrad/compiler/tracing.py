"""From a function of Tensors to a graph: the function runs once, and a `Tracer` observes it."""

import copy
import functools
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from ..autodiff import Tensor, as_tensor, no_grad, ops
from ..autodiff.context import Params, context, override_context
from ..autodiff.loop import TapedLoop, UnrollError
from ..autodiff.ops.indexing import scatter_slices_p
from ..autodiff.ops.shape import reshape_p
from ..autodiff.primitive import Elementwise, Primitive
from ..autodiff.tensor import next_sequence_number, wrap_array
from ..autodiff.traversal import sort_topologically
from .errors import CompilationError
from .ir import ARGUMENT, CAPTURED, CONSTANT, END, Graph, Node
from .loops import GraphLoop
from .mutation import MutationLog
from .purity import Guard
from .registry import is_registered
from .rules.callback import CALLBACK, SELECT_RESULT
from .rules.effects import ASSIGN, UPDATE, UPDATED, get_written_indices


class TracedFunction(NamedTuple):
    """A graph, and the arrays that its captured inputs stand for.

    signature               equal for two traces that differ at most in those arrays' contents and
                            in the `coefficients`.
    coefficients            the floating constants of at most one axis, packed. They are an input
                            of the executable, so a changed one needs no compilation.
    written                 the captured arrays that the effects write.
    determines_derivatives  whether equal signatures also imply equal graphs of the derivatives.
                            A user's primitive, or a tape that is older than the trace, rules it
                            out.
    guard                   under which the trace stands for a call; None if it always does.
    """

    graph: Graph
    signature: Hashable
    captured: list[np.ndarray]
    coefficients: bytes
    written: list[np.ndarray]
    determines_derivatives: bool
    guard: Guard | None = None


class Tracer:
    """Builds a graph while it is active. Tracing changes no Tensor that is older than the tracer.

    An operation on constants alone is folded here rather than in a pass, since the traced function
    may read a constant's value.

    Args:
        allows_writes: Whether the function may write into an older Tensor, other than a running
            statistic. The caller must then finish the trace with `assign`.

    Attributes:
        captured_tensors: The Tensor of each captured input.
        updates: What each update of an optimizer has reported, in order.
    """

    def __init__(self, allows_writes: bool = False) -> None:
        self.allows_writes, self.mutations = allows_writes, MutationLog()
        self.captured_tensors: list[Tensor] = []
        self.updates: list[Any] = []
        self.loops: list[GraphLoop] = []
        self.open_loops: list[GraphLoop] = []
        self.loop_inputs: set[Tensor] = set()  # their slices and carries
        self._nodes: dict[Node, int] = {}  # with their indices
        self._tensor_nodes: dict[Tensor, Node] = {}
        self._array_tensors: dict[int, Tensor] = {}
        self._constants: dict[Hashable, Node] = {}
        self._coefficients = bytearray()
        self._effects: list[Node] = []
        self._update_targets: dict[Node, dict[Node, Tensor]] = {}  # by update and by result
        self._signature: list[Hashable] = []
        self.error: CompilationError | None = None
        self.has_stop_gradient = False  # whether an operation was kept off the tape
        self._start, self._determines_derivatives = next_sequence_number(), True

    @contextmanager
    def activate(self) -> Iterator[Self]:
        with override_context(tracer=self, refuse=self.refuse), np.errstate(all="ignore"):
            yield self

    def add_argument(self, name: str, example: np.ndarray | Tensor) -> Tensor:
        """Return the Tensor that stands for the argument `name`, with the values of `example`."""
        array = example.array if isinstance(example, Tensor) else example
        params = {"name": name, "strides": array.strides}
        return self.bind_node(self.add_node(ARGUMENT, (), params, array), example)

    def capture(self, tensors: Iterable[Tensor]) -> None:
        """Make `tensors` the next captured inputs, whether or not the function reads them."""
        self._signature.append(tuple([self._nodes[self._get_node(x)] for x in tensors]))

    def capture_array(self, array: np.ndarray) -> Tensor:
        """Return the Tensor that stands for `array` as a captured input."""
        if (tensor := self._array_tensors.get(id(array))) is None:
            tensor = self._array_tensors[id(array)] = wrap_array(array)
            self._tensor_nodes[tensor] = self._add_captured(tensor)
        return tensor

    def finish(self, outputs: Sequence[Tensor], assign: bool = False) -> TracedFunction:
        """Return the trace. With `assign`, its last effects write the assigned values back."""
        if self.error is not None:  # which the function caught
            raise self.error
        nodes = tuple(map(self.read_node, outputs))
        assignments = self.get_captured_assignments() if assign else {}
        self._check_old_tapes(assignments)
        self._add_writes({x: self._get_node(value) for x, value in assignments.items()}, nodes)
        signature = (*self._signature, *[self._nodes[node] for node in (*nodes, *self._effects)])
        return TracedFunction(
            Graph(tuple(self._nodes), nodes, tuple(self._effects)),
            signature,
            [x.array for x in self.captured_tensors],
            bytes(self._coefficients),
            [x.array for x in assignments],
            self._determines_derivatives,
        )

    def get_captured_assignments(self) -> dict[Tensor, Tensor]:
        """Return the latest value of each written Tensor that outlives the function."""
        items = self.mutations.values.items()
        return {x: value for x, value in items if self._tensor_nodes[x].op is CAPTURED}

    def refuse(self, cause: str) -> NoReturn:
        self.error = self.error or CompilationError(cause)
        raise CompilationError(cause)

    # What the autodiff engine and the optimizers report

    def process_primitive(self, op: Primitive, inputs: Sequence[Tensor], params: Params) -> Any:
        """Apply `op` and add it to the graph. Return its result, or a tuple if it has several."""
        # Which inputs need gradients decides what the derivatives' graphs are.
        self._signature.append(context.grad_enabled and tuple([x.requires_grad for x in inputs]))
        values = list(map(self.mutations.get_value, inputs)) if self.mutations.values else inputs
        if op is ops.detach or not context.grad_enabled:
            self.has_stop_gradient = True
        if not op.is_builtin:
            self._determines_derivatives = False
        if not (is_registered(op) or (op.is_builtin and isinstance(op, Elementwise))):
            return self._decompose(op, values, params)
        array = np.asarray(op.forward(*[x.array for x in values], **params))
        nodes = tuple(map(self._get_node, values))
        is_foldable = _can_fold(op, nodes)
        node = self._add_constant(array) if is_foldable else self.add_node(op, nodes, params, array)
        self._tensor_nodes[result := wrap_array(array)] = node
        if op.view and (op is not reshape_p or np.may_share_memory(array, values[0].array)):
            self.mutations.add_view(result, op, inputs[0], params)
        return result

    def record_effect(self, op: Primitive, inputs: Sequence[Tensor], params: Params) -> None:
        nodes = tuple(map(self.read_node, inputs))
        if nodes[0].size and any(x.op is not CONSTANT for x in nodes):
            self.add_effect(self.add_node(op, nodes, params, inputs[0].array))

    def record_assignment(self, target: Tensor, value: Tensor, key: Any = ...) -> None:
        root = self.mutations.get_root(target)
        self._get_node(root)
        if self.open_loops and (
            root in self.loop_inputs or root.sequence_number < self.open_loops[-1].start
        ):
            raise UnrollError
        value = self.get_current_value(self.mutations.compute_write(target, key, value))
        self._set_value(root, self._get_node(value), np.array(value.array, order="C"))

    def record_write(self, target: Tensor, key: Any, value: Tensor) -> None:
        node = self._get_node(self.mutations.get_root(target))
        if node.op is ARGUMENT or (node.op is CAPTURED and not self.allows_writes):
            self.refuse(f"it writes into a Tensor of shape {target.shape} that outlives the call")
        self.record_assignment(target, value, key)

    def record_update(self, inputs: Sequence[Tensor], params: Params) -> None:
        """Add an optimizer's update. `rules/effects.py` describes its inputs."""
        if self.open_loops:
            raise UnrollError
        update = self.add_node(UPDATE, tuple(map(self.read_node, inputs)), params, inputs[0].array)
        targets = self._update_targets[update] = {}
        for index in get_written_indices(update):
            result = self.add_node(UPDATED, (update,), {"index": index}, inputs[index].array)
            targets[result] = inputs[index]
            self._set_value(inputs[index], result, inputs[index].array)

    def open_loop(self, length: int, reverse: bool, source: TapedLoop | None) -> GraphLoop:
        return GraphLoop(self, length, reverse, source)

    def record_backward(self, output: Tensor, leaves: Sequence[Tensor]) -> None:
        if any(x.sequence_number < self._start for x in leaves):
            self.refuse("it calls backward(), which only a function under mg.jit may do")

    def record_read(self, tensor: Tensor) -> None:
        if (
            self.get_current_value(tensor) is not tensor
            or self._get_node(tensor).op is not CONSTANT
        ):
            self.refuse(
                f"the value of a Tensor of shape {tensor.shape} is read into Python (by `if`, "
                ".item(), .numpy() or a boolean index), and could differ from call to call"
            )

    def get_current_value(self, tensor: Tensor) -> Tensor:
        return self.mutations.get_value(tensor)

    # Writes

    def _set_value(self, root: Tensor, node: Node, example: np.ndarray) -> None:
        self._tensor_nodes[value := wrap_array(example)] = node  # new, so nothing else can write it
        self.mutations.set_value(root, value)

    def _add_writes(self, values: dict[Tensor, Node], outputs: Sequence[Node]) -> None:
        """Add the effects that give each Tensor its value. An update whose results nothing reads
        becomes an effect itself, and then works in place rather than on copies."""
        used = {*outputs, *[x for node in self._nodes for x in node.inputs]} if values else set()
        value_counts = Counter(values.values())
        for update, targets in self._update_targets.items():
            if all(
                result not in used
                and value_counts[result] == 1
                and values.get(x) is result
                and update.inputs[result.params["index"]] is self._tensor_nodes[x]
                for result, x in targets.items()
            ):
                self._effects.append(update)
                values = {x: value for x, value in values.items() if value not in targets}
        for x, value in values.items():
            self._effects.append(self.add_node(ASSIGN, (self._get_node(x), value), {}, x.array))

    def _check_old_tapes(self, written: Collection[Tensor]) -> None:
        """In Python, a tape that is older than the function goes stale once its leaves change."""
        outputs = [x for x in self.captured_tensors if x.op is not None and not x.op.view]
        if written and any(x in written for x in sort_topologically(outputs)):
            self.refuse(
                "it uses a Tensor that was computed earlier from the weights that it updates"
            )

    # Building the graph

    def _decompose(self, op: Primitive, inputs: Sequence[Tensor], params: Params) -> Any:
        """Trace the `forward` of a primitive that has no rules. If that needs real arrays, the
        primitive becomes a host callback."""
        self._signature.append(op)
        error = self.error
        with no_grad(), suppress(Exception):
            values = op.forward(*inputs, **params)
            tensors = [as_tensor(x) for x in (values if op.has_multiple_outputs else [values])]
            tensors = list(map(self.get_current_value, tensors))
            return self._bind_results(op, [x.array for x in tensors], map(self._get_node, tensors))
        self.error = error
        values = op.forward(*[x.array for x in inputs], **params)
        arrays = [np.asarray(x) for x in (values if op.has_multiple_outputs else [values])]
        nodes = tuple(map(self._get_node, inputs))
        if all(x.op is CONSTANT for x in nodes):
            return self._bind_results(op, arrays, map(self._add_constant, arrays))
        call_params = {
            "primitive": op,
            "params": copy.deepcopy(params),
            "results": tuple((x.shape, x.dtype) for x in arrays),
        }
        call = self.add_node(CALLBACK, nodes, call_params, np.empty(len(arrays), np.uint8))
        select = functools.partial(self.add_node, SELECT_RESULT, (call,))
        return self._bind_results(
            op, arrays, [select({"index": i}, x) for i, x in enumerate(arrays)]
        )

    def _bind_results(self, op: Primitive, arrays: list[np.ndarray], nodes: Iterable[Node]) -> Any:
        results = tuple(map(wrap_array, arrays))
        self._tensor_nodes.update(zip(results, nodes))
        return results if op.has_multiple_outputs else results[0]

    def read_node(self, tensor: Tensor) -> Node:
        return self._get_node(self.get_current_value(tensor))

    def _get_node(self, tensor: Tensor) -> Node:
        if (node := self._tensor_nodes.get(tensor)) is None:
            node = self._tensor_nodes[tensor] = self._add_leaf(tensor)
        return self.resolve_node(node) if node.loop else node

    def _add_leaf(self, tensor: Tensor) -> Node:
        if tensor.sequence_number > self._start:
            return self._add_constant(tensor.array)
        self._determines_derivatives &= tensor.op is None
        return self._add_captured(tensor)

    def add_node(
        self,
        op: Primitive,
        inputs: tuple[Node, ...],
        params: Params,
        example: np.ndarray | Node,
        loop: int | None = None,
    ) -> Node:
        """By default the node is in the innermost loop that one of its inputs is in."""
        if loop is None:
            loop = max([x.loop for x in inputs], default=0) if self.loops else 0
        node = Node(op, inputs, params, example.shape, example.dtype, loop=loop)
        indices = self._nodes
        operands = tuple([indices[x] for x in inputs]) if inputs else (node.shape, node.dtype)
        self._signature.append((op, operands, freeze_params(params) if params else ()))
        indices[node] = len(indices)
        return node

    def add_effect(self, node: Node) -> None:
        """A check within a loop happens at each step, so the loop becomes the effect."""
        parent = node.inputs[0].params["parent"] if node.op is END else node.loop
        (self.loops[parent - 1].checks if parent else self._effects).append(node)

    def bind_node(self, node: Node, example: np.ndarray | Tensor) -> Tensor:
        tensor = example if isinstance(example, Tensor) else wrap_array(example)
        self._tensor_nodes[tensor] = node
        return tensor

    def find_node(self, tensor: Tensor) -> Node | None:
        return self._tensor_nodes.get(self.mutations.values.get(tensor, tensor))

    def resolve_node(self, node: Node) -> Node:
        """Return `node`; or if its loop is closed, its value in the derivative of that loop."""
        if not node.loop or (source := self.loops[node.loop - 1]) in self.open_loops:
            return node
        for loop in reversed(self.open_loops):
            if loop.origin is source.origin:
                return loop.reload(node, source)
        self.refuse("it uses a value of one step of mg.scan outside the scan")

    def _add_captured(self, tensor: Tensor) -> Node:
        params = {"name": len(self.captured_tensors), "strides": tensor.array.strides}
        self.captured_tensors.append(tensor)
        return self.add_node(CAPTURED, (), params, tensor.array)

    def _add_constant(self, array: np.ndarray) -> Node:
        if array.dtype.kind == "f" and array.ndim <= 1 and array.size:
            params = {"value": array.copy(), "offset": len(self._coefficients)}
            self._coefficients += array.tobytes() + bytes(-array.nbytes % 8)
            coefficient = Node(CONSTANT, (), params, array.shape, array.dtype)
            self._nodes[coefficient] = len(self._nodes)
            self._signature.append((array.shape, array.dtype))
            return coefficient
        key = array.shape, array.dtype, array.tobytes()
        if (node := self._constants.get(key)) is None:
            value = np.ndarray(*key)  # read-only, and it shares its memory with the signature
            node = self._constants[key] = Node(CONSTANT, (), {"value": value}, *key[:2])
            self._nodes[node] = len(self._nodes)
            self._signature.append(key)
        return node


class PartialEvaluationTracer(Tracer):
    """Traces only what depends on an argument. The rest is evaluated now, and captured as a copy.

    However impure a function is, its tape at one point is fixed, so this can trace v ↦ H v.
    """

    def process_primitive(self, op: Primitive, inputs: Sequence[Tensor], params: Params) -> Any:
        if any(map(self._depends_on_argument, inputs)):
            return super().process_primitive(op, inputs, params)
        values = op.forward(*[x.array for x in inputs], **params)
        if op.has_multiple_outputs:
            return tuple(wrap_array(np.asarray(x)) for x in values)
        return wrap_array(np.asarray(values))

    def record_read(self, tensor: Tensor) -> None:
        if self._depends_on_argument(tensor):
            raise TypeError("a jvp rule must work on its tangent with operations on Tensors")

    def _depends_on_argument(self, tensor: Tensor) -> bool:
        node = self._tensor_nodes.get(tensor)
        return node is not None and node.op is not CAPTURED and node.op is not CONSTANT

    def _add_leaf(self, tensor: Tensor) -> Node:
        return self._add_captured(wrap_array(tensor.array.copy("K")))


def _can_fold(op: Primitive, inputs: Sequence[Node]) -> bool:
    if op is not scatter_slices_p and any(0 in x.shape for x in inputs):
        return True  # no kernel has to handle empty operands
    # A broadcast takes no memory in compiled code, so folding it would be a loss.
    return op is not ops.broadcast and all(x.op is CONSTANT for x in inputs)


def freeze_params(params: Params) -> Hashable:
    """Return a hashable value that is equal for equal params."""
    try:
        hash(items := tuple(params.items()))
    except TypeError:
        return _freeze(params)
    return items


def _freeze(value: object) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    if isinstance(value, Mapping):
        return _freeze(list(value.items()))
    if isinstance(value, list | tuple):
        return tuple(map(_freeze, value))
    return (type(value), value) if isinstance(value, Hashable) else repr(value)
