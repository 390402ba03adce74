"""Host callbacks: a primitive that has no kernel runs in Python, between two kernels."""

import math
from collections.abc import Mapping

import numpy as np

from ...autodiff.primitive import Primitive
from ...runtime.command_buffer import HostCallback
from ..ir import Node, Shape
from ..passes.layout import LayoutContext, LayoutRequest
from ..registry import Rules, register_rules

type ResultTypes = tuple[tuple[Shape, np.dtype], ...]


def _call_primitive(
    *inputs: np.ndarray, primitive: Primitive, params: Mapping[str, object], results: ResultTypes
) -> list[np.ndarray]:
    # It gets copies, which it may keep or change: the memory of the inputs will be reused.
    values = primitive.forward(*map(np.array, inputs), **params)
    arrays = list(map(np.asarray, values if primitive.has_multiple_outputs else [values]))
    if (types := tuple((x.shape, x.dtype) for x in arrays)) != results:
        raise ValueError(
            f"{primitive.name} was traced with the results {results}, but gave {types}"
        )
    return arrays


# The tuple of a primitive's results, and its item number "index".
CALLBACK = Primitive("callback", _call_primitive)
SELECT_RESULT = Primitive("select_result", lambda results, index: results[index])


def _split_results(buffer: np.ndarray, results: ResultTypes) -> list[np.ndarray]:
    """Return the results as views of the callback's buffer, which has a row for each."""
    return [np.ndarray(shape, dtype, row) for (shape, dtype), row in zip(results, buffer)]


def _assign_callback_layout(context: LayoutContext, node: Node, request: LayoutRequest) -> Node:
    results, inputs = node.params["results"], [context.materialize_dense(x) for x in node.inputs]
    buffer = context.allocate([len(results), max(math.prod(x) for x, _ in results)], np.dtype("u8"))
    return context.add_node(CALLBACK, inputs, buffer, **node.params)


def _assign_result_layout(context: LayoutContext, node: Node, request: LayoutRequest) -> Node:
    call = context.materialize(node.inputs[0])
    results = _split_results(call.buffer, call.params["results"])
    return context.add_view(call, results[node.params["index"]])


def _lower_callback(node: Node, thread_count: int) -> HostCallback:
    params = node.params

    @np.errstate(all="ignore")
    def run_callback(buffer: np.ndarray, *inputs: np.ndarray) -> None:
        targets = _split_results(buffer, params["results"])
        for target, values in zip(targets, _call_primitive(*inputs, **params)):
            target[...] = values

    arrays = [x.buffer for x in (node, *node.inputs)]
    return HostCallback(run_callback, arrays, f"call {params['primitive'].name} in Python")


register_rules(Rules(_assign_callback_layout, lower=_lower_callback, is_shardable=False), CALLBACK)
register_rules(Rules(_assign_result_layout), SELECT_RESULT)
