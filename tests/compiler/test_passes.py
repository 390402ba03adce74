"""Each pass alone, from a graph to a graph. No kernel is compiled here."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad.compiler import CompileOptions, Tracer
from minigrad.compiler.interpreter import Interpreter
from minigrad.compiler.ir import BODY, PROLOGUE, with_inputs
from minigrad.compiler.passes.buffer_assignment import assign_buffers
from minigrad.compiler.passes.fusion import MAX_FUSED_OPERATIONS, fuse_bias_add, fuse_elementwise
from minigrad.compiler.passes.hoisting import hoist_invariants
from minigrad.compiler.passes.layout import assign_layouts
from minigrad.compiler.passes.sharding import shard_graph
from minigrad.compiler.passes.simplification import simplify_graph
from minigrad.compiler.pipeline import get_passes
from minigrad.compiler.rules.movement import FUSION_BARRIER, MAKE_CONTIGUOUS

RNG = np.random.default_rng(0)
W, B = mg.tensor(RNG.normal(size=(40, 24))), mg.tensor(RNG.normal(size=24))


def trace_function(function, shape=(64, 40)):
    with Tracer().activate() as tracer:
        output = function(tracer.add_argument("x", np.zeros(shape)))
    return tracer.finish([output])


def trace_graph(function, shape=(64, 40)):
    return trace_function(function, shape).graph


def get_op_names(graph, stage=None):
    return [x.op.name for x in graph.nodes if x.inputs and stage in (None, x.stage)]


def get_expressions(graph):
    return [str(x.params["expression"]) for x in graph.nodes if x.op.name == "fusion"]


def compute_weight_gradient(x):
    return x.T @ mg.tanh(x @ W + B)


def test_tracing_folds_constants():
    graph = trace_graph(lambda x: x * mg.exp(mg.ones(40) + 1))
    assert get_op_names(graph) == ["multiply"]


def test_signature_ignores_captured_values_and_coefficients_but_not_matrices():
    def trace_scaled(factor, weight):
        return trace_function(lambda x: factor * (x @ weight)).signature

    assert trace_scaled(2.0, W) == trace_scaled(2.0, W + 1)
    assert trace_scaled(2.0, W) == trace_scaled(3.0, W)
    assert trace_scaled(np.full((1, 1), 2.0), W) != trace_scaled(np.full((1, 1), 3.0), W)


def test_nodes_are_immutable():
    with pytest.raises(AttributeError):
        trace_graph(mg.exp).outputs[0].shape = (1,)


@pytest.mark.parametrize("index", range(len(get_passes(CompileOptions(hoist=True)))))
def test_pass_leaves_its_input_graph_unchanged(index):
    graph = trace_graph(compute_weight_gradient, (4096, 40))
    *earlier, run_pass = list(get_passes(CompileOptions(True, thread_count=2)).values())[
        : index + 1
    ]
    for run_earlier_pass in earlier:
        graph = run_earlier_pass(graph)
    text = str(graph)
    run_pass(graph)
    assert str(graph) == text


def test_simplification_merges_duplicates_and_drops_dead_code():
    def function(x):
        mg.sin(x)
        return mg.exp(x) + mg.exp(x.detach().copy())

    assert get_op_names(simplify_graph(trace_graph(function))) == ["exp", "add"]


def test_simplification_distinguishes_params():
    graph = simplify_graph(trace_graph(lambda x: x[0] + x[1]))
    assert get_op_names(graph) == ["slice", "slice", "add"]


def test_hoisting_moves_what_depends_on_no_argument():
    graph = hoist_invariants(trace_graph(lambda x: mg.tanh(x) @ mg.exp(W)))
    assert get_op_names(graph, PROLOGUE) == ["exp"]
    assert get_op_names(graph, BODY) == ["tanh", "matmul"]


@pytest.mark.parametrize("shard_count", [2, 3, 4])
def test_sharded_graph_computes_the_same_sum(shard_count, monkeypatch):
    for op in FUSION_BARRIER, MAKE_CONTIGUOUS:
        monkeypatch.setattr(op, "forward", lambda x: x)
    trace, x = trace_function(compute_weight_gradient, (70, 40)), RNG.normal(size=(70, 40))
    graph = shard_graph(simplify_graph(trace.graph), 4, shard_count)
    assert {node.stage for node in graph.nodes} == {BODY, *range(shard_count)}
    nodes = graph.rewrite(lambda node, inputs: node._replace(inputs=inputs, stage=BODY))
    (interpreter := Interpreter(nodes)).bind_captured(trace.captured)
    assert_allclose(interpreter(x), compute_weight_gradient(mg.tensor(x)).numpy().ravel())


def test_cost_model_shards_a_large_batch_and_not_a_small_one():
    small, large = (trace_graph(compute_weight_gradient, (n, 40)) for n in (32, 512))
    assert shard_graph(small, 2) is small
    assert get_op_names(shard_graph(large, 2), stage=1).count("matmul") == 2


def test_sharding_passes_through_layer_normalization():
    graph = trace_graph(lambda x: x.T @ mg.nn.functional.layer_norm(x @ W, [24]), (64, 40))
    sharded = shard_graph(simplify_graph(graph), 2, 2)
    assert max(x.shape[0] for x in sharded.nodes if x.stage == 0 and x.op.name == "sum") == 32


def test_bias_fusion_makes_the_addend_a_third_input():
    (output,) = fuse_bias_add(trace_graph(lambda x: x @ W + B)).outputs
    assert [x.shape for x in output.inputs] == [(64, 40), (40, 24), (24,)]


def test_bias_fusion_keeps_a_product_that_has_another_user():
    graph = fuse_bias_add(trace_graph(lambda x: ((y := x @ W) + B) * y))
    assert get_op_names(graph) == ["matmul", "add", "multiply"]


def test_elementwise_fusion_joins_a_chain():
    graph = fuse_elementwise(trace_graph(lambda x: mg.tanh(mg.exp(x) * x)))
    assert get_expressions(graph) == ["tanh(multiply(exp(·), ·))"]


def test_elementwise_fusion_stores_a_shared_value_and_recomputes_a_shared_mask():
    def function(x):
        y = mg.exp(x)
        return mg.where(mask := y > 2, y, 0).max() + mg.where(mask, 1, x).max()

    expressions = get_expressions(fuse_elementwise(trace_graph(function)))
    assert expressions[:3] == ["exp(·)", *["where(greater(·, ·), ·, ·)"] * 2]


def test_sum_absorbs_the_expression_of_its_terms():
    graph = fuse_elementwise(trace_graph(lambda x: (x * mg.exp(x)).sum(1)))
    assert str(graph).splitlines()[1].endswith("= sum(%0, (1,), multiply(·, exp(·)))")


def test_elementwise_fusion_limits_the_length_of_a_chain():
    def function(x):
        for _ in range(2 * MAX_FUSED_OPERATIONS):
            x = mg.sin(x)
        return x

    expressions = get_expressions(fuse_elementwise(trace_graph(function)))
    assert [x.count("sin") for x in expressions] == [MAX_FUSED_OPERATIONS] * 2


def test_layout_gives_views_no_buffer():
    graph = assign_layouts(trace_graph(lambda x: x.T[::2, 1:].reshape(20, 7, 9)))
    assert graph.allocations == ()


def test_layout_writes_a_deferred_value_into_the_output():
    graph = assign_layouts(fuse_elementwise(trace_graph(mg.exp)))
    assert get_op_names(graph) == ["fusion", "output"]


def test_layout_copies_an_operand_that_is_contiguous_along_another_axis():
    graph = assign_layouts(fuse_elementwise(trace_graph(lambda x: x + x.T, (32, 32))))
    assert get_op_names(graph).count("copy") == 1


def test_buffer_assignment_reuses_memory_along_a_chain():
    def function(x):
        for _ in range(10):
            x = mg.sin(x)
        return x

    graph = assign_buffers(assign_layouts(fuse_elementwise(trace_graph(function), 1)))
    assert len(graph.allocations) == 9
    assert len({allocation.offset for allocation in graph.allocations}) == 2


def test_buffer_assignment_keeps_live_values_apart():
    graph = trace_graph(lambda x: mg.sin(x) + mg.cos(x) * mg.exp(x))
    allocations = assign_buffers(assign_layouts(fuse_elementwise(graph, 1))).allocations
    ranges = sorted((x.offset, x.offset + x.array.nbytes) for x in allocations)
    assert len(ranges) == 4
    assert all(a[1] <= b[0] for a, b in itertools.pairwise(ranges))


def test_rewrite_rule_may_build_several_nodes():
    def expand_negative(node, inputs):  # -x = (x - x) - x
        if node.op is not mg.negative:
            return with_inputs(node, inputs)
        zero = node._replace(op=mg.subtract, inputs=inputs * 2)
        return node._replace(op=mg.subtract, inputs=(zero, *inputs))

    graph = trace_graph(lambda x: mg.tanh(-x)).rewrite(expand_negative)
    assert get_op_names(graph) == ["subtract", "subtract", "tanh"]


TALL_FUNCTIONS = {
    "softmax": lambda x: mg.softmax(x - B[:3], 1) * x.sum(0),
    "reshape": lambda x: (2 * x).reshape(-1, 2).cumsum(0).ravel()[::7],
    "gather": lambda x: (x * x)[np.arange(300) % 7, ::-1] @ W[:3, :4],
    "factorization": lambda x: mg.linalg.qr(x + 1)[0] * x,
    "gradient": mg.grad(lambda x: mg.logsumexp(x * x.max(1, keepdims=True), 1).sum()),
}


@pytest.mark.parametrize("name", TALL_FUNCTIONS)
def test_interpreter_gives_the_eager_result_for_a_matrix_with_short_rows(name):
    function, x = TALL_FUNCTIONS[name], np.random.default_rng(1).normal(size=(300, 3))
    trace = trace_function(function, x.shape)
    (interpreter := Interpreter(trace.graph)).bind_captured(trace.captured)
    assert_allclose(interpreter(x), function(mg.tensor(x)).numpy().ravel(), atol=1e-12)
