"""NumPy's functions on Tensors: values against NumPy, derivatives against finite differences."""

import math

import numpy as np
import pytest
from scientific_functions import CASE_IDS
from scipy import special

import minigrad as mg
from minigrad.autodiff import ops

RNG = np.random.default_rng(0)
X = RNG.uniform(0.1, 0.9, (2, 3, 4))
A = RNG.normal(size=(4, 4))

UNARY = """abs arccos arcsin arcsinh arctan arctanh argmax argmin atleast_1d atleast_2d ceil copy
cos cosh cumprod cumsum sort diagonal diff exp exp2 expm1 flip floor isfinite isnan log log10 log1p
log2
logical_not max mean min negative ones_like prod ravel reciprocal rint round sign sin sinh sqrt
square squeeze std sum tan tanh trace transpose tril triu var zeros_like all any""".split()  # noqa: SIM905
BINARY = """add append arctan2 divide equal floor_divide greater greater_equal hypot less less_equal
logaddexp logical_and logical_or logical_xor maximum minimum multiply not_equal outer power
remainder subtract""".split()  # noqa: SIM905
EXPRESSIONS = [
    *[f"np.{name}(x)" for name in UNARY],
    *[f"np.{name}(x[0], x[1, :, :1])" for name in BINARY],
    *[
        f"np.{name}(x, axis={axis}, keepdims={keep})"
        for name in ["sum", "mean", "var", "std", "prod", "max", "min", "linalg.norm"]
        for axis, keep in [(-1, False), ((0, 2), True)]
    ],
    *[f"np.linalg.norm(x, {p}, axis=1)" for p in [0, 1, 2, 3, "np.inf", "-np.inf"]],
    *[f"np.pad(x[0], ((1, 0), (2, 3)), {m!r})" for m in ["edge", "reflect", "symmetric", "wrap"]],
    "np.pad(x, 1, constant_values=2.5)", "np.pad(x[0, 0], (0, 2))", "np.arccosh(1 + x)",
    "np.var(x, 1, ddof=1)", "np.argmax(x, 1)", "np.argmin(x, -1, keepdims=True)", "x.cumsum(1)",
    "np.clip(x, 0.3, 0.6)", "np.clip(x, None, x[0, 0] + 0.01)", "np.round(x, 1)", "x % 0.25",
    "np.where(x > 0.5, x, x[0, 0] ** 2)", "np.where((x > 0.3) & ~(x > 0.6), 1.0, x)",
    "np.full_like(x, 2)", "np.astype(x, np.float64)", "2 ** x", "x ** 3", "x ** 4", "x ** 0.5",
    "x ** -1.5", "1 - x", "1 / x", "+x", "A[0] - x", "A[0] / x",
    "A @ x[0, 0]", "x @ A", "x @ A[0]", "x[0, 0] @ x[1, 1]", "x[0, 0] @ x.mT", "x @ x[0].T",
    "np.matmul(x[:, None], x.mT)", "np.dot(x, x.mT)", "np.dot(x[0, 0, 0], x)", "np.inner(x, x[0])",
    "np.vdot(x[0], x[1])", "np.tensordot(x, x, ([0, 2], [0, 2]))", "np.tensordot(x, A, 1)",
    "np.einsum('bij,bkj->bik', x, x)", "np.einsum('...j,jk,k', x, A, x[0, 0])",
    "np.einsum('bii->b', x[..., :3])", "np.einsum('ijk->kj', x)",
    "np.stack([x[0], x[1], A[:3]], -1)", "np.concatenate([x, x[:, :1]], 1)",
    "np.concatenate([x, A], None)", "np.hstack([x[0, 0], x[1, 1, 1]])", "np.vstack([x[0], A[0]])",
    "np.column_stack([x[0], x[1, :, 0]])", "np.split(x, [1, 3], 2)[1]", "np.roll(x, 2, 1)",
    "np.tile(x[0], (2, 1))", "np.repeat(x, [1, 2], 0)", "np.diag(x[0, 0], -1)", "np.diag(x[0], 1)",
    "np.reshape(x, (4, -1))", "np.expand_dims(x, (0, -1))", "np.moveaxis(x, 0, -1)",
    "np.swapaxes(x, 0, 2)", "x.transpose(1, 2, 0)", "np.broadcast_to(x[:, :1], (2, 2, 5, 4))",
    "np.broadcast_arrays(x[0, 0], x)[0]", "np.take(x, [1, 1, -1], 2)", "np.take(x, [5, 0])",
    "np.take_along_axis(x, np.argsort(X, 1), 1)", "np.add.reduce(x)", "np.maximum.reduce(x)",
    "x[1]", "x[-1, ::-1, None, 1:3]", "x[..., 0]", "x[0, 1, 2]", "x[[0, 0, -1]]", "x[:, [2, 0]]",
    "x[[0, 1], :, [3, 3]]", "x[:, [[0], [2]], [1, -1]]", "x[0, :, [1, 2]]", "x[..., [0], None]",
    "x[X > 0.5]", "x[x > 0.5]", "x[:, X[0] > 0.5]", "x[[True, False], 1:]", "x[[]]", "x[True]",
    "special.expit(x)", "special.erf(x)", "special.log_expit(x)",
]  # fmt: skip


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_values_match_numpy_and_derivatives_pass_gradcheck(expression):
    f = eval(f"lambda x: {expression}")
    actual, expected = f(mg.tensor(X)), np.asarray(f(X))
    assert isinstance(actual, mg.Tensor)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-12, atol=1e-14, strict=True)
        assert f(mg.tensor(X, dtype=np.float32)).dtype == np.float32 or "astype" in expression
        assert mg.gradcheck(f, X, order=2)
    else:
        np.testing.assert_array_equal(actual.numpy(), expected, strict=True)


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "gelu": lambda x: x * special.ndtr(x),
    "silu": lambda x: x * special.expit(x),
    "sigmoid": special.expit,
    "log_sigmoid": special.log_expit,
    "softplus": lambda x: np.logaddexp(x, 0),
    "softmax": lambda x: special.softmax(x, -1),
    "log_softmax": lambda x: special.log_softmax(x, -1),
    "logsumexp": special.logsumexp,
    "erf": special.erf,
    "identity": lambda x: x,
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_match_reference_formulas(name):
    function, reference = getattr(mg, name), ACTIVATIONS[name]
    for x in 3 * A, np.array([-500.0, -30, 0, 30, 500]), np.array([0, 3, 200], np.uint8):
        np.testing.assert_allclose(
            function(x).numpy(), reference(x.astype(float)), rtol=1e-6, atol=1e-12
        )
    assert mg.gradcheck(function, 3 * A, order=2)


def test_every_function_is_covered():
    untested = {n for n in ops.__all__ if not any(f".{n}(" in e for e in EXPRESSIONS + CASE_IDS)}
    assert untested - ACTIVATIONS.keys() == {"zeros", "ones"}
    assert mg.zeros(2, 3).tolist() == mg.zeros((2, 3)).tolist() == [[0] * 3] * 2
    assert mg.ones(2, dtype=np.float32).numpy().tobytes() == np.ones(2, np.float32).tobytes()


def test_random_indices_follow_numpy():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, 3, 3, 3))
    choices = [
        1, -1, slice(None), slice(None, None, -2), slice(2, 1), None, ..., [0, 0], [[2], [-1]],
        np.array([True, False, True]), np.eye(3, k=1, dtype=bool), np.array(2), np.uint8(1), [3],
    ]  # fmt: skip
    for _ in range(1500):
        key = tuple(choices[i] for i in rng.integers(len(choices), size=rng.integers(1, 5)))
        t = mg.tensor(x, requires_grad=True)
        try:
            expected = x[key]
        except IndexError:
            with pytest.raises(IndexError):
                t[key]
            continue
        if any(k is choices[-1] for k in key):
            continue  # NumPy overlooks an index out of range when the result is empty
        np.testing.assert_array_equal(t[key].numpy(), expected, strict=True, err_msg=str(key))
        t[key].sum().backward()
        counts = np.bincount(np.arange(81).reshape(x.shape)[key].ravel(), minlength=81)
        np.testing.assert_array_equal(t.grad.numpy().ravel(), counts)


@pytest.mark.parametrize(
    ("call", "name"),
    [(np.unwrap, "unwrap"), (np.cbrt, "cbrt"), (np.linalg.eig, "linalg.eig"), (np.fft.fft, "fft"),
     (np.add.accumulate, "add.accumulate"), (special.j0, "j0")],
)  # fmt: skip
def test_unsupported_function_raises_with_its_name(call, name):
    with pytest.raises(TypeError, match=name):
        call(mg.tensor(A, requires_grad=True))


def test_scalar_or_array_operand_takes_tensor_dtype():
    x = mg.tensor([1, 2], dtype=np.float32)
    for y in x * np.float64(2), np.ones(2) + x, np.eye(2) @ x, x / 3, x ** np.ones(2), x * (x > 1):
        assert y.dtype == np.float32
    assert (x + mg.tensor([1.0, 2.0])).dtype == np.float64
    assert (mg.tensor([1, 2]) / 2).tolist() == [0.5, 1]
    assert (mg.tensor([255], dtype=np.uint8) / 256).item() == 255 / 256


def test_extreme_values_follow_numpy():
    assert mg.hypot(3e200, 4e200).item() == pytest.approx(5e200)
    assert mg.logaddexp(-np.inf, -np.inf).item() == -np.inf
    assert mg.logsumexp([1000.0, 1000.0]).item() == pytest.approx(1000 + math.log(2))
    assert mg.argmax([1, np.nan, 3, np.nan]).item() == 1
    assert math.isnan(mg.relu(np.nan).item())
    assert math.isnan(mg.clip(np.nan, 0, 1).item())


def test_conversion_that_drops_gradient_raises():
    x = mg.tensor([1.0, 2.0], requires_grad=True)
    for convert in np.asarray, lambda t: np.array([t[0], t[1]]), lambda t: mg.tensor(2 * t):
        with pytest.raises(mg.GradientError):
            convert(x)
    with pytest.raises(mg.GradientError, match=r"math\.exp"):
        mg.grad(math.exp)(1.0)
    array = np.zeros(2)
    with pytest.raises(TypeError, match="drop the gradient"):
        array += x
    with pytest.raises((mg.GradientError, ValueError)):
        mg.grad(lambda t: array.__setitem__(0, t))(1.0)
    with pytest.raises(mg.GradientError, match="not differentiable"):
        mg.zeros(2)[0] = x[0]
    assert x.numpy().tolist() == np.asarray(x.detach()).tolist() == [x[0].item(), float(x[1])]
