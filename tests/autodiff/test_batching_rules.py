"""Each batching rule against a loop over the examples, alone and within the other transforms."""

import gc
import itertools

import numpy as np
import pytest
import scipy.sparse
from random_graphs import RandomGraph

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import linalg, nn, special
from minigrad.autodiff.batching.operands import batch_by_looping
from minigrad.autodiff.batching.rules import get_batching_rule
from minigrad.autodiff.ops.samples import convolve, interp, median

SPARSE = scipy.sparse.random_array((4, 3), density=0.6, rng=0)


def make_positive_definite(a):
    return a @ a.mT + np.eye(a.shape[-1])


def to_indices(x, length):
    """Return integers from -`length` to `length` - 1 that are locally constant in `x`."""
    return (mg.floor(x * 5) % (2 * length) - length).astype(np.int64)


def convolve_groups(x, w):
    return F.conv2d(x, w, None, (2, 1), 1, 1, 2)


# The function, and the shape of one example of each argument.
CASES = {
    "broadcast": (lambda a, b: a * b + mg.sin(a), (3,), (2, 1)),
    "scalar": (lambda a, b: a**2 / mg.exp(b), (), (3,)),
    "where": (lambda c, a: mg.where(c > 0, mg.sqrt(abs(a)), c), (2, 3), (3,)),
    "special": (lambda a, b: special.betaln(a**2 + 1, b**2 + 1), (2, 1), (3,)),
    "cast": (lambda a: a.copy() * a.astype(int) * (a > 0).astype(np.float32) + +a, (3,)),
    "reshape": (lambda a: a.T.reshape(-1, 2).permute(1, 0)[None] ** 2, (2, 3, 2)),
    "broadcast_to": (lambda a: mg.broadcast_to(a, (2, 3, 4)) ** 2, (3, 1)),
    "slice": (lambda a: a[1, ::-2] * a[..., 0, None], (3, 4)),
    "concatenate": (lambda a, b: mg.concatenate([a, b, a], -1) ** 2, (2, 1), (2, 3)),
    "stack": (lambda a, b: mg.pad(mg.stack([a, b]), 1) ** 2, (), ()),
    "take": (lambda a, i: a[to_indices(i, 3)] ** 2, (3, 2), (2, 4)),
    "take_scalar": (lambda a, i: a[to_indices(i, 3)] ** 2, (3,), ()),
    "take_two_axes": (lambda a, i: a[to_indices(i, 3), :, [1, 0]] ** 2, (3, 2, 2), (2,)),
    "scatter": (lambda a, i, v: a.scatter(0, to_indices(i, 4) % 4, v) ** 2, (4,), (5,), (5,)),
    "sort": (lambda a: np.sort(a, 0) ** 2 * median(a, 1)[:, None], (3, 4)),
    "interp": (lambda x, xp, fp: interp(x, mg.cumsum(abs(xp)) - 2, fp) ** 2, (2, 3), (5,), (5,)),
    "sum": (lambda a: a.sum() * a.sum(0) * a.sum(-1, keepdims=True) + a.cumsum(1), (2, 3)),
    "extrema": (lambda a: mg.max(a, 0) * mg.min(a) * a.prod(1)[0] + a.argmax(), (2, 3)),
    "moments": (lambda a: mg.std(a, 0) * mg.norm(a) + mg.var(a), (4, 3)),
    "softmax": (lambda a: a.log_softmax(0) * a.log_softmax(None) * a.logsumexp(1)[0], (2, 3)),
    "cross_entropy": (lambda a, i: nn.cross_entropy(a, to_indices(i, 3) % 3), (2, 3), (2,)),
    "cross_entropy_row": (lambda a, i: nn.cross_entropy(a, to_indices(i, 3) % 3), (3,), ()),
    "matmul": (mg.matmul, (2, 3), (3, 4)),
    "matvec": (mg.matmul, (2, 3), (3,)),
    "dot": (mg.matmul, (3,), (3,)),
    "outer_product": (mg.matmul, (2, 1), (1, 3)),
    "stack_times_matrix": (mg.matmul, (2, 2, 3), (3, 4)),
    "matrix_times_stack": (mg.matmul, (2, 3), (2, 1, 3, 4)),
    "einsum": (lambda a, b: mg.einsum("bij,bjj->ib", a, b), (2, 4, 3), (2, 3, 3)),
    "affine": (mg.autodiff.ops.linear, (2, 3), (4, 3), (4,)),
    "sparse": (lambda a: mg.autodiff.ops.sparse.mm(SPARSE, a) ** 2, (3, 2)),
    "conv1d": (F.conv1d, (2, 2, 5), (3, 2, 2)),
    "conv2d_groups": (convolve_groups, (2, 4, 4, 3), (2, 2, 3, 2)),
    "pooling": (lambda a: F.max_pool2d(a, 2) * F.avg_pool2d(a, 3, 2, 1), (2, 2, 4, 4)),
    "convolve": (convolve, (5,), (3,)),
    "solve": (lambda a, b: linalg.solve(make_positive_definite(a), b), (3, 3), (3,)),
    "solve_stack": (lambda a, b: linalg.solve(make_positive_definite(a), b), (2, 3, 3), (3, 2)),
    "solve_triangular": (lambda a, b: linalg.solve_triangular(a**2 + 1, b), (3, 3), (2, 3, 2)),
    "determinants": (lambda a: linalg.inv(a) * linalg.det(a) * linalg.slogdet(a)[1], (3, 3)),
    "cholesky": (lambda a: linalg.cholesky(make_positive_definite(a)), (3, 3)),
    "eigh": (lambda a: mg.multiply(*linalg.eigh(a + a.T)) ** 2, (3, 3)),
    "qr": (lambda a: linalg.qr(a, "complete")[0] ** 2, (3, 2)),
    "svd": (lambda a: linalg.pinv(a) * linalg.svdvals(a)[0], (3, 2)),
}
BATCHED_CASES = [
    pytest.param(f, shapes, in_axes, id=f"{name}{in_axes}")
    for name, (f, *shapes) in CASES.items()
    for in_axes in itertools.product([0, None], repeat=len(shapes))
    if 0 in in_axes
]


def map_by_loop(f, in_axes):
    def apply_to_examples(*args):
        size = len(args[in_axes.index(0)])
        examples = [[x if a is None else x[i] for x, a in zip(args, in_axes)] for i in range(size)]
        return mg.stack([f(*example) for example in examples])

    return apply_to_examples


def create_arguments(shapes, in_axes, batch_shape=(3,)):
    rng = np.random.default_rng(0)
    return [
        mg.tensor(rng.normal(size=shape if axis is None else batch_shape + shape))
        for shape, axis in zip(shapes, in_axes)
    ]


def differentiate(f):
    """Return a function with the flattened gradient and a tangent of Σ sin(f)."""

    def compute_derivatives(*args):
        def compute_total(leaves):
            return mg.sin(f(*leaves)).sum()

        _, tangent = mg.jvp(compute_total, args, args)
        return mg.concatenate([*mg.grad(compute_total)(args), tangent], None)

    return compute_derivatives


COMPOSITIONS = {
    "value": lambda vmap, f, in_axes: vmap(f, in_axes),
    "derivatives inside": lambda vmap, f, in_axes: vmap(differentiate(f), in_axes),
    "derivatives outside": lambda vmap, f, in_axes: differentiate(vmap(f, in_axes)),
    "both": lambda vmap, f, in_axes: differentiate(vmap(differentiate(f), in_axes)),
}


@pytest.mark.parametrize(("f", "shapes", "in_axes"), BATCHED_CASES)
@pytest.mark.parametrize("compose", COMPOSITIONS.values(), ids=COMPOSITIONS)
def test_vmap_equals_a_loop(compose, f, shapes, in_axes):
    args = create_arguments(shapes, in_axes)
    actual, expected = (compose(vmap, f, in_axes)(*args) for vmap in (mg.vmap, map_by_loop))
    np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-10, strict=True)


@pytest.mark.parametrize(("f", "shapes", "in_axes"), BATCHED_CASES)
def test_nested_vmap_equals_nested_loops(f, shapes, in_axes):
    outer_axes = (*in_axes[1:], in_axes[0])
    inner_shapes = [shape if a is None else (3, *shape) for shape, a in zip(shapes, in_axes)]
    args = create_arguments(inner_shapes, outer_axes, (2,))
    actual, expected = (
        vmap(vmap(differentiate(f), in_axes), outer_axes)(*args) for vmap in (mg.vmap, map_by_loop)
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-10, strict=True)


@pytest.mark.parametrize("seed", range(30))
def test_random_graph_equals_a_loop(seed):
    rng = np.random.default_rng(seed)
    graph = RandomGraph(rng, np.float64, 10)
    in_axes = (0, *[[0, None][rng.integers(2)] for _ in graph.leaves[1:]])
    args = create_arguments([x.shape for x in graph.leaves], in_axes)
    actual, expected = (
        COMPOSITIONS["both"](vmap, lambda *leaves: graph(leaves), in_axes)(*args)
        for vmap in (mg.vmap, map_by_loop)
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.filterwarnings("ignore:divide by zero", "ignore:invalid value")  # in the value itself
@pytest.mark.parametrize("name", ["derivatives inside", "derivatives outside"])
@pytest.mark.parametrize(
    "f",
    [
        lambda x, w: mg.sqrt(abs(x @ w)) ** 2,
        lambda x, w: mg.norm(x * w) ** 2 + mg.sqrt((x**2).sum()),
        lambda x, w: mg.where(x[0] > 0, mg.tanh(mg.log(x) @ w), 0),
        lambda x, w: nn.cross_entropy(mg.where(x > 0, w, np.array([0, -np.inf])), 0),
    ],
)
def test_singular_point_in_a_later_example_equals_a_loop(f, name):
    args = mg.tensor([[1.0, 2.0], [0.0, 0.0]]), mg.tensor([0.5, 1.5])
    actual, expected = (COMPOSITIONS[name](v, f, (0, None))(*args) for v in (mg.vmap, map_by_loop))
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_every_builtin_primitive_has_a_rule():
    primitives = [x for x in gc.get_objects() if isinstance(x, mg.Primitive) and x.is_builtin]
    compiler_nodes = {"callback", "select_result", "gather_batch", "untaped_rule", "check_range"}
    names = {
        op.name
        for op in primitives
        if get_batching_rule(op) is batch_by_looping and op.forward is not NotImplemented
    }
    assert names - compiler_nodes == set()


def test_product_with_a_shared_matrix_is_one_matrix_product(monkeypatch):
    shapes = []
    op = mg.autodiff.ops.matmul_p
    monkeypatch.setattr(op, "forward", lambda a, b: shapes.append((a.shape, b.shape)) or a @ b)
    matrix = mg.ones(3, 3)
    mg.vmap(lambda x: matrix @ x @ matrix)(np.ones((7, 3)))
    assert shapes == [((7, 3), (3, 3))] * 2


def solve_matrix(a, b):
    return np.linalg.solve(np.asarray(a), np.asarray(b)[..., None])[..., 0]


@pytest.mark.parametrize(("core_ndims", "call_count"), [(None, 3), ((2, 1), 1)])
def test_users_primitive_loops_unless_it_broadcasts(core_ndims, call_count):
    calls = []
    solve = mg.Primitive(
        "solve",
        lambda a, b: calls.append(None) or solve_matrix(a, b),
        vjp=[None, lambda g, y, a, b: solve(a.mT, g)],
        core_ndims=core_ndims,
    )
    a, b = create_arguments([(2, 2), (4, 2)], (0, 0))
    expected = solve_matrix(a[:, None], b)
    np.testing.assert_allclose(mg.vmap(solve)(a, b), expected)
    assert len(calls) == call_count
    gradient = mg.grad(lambda b: mg.vmap(solve)(a, b).sum())(b)
    np.testing.assert_allclose(gradient, solve_matrix(a.mT[:, None], np.ones(b.shape)))


def test_users_primitive_with_several_results():
    sincos = mg.MultiOutputPrimitive(
        "sincos",
        lambda x: (np.sin(x), np.cos(x)),
        vjp=[[lambda g, ys, x: g * ys[1]], [lambda g, ys, x: -g * ys[0]]],
    )
    x = np.array([0.3, 2.0])
    np.testing.assert_allclose(
        mg.vmap(mg.grad(lambda x: mg.multiply(*sincos(x))))(x), np.cos(2 * x)
    )
