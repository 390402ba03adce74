"""The tape and the transforms, and the edge cases of differentiation."""

import copy
import math
import pickle
import threading

import numpy as np
import pytest
from scipy import optimize

import minigrad as mg
from minigrad import nn
from minigrad.autodiff.curvature import linearize_gradient


def assert_close(actual, expected):
    np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-12, atol=1e-14, equal_nan=False)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def compute_hessians(f, x):
    """The Hessian by each combination of the two modes."""
    basis = np.eye(np.size(x)).reshape(-1, *np.shape(x))

    def create_forward_jacobian(g):
        return lambda z: mg.stack([mg.jvp(g, z, e)[1] for e in basis]).reshape(-1)

    def create_reverse_jacobian(g):
        def compute_matrix(z):
            y, pullback = mg.vjp(g, z)
            return mg.stack([pullback(e.reshape(y.shape)) for e in np.eye(y.size)]).reshape(-1)

        return compute_matrix

    modes = create_forward_jacobian, create_reverse_jacobian
    return [outer(inner(f))(x).reshape(len(basis), -1) for outer in modes for inner in modes]


# The transforms


def test_transforms_match_scipy_on_rosenbrock():
    x, v = np.array([-1.2, 1.0, 0.5]), np.array([1.0, -2.0, 3.0])
    value, gradient = mg.value_and_grad(rosenbrock)(x)
    assert_close(value, optimize.rosen(x))
    assert_close(gradient, optimize.rosen_der(x))
    assert_close(mg.jvp(rosenbrock, x, v)[1], optimize.rosen_der(x) @ v)
    assert_close(mg.vjp(rosenbrock, x)[1](2), 2 * optimize.rosen_der(x))
    assert_close(mg.hvp(rosenbrock, x, v), optimize.rosen_hess_prod(x, v))
    for hessian in mg.hessian(rosenbrock)(x), *compute_hessians(rosenbrock, x):
        assert_close(hessian, optimize.rosen_hess(x))
    assert not value.requires_grad
    assert not gradient.requires_grad


@pytest.mark.parametrize("shape", [(2, 5), (5, 2), (0, 2)])
def test_jacobian_in_forward_and_reverse_mode(shape):
    A = np.random.default_rng(0).normal(size=shape)
    assert_close(mg.jacobian(lambda x: A @ x)(np.ones(shape[1])), A)
    assert mg.jacobian(lambda x: A @ x)(np.ones((shape[1], 3))).shape == (shape[0], 3, shape[1], 3)


@pytest.mark.parametrize(
    "x", [3, 3.0, [3], np.array([3]), np.uint8(3), mg.tensor(3), np.array([[3.0]])]
)
def test_transforms_accept_scalars_lists_and_arrays(x):
    gradient = mg.grad(lambda x: x * x)(x)
    assert (gradient.item(), gradient.shape, gradient.dtype) == (6, np.shape(x), np.float64)


def test_extra_arguments_are_forwarded():
    assert_close(mg.grad(lambda x, a, b=1: a * b * x)(1.0, 2, b=3), 6)
    assert_close(mg.hessian(lambda x, a: a * x**2)(1.0, 2), 4)
    assert_close(mg.elementwise_grad(lambda x, n: x**n)([1, 2], 3), [3, 12])


def test_a_constant_function_has_zero_derivatives():
    assert_close(mg.grad(lambda x: 3.0)([1, 2]), [0, 0])
    assert_close(mg.hessian(lambda x: x.sum())([1, 2]), np.zeros((2, 2)))
    assert_close(mg.jvp(lambda x: np.ones(3), 1.0, 1.0)[1], np.zeros(3))


def test_nesting_to_the_fifth_order():
    f = mg.sin
    for order in range(1, 6):
        f = mg.grad(f) if order % 2 else lambda x, g=f: mg.jvp(g, x, 1.0)[1]
        assert_close(f(0.3), math.sin(0.3 + order * math.pi / 2))


def test_nested_derivatives_have_no_perturbation_confusion():
    def forward(f):
        return lambda x: mg.jvp(f, x, 1.0)[1]

    for outer in mg.grad, forward:
        for D in mg.grad, forward:
            assert_close(outer(lambda x, D=D: x * D(lambda y: x + y)(1.0))(1.0), 1)
            assert_close(outer(lambda x, D=D: x * D(lambda y: x * y)(x))(3.0), 6)
            assert_close(outer(lambda x, D=D: x * D(lambda y: x)(x))(3.0), 0)


def test_transforms_under_no_grad_do_not_set_grad():
    w = mg.tensor(2.0, requires_grad=True)
    with mg.no_grad():
        second = mg.grad(mg.grad(lambda x: w * x**3))(1.0)
    assert second.item() == 12
    assert not second.requires_grad
    assert w.grad is None


def test_input_gradient_is_differentiable_by_weights():
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Tanh()).to(np.float64)
    model.load_state_dict({"0.weight": [[0.5]]})
    x = np.array([[0.3], [1.0]])
    mg.elementwise_grad(model)(x).sum().backward()  # Σ w sech²(wx)
    expected = np.sum((1 - x * np.tanh(x / 2)) / np.cosh(x / 2) ** 2)
    assert_close(model[0].weight.grad, [[expected]])


def test_invalid_arguments_raise():
    with pytest.raises(ValueError, match="jacobian"):
        mg.grad(lambda x: x)([1, 2])
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        mg.jvp(mg.sin, [1, 2], [1, 2, 3])
    with pytest.raises(TypeError, match="None"):
        mg.grad(lambda x: None)(1.0)
    with pytest.raises(mg.GradientError, match="requires_grad"):
        mg.tensor(1.0).backward()
    with pytest.raises(ValueError, match="sum"):
        mg.tensor([1.0, 2.0], requires_grad=True).backward()
    with pytest.raises(TypeError, match="real numbers"):
        mg.tensor(["a"])


def test_exception_restores_context():
    with pytest.raises(ZeroDivisionError), mg.no_grad():
        mg.grad(lambda x: 1 / 0)(1.0)
    y = 2 * mg.tensor(1.0, requires_grad=True)
    assert y.requires_grad
    assert float(y) == 2


def test_no_grad_is_thread_local():
    x, results = mg.tensor(1.0, requires_grad=True), []
    with mg.no_grad():
        thread = threading.Thread(target=lambda: results.append(2 * x))
        thread.start()
        thread.join()
        assert results[0].requires_grad
        assert not (2 * x).requires_grad


def test_gauss_newton_omits_model_curvature():
    w, t = mg.tensor([0.5, -1.0], requires_grad=True), np.array([3.0, 4.0])
    product = linearize_gradient(
        lambda: nn.mse_loss(mg.exp(w), t, "sum") + (w**2).sum(), [w], "gauss-newton"
    )
    assert_close(product([mg.ones(2)])[0], 2 * np.exp(2 * w.numpy()) + 2)


# Edge cases


def test_repeated_index_accumulates_gradient():
    assert_close(mg.grad(lambda x: x[[0, 0]].sum())([1, 2]), [2, 0])


def test_tied_extremes_share_the_derivative():
    assert_close(mg.grad(mg.max)([1, 3, 3, 3]), [0, 1 / 3, 1 / 3, 1 / 3])
    assert_close(mg.jvp(mg.min, [1, 1, 3], [1, 1, 1])[1], 1)
    assert_close(mg.grad(lambda x: mg.maximum(x, x))(1.0), 1)


LOGITS = np.array([-np.inf, 0, 0])
SOFTMAX_CURVATURE = np.array([[0.25, -0.25], [-0.25, 0.25]])


@pytest.mark.filterwarnings("ignore:divide by zero", "ignore:invalid value")  # in the value itself
@pytest.mark.parametrize(
    ("f", "x", "gradient", "hessian"),
    [
        (mg.norm, [0, 0], [0, 0], 0),
        (mg.std, [1, 1], [0, 0], 0),
        (lambda x: mg.hypot(*x), [0, 0], [0, 0], 0),
        (lambda x: x**0, 0, 0, 0),
        (lambda x: x**1, 0, 1, 0),
        (lambda x: x**2, 0, 0, 2),
        (lambda x: x ** np.array(2.0), 0, 0, 2),
        (lambda x: x**5, 0, 0, 0),
        (lambda x: x**5, -1, 5, -20),
        (lambda b: 0**b, 0.5, 0, 0),
        (lambda b: 0**b, 2, 0, 0),
        (lambda x: x[0] ** x[1], [0, 3], [0, 0], 0),
        (lambda x: mg.where(x > 2, mg.log(x), 2 * x), 0, 2, 0),
        (lambda x: mg.where(x > 2, mg.sqrt(x), x * x), -1, -2, 2),
        (lambda x: mg.where(x != 0, mg.sin(x) / x, 1), 0, 0, 0),
        (lambda x: (mg.exp(x) - 1) ** 2, 0, 0, 2),
        (mg.softplus, 0, 0.5, 0.25),
        (mg.log_sigmoid, 0, 0.5, -0.25),
        (mg.sigmoid, 0, 0.25, 0),
        (mg.silu, 0, 0.5, 0.5),
        (lambda x: mg.logaddexp(x, 0), 0, 0.5, 0.25),
        (lambda z: nn.binary_cross_entropy_with_logits(z, 1), 0, -0.5, 0.25),
        (lambda z: nn.huber_loss(z, 0), 0, 0, 1),
        (mg.prod, [0, 2, 3], [6, 0, 0], [[0, 3, 2], [3, 0, 0], [2, 0, 0]]),
        (mg.prod, [0, 0, 3], [0, 0, 0], [[0, 3, 0], [3, 0, 0], [0, 0, 0]]),
        (mg.logsumexp, [7, 7], [0.5, 0.5], SOFTMAX_CURVATURE),
        (mg.logsumexp, LOGITS, [0, 0.5, 0.5], np.pad(SOFTMAX_CURVATURE, (1, 0))),
        (lambda z: nn.cross_entropy(z, 0), [7, 7], [-0.5, 0.5], SOFTMAX_CURVATURE),
        (lambda z: nn.cross_entropy(z, 0), [-1e4, 1e4], [-1, 1], 0),
        *[
            (f, LOGITS, [0, -0.5, 0.5], np.pad(SOFTMAX_CURVATURE, (1, 0)))
            for f in [
                lambda z: nn.cross_entropy(z, 1),
                lambda z: nn.cross_entropy(z, 1, "sum"),
                lambda z: nn.cross_entropy(z, [0.0, 1.0, 0.0]),
                lambda z: nn.cross_entropy(z, 1, weight=[1, 2, 3]),
            ]
        ],
    ],
)
def test_derivatives_at_edge_cases(f, x, gradient, hessian):
    assert_close(mg.grad(f)(x), gradient)
    leaf = mg.tensor(x, requires_grad=True)
    f(leaf).backward()
    assert_close(leaf.grad, gradient)
    assert_close(mg.jvp(f, x, np.ones(np.shape(x)))[1], np.sum(gradient))
    for matrix in compute_hessians(f, x):
        assert_close(matrix, hessian)


# The tape


def test_repeated_backward_accumulates():
    x = mg.tensor([0.3, 0.7], requires_grad=True)
    hidden = mg.tanh(x)
    y = (hidden * hidden + hidden).sum()
    y.backward()
    first_gradient = x.grad
    y.backward()
    assert x.grad.tolist() == (2 * first_gradient).tolist()
    assert hidden.grad is None


def test_long_tape_does_not_recurse():
    y = x = mg.tensor(1.0, requires_grad=True)
    for _ in range(100_000):
        y = -y
    y.backward()
    del y  # freeing it must not recurse either
    assert x.grad.item() == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.__setitem__(0, 5), lambda x: x.__imul__(2), lambda x: x.detach().zero_(),
        lambda x: x[1:].T.__iadd__(1), lambda x: setattr(x, "data", [5, 6]), nn.init.normal_,
    ],
)  # fmt: skip
def test_modified_saved_tensor_raises(change):
    x = mg.tensor([1.0, 2.0], requires_grad=True)
    y = (x[:] * x[:]).sum()
    with mg.no_grad():
        change(x)
    with pytest.raises(mg.GradientError, match="changed after"):
        y.backward()
    assert x.grad is None


def test_modified_source_array_does_not_affect_gradient():
    source, factor, index = np.array([1.0, 2.0]), np.array([3.0, 4.0]), np.array([0, 0])
    x = mg.tensor(source, requires_grad=True)
    y = (x * x * factor)[index].sum()
    source[:], factor[:], index[:], x.numpy()[:] = 9, 9, 1, 9
    y.backward()
    assert_close(x.grad, [12, 0])


def test_leaves_do_not_share_a_gradient():
    a, b = (mg.zeros(2, requires_grad=True) for _ in "ab")
    seed = mg.ones(2)
    (a + b).backward(seed)
    a.grad.zero_()
    assert b.grad.tolist() == seed.tolist() == [1, 1]


def test_in_place_parameter_update_requires_no_grad():
    p = original = mg.tensor([1.0, 2.0], requires_grad=True)
    (p**2).sum().backward()
    with pytest.raises(mg.GradientError, match="no_grad"):
        p -= 0.25 * p.grad
    with mg.no_grad():
        p -= 0.25 * p.grad
    p.data -= 0.25 * p.grad
    assert p is original
    assert p.tolist() == [0, 0]
    assert p.requires_grad
    with mg.no_grad():
        p[...] = [3, 4]
    assert p.tolist() == [3, 4]


def test_accumulating_with_plus_equals_keeps_the_gradient():
    x, total = mg.tensor([1.0, 2.0], requires_grad=True), mg.zeros(())
    for entry in x:
        total += entry * entry
    total.backward()
    assert_close(x.grad, [2, 4])


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, copy.copy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_is_an_independent_leaf(duplicate):
    x = nn.Parameter([1.0, 2.0])
    duplicate_tensor = duplicate(x)
    nn.init.zeros_(x)
    assert type(duplicate_tensor) is nn.Parameter
    assert duplicate_tensor.dtype == np.float32
    assert duplicate_tensor.tolist() == [1, 2]


@pytest.mark.parametrize("draw", [mg.rand, mg.randn])
def test_the_same_seed_gives_the_same_numbers(draw):
    mg.manual_seed(3)
    first, second = draw(4), draw(4)
    mg.manual_seed(3)
    assert draw((4,)).tolist() == first.tolist() != second.tolist()


def test_scalar_gradient_is_writable():
    x = mg.tensor(2.0, requires_grad=True)
    for _ in range(2):
        (x * x + x).backward(retain_graph=True)
        assert x.grad.item() == 5
        x.grad.zero_()
    with pytest.raises(RuntimeError, match=r"mg\.grad"):
        (x * x).backward(create_graph=True)


def test_backward_adds_to_a_gradient_that_the_user_set():
    x = mg.tensor([1, 2], requires_grad=True, dtype=np.float32)
    x.grad = np.array([10.0, 20.0])
    (x * x).sum().backward()
    assert x.grad.tolist() == [12, 24]
    assert x.grad.dtype == np.float32
    x.grad = mg.zeros((3, 2))
    with pytest.raises(ValueError, match=r"gradient of shape \(3, 2\)"):
        x.sum().backward()
