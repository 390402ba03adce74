"""`minimize` caches the derivatives of a Python function, whatever that function does next."""

import gc
import math
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import curvature
from minigrad.objective import tape


def compute_derivatives(f, points):
    """The gradient and the Hessian at each point in turn, from one objective."""
    x = mg.tensor(points[0], requires_grad=True, dtype=np.float64)
    objective = tape.TapeObjective(lambda: f(x.copy()), x)
    for point in np.array(points, float):
        with np.errstate(all="ignore"):
            gradient, product = objective.value_and_gradient(point)[1], objective.curvature(point)
        objective.move_to(point + 7)  # a product outlasts a move
        yield gradient, np.array([product(axis) for axis in np.eye(x.size)])


def test_numbers_and_arrays_may_change_between_calls(compilations):
    state = {"factor": 1.0, "weights": np.ones(2)}

    def f(x):
        return state["factor"] * (state["weights"] * x**3).sum()

    for k, (gradient, H) in enumerate(compute_derivatives(f, [[1, 2], [2, 1], [1, 2]]), 1):
        x, scale = np.array([2, 1] if k == 2 else [1, 2]), state["factor"] * state["weights"]
        assert_allclose(gradient, 3 * scale * x**2)
        assert_allclose(H, np.diag(6 * scale * x))
        state["factor"] += 1
        state["weights"][0] *= -3
    assert compilations.call_count == 2


PAIRS = {  # functions whose tapes differ in one respect
    "operation": (lambda x: np.sin(x).sum(), lambda x: np.cos(x).sum()),
    "index": (lambda x: x[0] ** 3, lambda x: x[1] ** 3),
    "rows": (lambda x: (x[[0, 0]] ** 3).sum(), lambda x: (x[[1, 0]] ** 3).sum()),
    "mask": (lambda x: (x[x > 1.5] ** 3).sum(), lambda x: (x[x > 0] ** 3).sum()),
    "order": (lambda x: (x / (x + 1)).sum(), lambda x: ((x + 1) / x).sum()),
    "sharing": (
        lambda x: ((a := x[0]) * (b := x[1]) * a + b),
        lambda x: ((a := x[0]) * (b := x[1]) * b + a),
    ),
    "shape": (lambda x: ((x * [2, 2]) ** 2).sum(), lambda x: ((x * [[2], [3]]) ** 2).sum()),
    "detach": (lambda x: (x * x * x).sum(), lambda x: (x * x.detach() * x).sum()),
    "constant": (lambda x: (x**3).sum(), lambda x: 3.0),
}  # fmt: skip


@pytest.mark.parametrize("name", PAIRS)
def test_tape_signature_may_change_between_calls(name):
    current, points = list(PAIRS[name]), [[1, 2], [1.2, 2.5], [0.7, 3], [1.1, 1.9]]
    for point, (gradient, H) in zip(points, compute_derivatives(lambda x: current[0](x), points)):
        point = np.array(point, float)
        assert_allclose(gradient, mg.grad(current[0])(point).numpy(), rtol=1e-13)
        assert_allclose(H, mg.hessian(current[0])(point).numpy(), rtol=1e-13)
        current.reverse()


def test_tracing_stops_at_recompile_limit(compilations):
    def f(x):
        return sum(x[0] * x[0] for _ in range(int(x[0].item())))

    for n, (gradient, H) in enumerate(compute_derivatives(f, np.arange(1, 20)[:, None]), 1):
        assert (gradient, H) == (2 * n * n, 2 * n)
    is_gradient = [not call.args[1].hoist for call in compilations.call_args_list]
    assert sum(is_gradient) == tape.MAX_SIGNATURES


def test_user_rule_runs_at_every_evaluation():
    saved = {}
    exp = mg.Primitive(
        "exp", lambda x: saved.update(y=np.exp(x)) or saved["y"], [lambda g, y, x: g * saved["y"]]
    )
    result = mg.minimize(lambda x: (exp(x) - 2 * x).sum(), [3.0, -1.0])
    assert_allclose(result.x, np.log(2), rtol=1e-7)


def test_user_forward_gets_arrays_and_may_return_a_number():
    def compute_sum(x):
        assert type(x) is np.ndarray
        return math.fsum(x.ravel())

    total = mg.Primitive(
        "total", compute_sum, [lambda g, y, x: g * np.ones(x.shape)], [lambda t, y, x: total(t)]
    )
    H = curvature.hessian(lambda x: total(2 * total(x))[None].sum() ** 2, np.zeros(12))
    assert_allclose(H @ np.arange(12), np.full(12, 8 * 66))


@pytest.mark.parametrize("n", [2, 8, 9])
def test_product_keeps_small_eigenvalues_beside_large_ones(n):
    H = curvature.hessian(lambda x: 1e17 * (x[0] - x[1]) ** 2 + 0.1 * (x**2).sum(), np.ones(n))
    assert_allclose(H @ np.ones(n), 0.2)


def test_slice_bound_in_an_array_is_read_at_each_call():
    k = np.array(1)

    def f(x):
        return ((x - 1) ** 2).sum() + x[:k].sum() + x.reshape((k, -1))[0].sum()

    assert_allclose(mg.minimize(f, np.zeros(4)).x, [0, 0.5, 0.5, 0.5], atol=1e-7)
    k += 1
    assert_allclose(mg.minimize(f, np.zeros(4)).x, [0, 0, 1, 1], atol=1e-7)


def test_stale_operand_raises():
    data = mg.tensor([1.0, 2.0])

    def f(x):
        loss = (data * x * x).sum()
        if x[0] != 5:
            data[...] = 3.0
        return loss

    with pytest.raises(mg.GradientError, match="changed after"):
        mg.minimize(f, [5.0, 1.0])


def test_nan_propagates_only_from_the_selected_branch():
    def f(x):
        return np.where(x[:2] > 0, np.sqrt(x[:2]), x[:2] ** 2).sum() + np.sqrt(x[2])

    _, (gradient, H), (outside, _) = compute_derivatives(f, [[4, 4, 1], [-3, 4, 1], [-3, 4, -1]])
    assert_allclose(gradient, [-6, 0.25, 0.5])
    assert_allclose(H, np.diag([2, -1 / 32, -0.25]))
    assert_allclose(outside, [-6, 0.25, np.nan])


def test_result_is_independent_of_earlier_and_concurrent_runs(compilations):
    def f(x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2).sum() + ((1 - x) ** 2).mean()

    def run(_):
        return mg.minimize(f, np.linspace(-1, 0, 12), "newton-cg").trace.x

    first = run(0)
    assert compilations.call_count == 2
    assert_array_equal(run(0), first)
    assert compilations.call_count == 2
    with ThreadPoolExecutor(3) as pool:
        for later in pool.map(run, range(6)):
            assert_array_equal(later, first)


def test_executable_cache_releases_captured_arrays():
    data = [mg.tensor(np.arange(5.0))]

    def f(x):
        return ((x - data[0]) ** 2).sum()

    assert mg.minimize(f, np.zeros(5)).success
    array = weakref.ref(data.pop().array)
    gc.collect()
    assert array() is None
