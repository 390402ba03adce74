"""`scan`: in Python against closed forms, and compiled against Python."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import nn, optim
from minigrad.autodiff.tree import flatten_tree
from minigrad.compiler import CompileOptions, Tracer, cache
from minigrad.compiler.pipeline import compile_graph
from minigrad.objective import CompiledObjective, Objective

RNG = np.random.default_rng(0)
W, XS = RNG.normal(size=(3, 3)) / 2, RNG.normal(size=(5, 4, 3))
LABELS = mg.tensor(RNG.integers(3, size=(5, 4)))
bessel = mg.Elementwise("bessel", scipy.special.i0, lambda y, x: bessel_one(x))
bessel_one = mg.Elementwise("bessel_one", scipy.special.i1, lambda y, x: bessel(x) - y / x)
FUNCTIONS = {}


@pytest.fixture(autouse=True)
def _use_unfused_kernels(monkeypatch):
    """Which all the cases share, so that they need no compilation of their own."""
    compile = cache.compile_graph
    monkeypatch.setattr(cache, "compile_graph", lambda g, o: compile(g, o._replace(fuse=False)))


def register_function(function):
    FUNCTIONS[function.__name__] = function
    return function


@register_function
def run_recurrence(w, xs, reverse=False):
    final, ys = mg.scan(lambda h, x: (mg.tanh(h @ w.T + x),) * 2, xs[0] / 2, xs, reverse=reverse)
    return final.sum() + (ys * xs).sum()


@register_function
def run_backwards(w, xs):
    return run_recurrence(w, xs, reverse=True)


@register_function
def swap_carries(w, xs):
    def run_step(carry, x):
        a, b, count = carry["a"], carry["b"], carry["count"]
        return {"a": b, "b": a * mg.sin(x["x"]), "count": count + 1}, (a, w, x["x"], count)

    final, ys = mg.scan(run_step, {"a": w[0], "b": w[1], "count": 0}, {"x": xs[:, 1]})
    return final["a"].sum() * final["count"] + sum((y**2).sum() for y in ys)


@register_function
def integrate_without_inputs(w, xs):
    def run_step(y, _):
        return y + 0.1 * mg.stack([y[:, 1] * w[0, 0], -mg.sin(y[:, 0]), y[:, 2] * y[:, 0]], 1), None

    return (mg.scan(run_step, xs[0], length=4)[0] ** 2).sum()


@register_function
def nest_loops(w, xs):
    def run_row(h, rows):
        inner, ys = mg.scan(lambda g, x: (mg.tanh(g @ w + x * h), g * h), h, rows)
        return inner + ys.mean(0), ys

    return (mg.scan(run_row, w[0], xs)[1] ** 2).sum()


@register_function
def chain_loops_over_strided_sequences(w, xs):
    ys = mg.scan(lambda h, x: (h * 0.5 + x @ w,) * 2, mg.zeros(5, 3), xs.transpose(1, 0, 2))[1]
    return mg.scan(lambda total, y: (total + (y[::2] ** 2).sum(), None), 0.0, ys[::-1])[0]


@register_function
def check_labels_in_the_body(w, xs):
    def run_step(total, batch):
        return total + nn.cross_entropy(batch[0] @ w * total, batch[1]), None

    return mg.scan(run_step, 0.5, (xs, LABELS))[0]


@register_function
def call_python_in_the_body(w, xs):
    return mg.scan(lambda h, x: (bessel(h * x) / 2, h), w[0], xs[:, 0])[1].sum()


@register_function
def differentiate_in_the_body(w, xs):
    def run_step(v, x):
        return v - 0.1 * mg.grad(lambda v: mg.tanh(x @ v).sum())(v), None

    return (mg.scan(run_step, w, xs)[0] ** 2).sum()


@register_function
def map_over_loops(w, xs):
    def run_sequence(x):
        return mg.scan(lambda h, x: (mg.tanh(w @ h + x[0]), (h, x[1])), w[0], (x, xs[0]))[1]

    return sum((y**3).sum() for y in mg.vmap(run_sequence)(xs))


@register_function
def map_over_gradients_of_loops(w, xs):
    gradients = mg.vmap(mg.grad(run_recurrence), (None, 1))(w, xs)
    return (gradients**2).sum()


@register_function
def map_over_pullbacks(w, xs):
    pull_back = mg.vjp(lambda w: mg.scan(lambda h, x: (mg.tanh(h @ w + x), None), xs[0], xs)[0], w)[
        1
    ]
    return (mg.vmap(pull_back)(xs) ** 2).sum()


@register_function
def add_to_the_carry_in_place(w, xs):
    def run_step(total, x):
        total += x
        return total, total

    return (mg.scan(run_step, mg.zeros(4, 3), xs.detach())[1] @ w * xs).sum()


@register_function
def widen_the_carry(w, xs):
    return mg.scan(lambda h, x: (h * x @ w, None), mg.ones(4, 3, dtype=np.float32), xs)[0].sum()


@register_function
def count_steps_in_python(w, xs):
    count, steps = 0, []

    def run_step(h, x):
        nonlocal count
        count += 1
        steps.append(h)
        return h * x * count, None

    return mg.scan(run_step, w[0], xs[:, 0])[0].sum() + mg.stack(steps).sum()


@register_function
def draw_random_numbers(w, xs):
    ys = mg.scan(lambda h, x: (nn.functional.dropout(h @ w + x), h), xs[0], xs)[1]
    return (ys**2 * mg.rand(3)).sum()


def test_scan_gives_the_geometric_series_and_its_derivatives():
    def compute_sum(r):
        return mg.scan(lambda total, x: (r * total + x, None), 0.0, np.ones(4))[0]

    assert compute_sum(mg.tensor(2.0)).item() == 15
    assert mg.grad(compute_sum)(2.0).item() == 1 + 2 * 2 + 3 * 4
    assert mg.hessian(compute_sum)(2.0).item() == 2 + 6 * 2


def test_reversed_scan_keeps_the_order_of_the_sequence():
    ys = mg.scan(lambda total, x: (total + x,) * 2, 0.0, [1.0, 2.0, 3.0], reverse=True)[1]
    assert ys.tolist() == [6, 5, 3]


def test_empty_sequence_gives_the_initial_carry():
    final, ys = mg.scan(lambda h, x: (h + x, h), np.ones(2), np.zeros((0, 2)))
    assert (final.tolist(), ys.shape) == ([1, 1], (0, 2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((lambda c, x: (c, x), 0.0, (np.ones(2), np.ones(3))), r"\(2,\), \(3,\)"),
        ((lambda c, x: (c, x), 0.0, None), "length=None"),
        ((lambda c, x: (x, x), 0.0, np.ones((2, 3))), r"carry of shapes \[\(3,\)\]"),
        ((lambda c, x: (c[0], x), (0.0, 1.0), np.ones(2)), "length 2"),
        ((lambda c, x: c, 0.0, np.ones(2)), "a pair"),
    ],
)
def test_invalid_arguments_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mg.scan(*arguments)


@pytest.mark.parametrize("is_sharded", [False, True])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_compiled_value_gradient_and_hessian_product_equal_eager_ones(name, is_sharded, request):
    if is_sharded:
        request.getfixturevalue("force_sharding")
    params = [mg.tensor(x, requires_grad=True) for x in (W, XS)]
    results, vector = [], np.cos(np.arange(W.size + XS.size))
    for create in Objective, lambda *arguments: CompiledObjective(*arguments, is_required=True):
        objective = create(lambda: FUNCTIONS[name](*params), params)
        objective.begin_step(np.ones(1, np.uint64))
        results.append([objective.value(), *objective.value_and_gradient()[1:]])
        results[-1].append(objective.curvature()(vector))
    for actual, expected in zip(results[1], results[0]):
        assert_allclose(actual, expected, 1e-9, 1e-11)
    has_loop = "loop of" in str(objective.get_executable("gradient"))
    assert has_loop == (name != "count_steps_in_python")


@pytest.mark.parametrize("name", ["run_recurrence", "nest_loops", "swap_carries"])
def test_reverse_over_reverse_and_forward_over_forward_under_jit(name):
    def differentiate(w, xs):
        def function(w):
            return FUNCTIONS[name](w, xs)

        return (
            mg.grad(lambda w: (mg.grad(function)(w) ** 2).sum())(w),
            mg.jvp(lambda w: mg.jvp(function, w, w)[1], w, W.T),
        )

    actual, expected = mg.jit(differentiate)(W, XS), differentiate(W, mg.tensor(XS))
    for a, b in zip(flatten_tree(actual)[0], flatten_tree(expected)[0], strict=True):
        assert_allclose(a, b, 1e-9, 1e-11)


@pytest.mark.parametrize("layer", [nn.RNN, nn.GRU, nn.LSTM])
def test_recurrent_layer_is_sharded_by_sequences(layer, force_sharding):
    model = layer(3, 4, 2, batch_first=True, bidirectional=True).to(np.float64)
    x = mg.tensor(RNG.normal(size=(11, 5, 3)))
    arguments = lambda: (model(x)[0] ** 2).sum(), model.parameters()
    actual = CompiledObjective(*arguments, is_required=True).value_and_gradient()[1]
    assert_allclose(actual, Objective(*arguments).value_and_gradient()[1], 1e-9)
    assert force_sharding == [3]


def test_invalid_label_at_a_later_step_raises():
    function = mg.jit(lambda y: mg.scan(lambda c, y: (c, nn.cross_entropy(XS[0], y)), 0.0, y)[0])
    function(labels := LABELS.numpy())
    labels[3, 0] = 9
    with pytest.raises(ValueError, match="9"):
        function(labels)


def test_batch_norm_in_the_body_updates_at_each_step():
    layer = nn.BatchNorm1d(3).to(np.float64).requires_grad_(False)
    mg.jit(lambda xs: mg.scan(lambda c, x: (c, layer(x)), 0.0, xs))(XS)
    assert_allclose(layer.running_mean, 0.1 * 0.9 ** np.arange(5)[::-1] @ XS.mean(1), 1e-6)


def compile_lstm_gradient(length):
    lstm = nn.LSTM(2, 8)
    with Tracer().activate() as tracer:
        loss = lstm(tracer.add_argument("x", np.zeros((length, 4, 2), np.float32)))[0].sum()
        graph = tracer.finish(mg.autograd.grad(loss, lstm.parameters())).graph
    return graph, compile_graph(graph, CompileOptions(fuse=False))


def test_graph_of_an_lstm_is_independent_of_the_length_and_its_memory_is_linear():
    (short_graph, short), (long_graph, long) = map(compile_lstm_gradient, (100, 10_000))
    assert len(long_graph.nodes) == len(short_graph.nodes)
    assert long._arena_bytes <= 100 * short._arena_bytes


def test_parameter_that_reaches_no_result_gets_no_gradient():
    used, unused = (mg.ones(1, requires_grad=True) for _ in range(2))
    optimizer = optim.SGD([used, unused], 0.1)

    @mg.jit
    def step():
        optimizer.zero_grad()
        (a, _), _ = mg.scan(
            lambda c, _: ((c[0] * used, c[1] * unused), None), (used, used), length=3
        )
        a.sum().backward()

    step()
    assert (used.grad.item(), unused.grad) == (4, None)
