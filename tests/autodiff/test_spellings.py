"""A call that NumPy and PyTorch spell alike gives the result that its author expects, or raises."""

import copy
import math
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import nn, optim
from minigrad.nn import functional

X = np.random.default_rng(0).normal(size=(3, 4, 5))
MATRIX = X[0]


@pytest.mark.parametrize(
    "expression",
    [
        "x.max(axis=1)[0]", "np.max(x, 1)[0]", "np.amin(x, 1)[1]", "x.min(1, keepdims=True)[0]",
        "x.max((0, 1))[0]", "x.max(1)", "2 * x.min(0) + 1", "(x.max(1) + 0)[0]", "x.max(1)[2]",
        "x.max(1)[:1]", "x.max(1)[0, 1]", "sum(x.max(1))", "np.stack([*x.min(0)])",
        "np.diff(x.max(1))", "x.std()", "x.var(0)", "x.std(axis=0, keepdims=True)",
        "x.transpose()", "x.repeat(2, axis=1)", "x.cumprod(1)", "x.diagonal(-1, 2, 0)",
        "x.transpose(2, 0, 1)", "x[0].transpose((0, 1))",
        "np.transpose(x[0], (0, 1))", "np.prod(x, 1, np.float32)", "np.sum(x, 1, None, None, True)",
        "np.std(x, 0, None, None, 1)", "np.var(x, correction=1)", "np.argmax(x, 1, None)",
        "np.amax(x, 1, None, True)", "np.cumsum(x, 0, np.float32)", "np.mean(9 * x, dtype=int)",
        "np.add.reduce(x, 1, np.float32)", "np.add.reduce(array=x)", "np.sum(a=x, axis=1)",
        "np.shape(a=x)", "np.argsort(a=x)", "np.allclose(X, b=x)", "np.dot(a=x, b=x[0].T)",
        "np.searchsorted(np.arange(3), v=x)", "np.stack(arrays=[x, x])", "np.linalg.norm(x=x)",
        "np.clip(a=x, a_min=0, a_max=None)", "np.clip(X, max=x[0])", "np.append(X, values=x)",
        "np.tile(A=x, reps=2)", "np.tile(X, (x[0, 0, :2] > -9) + 1)", "np.roll(a=x, shift=1)",
        "np.split(x, (x[0, 0, :1] > -9) + 1)[0]", "np.pad(array=x, pad_width=1, mode='edge')",
        "np.float_power(x.astype(np.float32), 2)", "np.fabs((x > 0) - 2)",
        "np.float_power(np.full_like(x, 200, np.uint8), 2)", "np.reciprocal((x > 0) + 1)",
        "np.float_power((x > 0) + 1, -1)", "np.add(X, 1, out=np.zeros(X.shape), where=x > 0)",
    ],
)  # fmt: skip
def test_numpy_spelling_matches_numpy(expression):
    actual, expected = (eval(expression, globals(), {"x": x}) for x in (mg.tensor(X), X))
    tolerance = 1e-6 if np.asarray(expected).dtype == np.float32 else 1e-12
    assert_allclose(np.asarray(actual), np.asarray(expected), rtol=tolerance, strict=True)


@pytest.mark.parametrize("row_count", [2, 3])
@pytest.mark.parametrize(
    "statement",
    [
        "r = q.max(1); r[0]", "r = mg.max(q, 1); r[1]", "q.min(0)[-1]", "i = 0; q.max(1)[i]",
        "values, *_ = q.min(1)", "r = q.max(1); values, indices = r", "r = q.max(1); r.values",
        "r = q.min(1); r.indices", "right, top = q[:, :2].max(0)",
    ],
)  # fmt: skip
def test_ambiguous_use_of_extremum_raises_with_both_spellings(statement, row_count):
    with pytest.raises((TypeError, AttributeError), match=r"max\(dim=i\).*max\(axis=i\)"):
        exec(statement, {"mg": mg, "q": mg.tensor(MATRIX[:row_count])})


def test_extremum_written_as_pair_is_pair_after_bytecode_specialization():
    q = mg.tensor(MATRIX)
    for _ in range(50):
        values, indices = mg.max(q, 1)
        results = values, q.max(1)[0], q.max(1).values, indices, q.max(1)[1], q.max(1).indices
    assert_array_equal(np.stack(results), [MATRIX.max(1)] * 3 + [MATRIX.argmax(1)] * 3)


def test_extremum_with_positional_axis_is_differentiable_and_copyable():
    assert mg.gradcheck(lambda x: x.max(1) ** 2, MATRIX)
    assert_array_equal(copy.deepcopy(mg.tensor(MATRIX).min(1)), MATRIX.min(1))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("m.std(0, True)", "unbiased=True.*ddof=1"),
        ("m.var(1, False)", "unbiased=True.*ddof=1"),
        ("m.std(True)", "unbiased=True.*ddof=1"),
        ("m.prod(1, np.float32)", "keepdims=True.*astype"),
        ("m.sum(0, int)", "keepdims=True.*astype"),
        ("m.max(0, np.zeros(5))", "keepdims=True"),
        ("m.sum(dim=0, axis=1)", "two spellings"),
        ("m.max(mg.tensor(0))", "maximum"),
        ("m.max(dim=(0, 1))", "integer dim"),
        ("np.argmax(m, 0, np.zeros(5, int))", "out"),
        ("np.any(m, 0, np.zeros(5, bool))", "out"),
        ("np.identity(3, like=m)", "no rule"),
        ("m.data = m[0]", "shape"),
        ("nn.Parameter(mg.Tensor(4, 8))", r"zeros\(4, 8\).*tensor\(\[4, 8\]"),
        ("mg.Tensor(4, 1)", "zeros"),
        ("mg.Tensor(4, 8, 3)", "zeros"),
        ("mg.Tensor(4)", "zeros"),
        ("nn.Parameter(4, 8)", "zeros"),
        ("mg.tensor([1, 2], np.float32)", "dtype="),
        ("nn.Softmax()(X)", "dim=-1.*dim=0"),
        ("nn.LogSoftmax()(X[None])", "dim=-1.*dim=1"),
        ("functional.softmax(X)", "dim=-1.*dim=0"),
        ("functional.log_softmax(X)", "dim=-1.*dim=0"),
        ("optim.SGD([m], 0.1, 0.9, 0.5)", "dampening"),
        ("optim.SGD([m], 0.1, 0.9, 1)", "dampening"),
        ("optim.RMSprop([m], 0.1, 0.9, 1e-8, 0.01)", "positional"),
        ("optim.Adagrad([m], 0.1, 0.01)", "positional"),
    ],
)
def test_ambiguous_call_raises(statement, message):
    with pytest.raises((TypeError, ValueError), match=message):
        exec(statement, globals(), {"m": mg.tensor(MATRIX)})


def test_unambiguous_calls_are_accepted():
    assert mg.tensor(4).tolist() == 4
    assert mg.Tensor(4, requires_grad=True).tolist() == 4.0
    assert optim.SGD([mg.tensor(1.0)], 0.1, 0.9, True).nesterov is True
    assert_allclose(nn.Softmax()(MATRIX).sum(1), 1)
    assert_allclose(functional.softmax(X, -1).sum(2), 1)


OPERATORS = [
    operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.pow,
    operator.mod, operator.matmul, np.multiply, np.maximum, np.dot, np.append,
]  # fmt: skip


@pytest.mark.parametrize("function", OPERATORS)
def test_masked_array_without_masked_entries_keeps_gradient(function):
    data, point = np.array([1.5, 2.5, 3.5]), np.array([0.4, 0.7, 1.1])
    expected = mg.grad(lambda x: function(data, x).sum())(point)
    actual = mg.grad(lambda x: function(np.ma.masked_invalid(data), x).sum())(point)
    assert_array_equal(actual, expected)


@pytest.mark.parametrize("function", [np.ma.multiply, np.ma.dot, np.ma.power, operator.iadd])
def test_masked_array_function_never_drops_gradient(function):
    masked = np.ma.masked_equal([1.0, -9999, 3], -9999)
    with pytest.raises(mg.GradientError, match=r"np\.ma"):
        function(masked, mg.ones(3, requires_grad=True))


@pytest.mark.parametrize("function", [np.unwrap, np.asarray, mg.tensor, math.exp])
def test_error_suggests_no_conversion_that_drops_gradient(function):
    with pytest.raises((TypeError, mg.GradientError)) as error:
        mg.grad(function)(1.0)
    assert not any(name in str(error.value) for name in (".numpy(", ".item(", ".detach("))


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("function", OPERATORS)
def test_masked_entry_raises_in_either_operand_order(function, requires_grad):
    masked, x = np.ma.masked_equal([1.0, -9999, 3], -9999), mg.ones(3, requires_grad=requires_grad)
    for operands in (masked, x), (x, masked):
        with pytest.raises(ValueError, match="is masked"):
            function(*operands)


@pytest.mark.parametrize(
    "statement",
    [
        "mg.minimize(lambda mean: ((masked - mean) ** 2).sum(), [0.0])",
        "np.add(masked, x, out=np.zeros(3))",
        "np.where(x > 0, masked, x)",
        "np.stack([masked, x])",
        "x[:] = masked",
        "x[np.ma.masked_equal([0, 1], 1)] = 0",
    ],
)
def test_masked_entry_is_never_read_as_value(statement):
    masked = np.ma.masked_equal([1.0, -9999, 3], -9999)
    with pytest.raises(ValueError, match="is masked"):
        exec(statement, {**globals(), "masked": masked, "x": mg.ones(3)})


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("mg.min(x, -1)[-1]", "dim=i"),
        ("mg.std(x, 0, True)", "unbiased"),
        ("mg.var(x, True)", "unbiased"),
    ],
)
def test_ambiguous_function_call_raises_as_the_method_does(expression, message):
    with pytest.raises(TypeError, match=message):
        eval(expression, globals(), {"x": mg.tensor(MATRIX)})


@pytest.mark.parametrize(("function", "count"), [(mg.add, 2), (mg.exp, 1), (functional.tanh, 1)])
def test_extra_operand_raises_and_is_not_overwritten(function, count):
    extra = mg.zeros(2)
    with pytest.raises(TypeError, match=f"takes {count} operand"):
        function(*[mg.ones(2)] * count, extra)
    assert extra.tolist() == [0, 0]


@pytest.mark.parametrize("astype", [mg.Tensor.astype, mg.astype, np.astype])
def test_astype_copies_unless_copy_is_false(astype):
    x = mg.ones(2)
    y = astype(x, np.float64)
    y /= 255
    assert x.tolist() == [1, 1]
    assert astype(x, np.float64, copy=False) is x
