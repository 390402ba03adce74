"""Every primitive, in both modes, to order 2, with each subset of its inputs held constant."""

import itertools
import sys

import numpy as np
import pytest
import scipy.sparse

import minigrad as mg
from minigrad import nn
from minigrad.autodiff.ops.special import SpecialFunction
from minigrad.autodiff.primitive import Elementwise, Primitive
from minigrad.autodiff.tape import sort_topologically

# Discovered from the modules, so that every new primitive is tested.
PRIMITIVES = {
    op.name: op
    for name, module in list(sys.modules.items())
    if name.startswith(("minigrad.autodiff", "minigrad.nn"))
    for op in vars(module).values()
    if isinstance(op, Primitive) and op.differentiable and op.forward is not NotImplemented
}

MASK = np.array([[True, False, True], [False, False, True]])
ROWS = np.array([[2, 0], [2, 2]])
BROADCASTS = {
    1: [[()], [(2, 3)]],
    2: [[(2, 3), (2, 3)], [(2, 1), (3,)], [(), (2, 3)], [(2, 1, 3), ()], [(), ()]],
}
POSITIVE = {"log", "log1p", "sqrt", "rsqrt", "power"}
POSITIVE |= {"logit", "ndtri", "xlogy", "betaln", "gamma", "gammaln", "digamma", "polygamma"}

# These need well-conditioned matrices, or an input that is computed from another.
EYE = np.eye(3, dtype=np.float32)
COMPOSED_CASES = {
    "solve": (lambda a, b: mg.linalg.solve(a + 3 * EYE, b), [(2, 3, 3), (3, 2)]),
    "solve_triangular": (lambda a, b: mg.linalg.solve_triangular(a + 3 * EYE, b), [(3, 3), (3, 2)]),
    "inv": (lambda a: mg.linalg.inv(a + 3 * EYE), [(2, 3, 3)]),
    "det": (lambda a: mg.linalg.det(a / 3 + EYE), [(2, 3, 3)]),
    "cofactors": (lambda a: mg.grad(mg.linalg.det)(a / 3 + EYE), [(3, 3)]),
    "cholesky": (lambda a: mg.linalg.cholesky(a @ a.mT + EYE), [(2, 3, 3)]),
    "pinv": (lambda a: mg.linalg.pinv(a + 3 * EYE[:2]), [(2, 2, 3)]),
    "sparse_matmul": (lambda x: mg.sparse.mm(scipy.sparse.csr_array(ROWS), x), [(2, 3)]),
    "complement": (lambda a: mg.linalg.qr(a + 3 * EYE[:, :2], "complete").Q, [(3, 2)]),
}


def create_calls(op, *cases):
    """Each case is the inputs (a shape stands for random floats) and then the parameters."""
    return [
        (lambda *x, params=params: op.apply(tuple(map(mg.as_tensor, x)), params), inputs)
        for *inputs, params in cases
    ]


FILTERS, IMAGES, OUTPUTS = (2, 2, 1, 2, 2), (2, 1, 5, 4, 2), (2, 2, 2, 2, 2)
GEOMETRY = {"geometry": ((2, 2), (2, 1), (1, 2))}


def get_cases(name, op):
    axes = [((2, 3, 2), {"axis": axis}) for axis in [(0,), (2,), (0, 2), (0, 1, 2)]]
    overlapping = np.s_[:2, ...], np.s_[1:4, ...], np.s_[1, ...]
    special = {
        "where": [(MASK, *shapes, {}) for shapes in BROADCASTS[2]],
        "select": [(MASK, *shapes, {}) for shapes in BROADCASTS[2]],
        "zero_unused": [((2, 3), MASK, {})],
        "mark_indeterminate": [((2, 3), np.float32(1), MASK, {})],
        "log_total": [((2, 3), np.float32(2), {})],
        "center": axes,
        "euclidean_norm": [(s, {**p, "keepdims": keep}) for s, p in axes for keep in (False, True)],
        "identity": [((2, 3), {})],
        "copy": [((2, 3), {})],
        "cast": [((2, 3), {"dtype": np.dtype(np.float64)})],
        "reshape": [((2, 3), {"shape": (3, 1, -1)}), ((1,), {"shape": ()})],
        "transpose": [((2, 3, 4), {"axes": (1, 2, 0)})],
        "broadcast": [((3, 1), {"shape": (2, 3, 2)}), ((), {"shape": (2,)})],
        "slice": [((3, 4), {"key": k}) for k in [np.s_[1, ::-2, ...], np.s_[None, 1:, 2, ...]]],
        "scatter_slices": [((2,), (3,), (), {"keys": overlapping, "shape": (5,)})],
        "take": [((3, 2), ROWS, {})],
        "scatter": [((2, 2, 3), ROWS, {"length": 4})],
        "sum": [(s, {**p, "keepdims": keep}) for s, p in axes for keep in (False, True)],
        "max": axes,
        "min": axes,
        "prod": axes,
        "log_softmax": axes,
        "softmax": axes,
        "polygamma": [((2, 3), {"n": 1})],
        "correlate": [((5,), (2,), {}), ((3,), (3,), {})],
        "cumsum": [((3, 4), {"axis": 0}), ((3, 4), {"axis": 1})],
        "matmul": [((2, 3), (3, 4), {}), ((2, 1, 2, 3), (3, 3, 1), {}), ((2, 3), (2, 3, 2), {})],
        "affine": [((2, 3), (4, 3), (4,), {}), ((1, 1), (1, 1), (1,), {})],
        "convolution": [(FILTERS, IMAGES, GEOMETRY)],
        "convolution_images": [(FILTERS, OUTPUTS, {**GEOMETRY, "shape": IMAGES})],
        "convolution_filters": [(OUTPUTS, IMAGES, GEOMETRY)],
        "windows": [
            ((2, 6, 2), {"kernel": (2,), "stride": (1,), "dilation": (2,)}),
            ((1, 5, 4, 2), {"kernel": (3, 2), "stride": (2, 1), "dilation": (1, 2)}),
        ],
    }  # fmt: skip
    if name == "nll_loss":  # its second input is always computed from its first
        return [(lambda x: nn.cross_entropy(x, [2, 0]), [(2, 3)])]
    if name in COMPOSED_CASES:
        return [COMPOSED_CASES[name]]
    if name in special:
        return create_calls(op, *special[name])
    assert isinstance(op, Elementwise | SpecialFunction), (
        f"the primitive {name} needs a case in this test"
    )
    return create_calls(op, *[(*shapes, {}) for shapes in BROADCASTS[len(op.vjp)]])


def sample_input(name, shape, rng):
    size = rng.uniform(0.2, 0.8, shape)
    if name == "arccosh":
        return 1 + size
    return size if name in POSITIVE else size * rng.choice([-1, 1], shape)


def flatten_function(function, values, free):
    """The function of the inputs numbered `free`, concatenated; the others are constants."""
    ends = np.cumsum([values[i].size for i in free])

    def f(vector):
        inputs = list(values)
        for i, end in zip(free, ends):
            inputs[i] = vector[end - values[i].size : end].reshape(values[i].shape)
        return mg.sin(function(*inputs))  # so that a linear primitive has curvature to carry

    return f, np.concatenate([values[i].ravel() for i in free])


@pytest.mark.parametrize("name", sorted(PRIMITIVES))
def test_both_modes_to_order_two(name):
    rng = np.random.default_rng(0)
    for function, inputs in get_cases(name, PRIMITIVES[name]):
        values = [np.asarray(sample_input(name, x, rng)) if type(x) is tuple else x for x in inputs]
        floats = [i for i, x in enumerate(inputs) if type(x) is tuple]
        for count in range(1, len(floats) + 1):
            for free in itertools.combinations(floats, count):
                assert mg.gradcheck(*flatten_function(function, values, free), order=2)


@pytest.mark.parametrize("name", sorted(PRIMITIVES.keys() - {"cast"}))
def test_untaped_pass_matches_taped_pass_in_float32(name):
    """`backward` runs the rules on arrays; a nested transform runs them on Tensors."""
    rng = np.random.default_rng(1)
    for function, inputs in get_cases(name, PRIMITIVES[name]):
        values = [np.asarray(sample_input(name, x, rng)) if type(x) is tuple else x for x in inputs]
        f, x = flatten_function(
            function, values, [i for i, x in enumerate(inputs) if type(x) is tuple]
        )
        taped = mg.elementwise_grad(f)(mg.tensor(x, requires_grad=True))
        x_float32 = mg.tensor(x, requires_grad=True, dtype=np.float32)
        y = f(x_float32)
        y.sum().backward()
        tangent = mg.jvp(f, x_float32.detach(), x)[1]
        assert y.dtype == x_float32.grad.dtype == tangent.dtype == np.float32
        np.testing.assert_allclose(x_float32.grad.numpy(), taped.numpy(), rtol=1e-4, atol=1e-5)


def test_discovery_includes_layer_primitives():
    x = mg.tensor(np.ones((2, 1, 4, 4)), requires_grad=True)
    model = nn.Sequential(nn.Conv2d(1, 2, 2), nn.GELU(), nn.MaxPool2d(2), nn.Flatten())
    loss = nn.cross_entropy(nn.Linear(2, 2)(model(x)), [0, 1])
    used = {t.op.name for t in sort_topologically([loss]) if t.op is not None}
    assert (
        {"convolution", "first_larger", "ndtr", "affine", "nll_loss"} <= used <= PRIMITIVES.keys()
    )


def test_gradcheck_catches_a_wrong_rule_in_either_mode_and_at_either_order():
    def correct_rule(g, y, x):
        return g * np.cos(x)

    def incorrect_rule(g, y, x):
        return g * np.sin(x)

    with pytest.raises(AssertionError, match="forward mode on f"):
        mg.gradcheck(mg.Primitive("sin", np.sin, [correct_rule], [incorrect_rule]), [0.3])
    with pytest.raises(AssertionError, match="reverse mode on f"):
        mg.gradcheck(mg.Primitive("sin", np.sin, [incorrect_rule], [correct_rule]), [0.3])
    detached_sin = mg.Elementwise("sin", np.sin, lambda y, x: mg.cos(mg.as_tensor(x).detach()))
    assert mg.gradcheck(detached_sin, [0.3], order=1)
    with pytest.raises(AssertionError, match="the tangent of f"):
        mg.gradcheck(detached_sin, [0.3], order=2)


def test_missing_rule_error_names_primitive():
    half = mg.Primitive("half", lambda x: x / 2, vjp=[lambda g, y, x: g / 2])
    assert mg.grad(half)(1.0).item() == 0.5
    with pytest.raises(NotImplementedError, match="half has no jvp rule"):
        mg.jvp(half, 1.0, 1.0)
