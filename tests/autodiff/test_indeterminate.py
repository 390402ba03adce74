"""Derivatives where the chain rule multiplies 0 by NaN or infinity, and rules outside the tape."""

import numpy as np
import pytest
from scipy import optimize

import minigrad as mg
from minigrad import nn, optim
from minigrad.autodiff.curvature import linearize_gradient
from minigrad.autodiff.tape import create_seed_gradient, run_reverse_pass, sort_topologically

pytestmark = pytest.mark.filterwarnings("ignore:divide by zero", "ignore:invalid value")

cbrt = mg.Elementwise("cbrt", np.cbrt, lambda y, x: 1 / (3 * y * y))


def compute_gradients(f, x):
    """Return the gradient by `grad`, by `backward`, on the tape, and in forward mode."""
    x = np.array(x, float)
    leaf = mg.tensor(x, requires_grad=True)
    f(leaf).backward()
    forward = [mg.jvp(f, x, e.reshape(x.shape))[1].item() for e in np.eye(x.size)]
    results = mg.grad(f)(x), leaf.grad, mg.grad(f)(leaf)
    return [*[g.numpy() for g in results], np.reshape(forward, x.shape)]


def compute_hessians(f, x):
    """Return the Hessian by forward mode and by reverse mode over the gradient."""
    pullback = mg.vjp(mg.grad(f), x)[1]
    rows = [pullback(e).numpy() for e in np.eye(len(x))]
    return mg.hessian(f)(x).numpy(), np.array(rows)


def compute_solver_derivatives(f, x, compile, point=None):
    """Return the derivatives at `point` (default: `x`) that `minimize` gives an optimizer."""
    results, point = [], x if point is None else point

    class Inspector(optim.Newton):
        def step(self, objective):
            gradient = objective.value_and_gradient(point)[1]
            product = objective.curvature(point)
            results.append((gradient, np.array([product(e) for e in np.eye(len(point))])))
            raise StopIteration

    with pytest.raises(StopIteration):
        mg.minimize(f, x, Inspector, compile=compile)
    return results[0]


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: mg.sqrt(x) ** 2, 0),
        (lambda x: mg.sqrt(x) * mg.sqrt(x), 0),
        (lambda x: (x**0.25) ** 4, 0),
        (lambda x: mg.cos(3 * mg.sqrt(x)), 0),
        (lambda x: mg.arccos(x) ** 2, 1),
        (lambda x: mg.exp(mg.log(x)), 0),
        (lambda x: cbrt(x) ** 3, 0),
        (lambda x: mg.where(x >= 0, mg.sqrt(x) ** 2, 0), 0),
        (lambda x: mg.sqrt(x)[0] ** 2, [0]),
        (lambda x: mg.sqrt(x) @ mg.sqrt(x), [0]),
        (lambda x: mg.norm(mg.sqrt(x)) ** 2, [0]),
        (lambda x: mg.prod(mg.sqrt(x[[0, 0]])), [0]),
        (lambda x: ((ROWS @ mg.sqrt(x)) ** 2).sum(), np.zeros((3, 2))),
        (lambda x: mg.cos(2 * mg.sqrt(x) @ ROWS).sum(), np.zeros((2, 4))),
    ],
)
def test_vanishing_partial_times_infinite_partial_is_nan(f, x):
    for gradient in compute_gradients(f, x):
        assert np.isnan(gradient).all()


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: mg.where(x > 0, mg.sqrt(x) ** 2, 0).sum(), [0, 4], [0, 1]),
        (lambda x: (mg.where(x > 0, mg.sqrt(x), 0) ** 2).sum(), [0, 4], [0, 1]),
        (lambda x: mg.sqrt(x)[1] ** 2, [0, 4], [0, 1]),
        (lambda x: mg.sqrt(x).max() ** 2, [0, 4], [0, 1]),
        (lambda x: ((mg.sqrt(x) * [0, 1]) ** 2).sum(), [0, 4], [0, 1]),
        (lambda x: mg.sqrt(mg.sum(x**2)), [0, 0], [0, 0]),
        (lambda x: mg.sqrt(mg.sum(x**2)) ** 2, [0, 0], [0, 0]),
        (lambda x: x * mg.sqrt(x), 0, 0),
        (lambda x: ((ROWS @ mg.sqrt(x))[:, 1] * 0).sum(), np.zeros((3, 2)), 0),
    ],
)
def test_structural_zero_times_infinite_partial_is_zero(f, x, expected):
    for gradient in compute_gradients(f, x):
        np.testing.assert_allclose(gradient, expected)


@pytest.mark.parametrize("compile", [False, True])
def test_traced_gradient_distinguishes_the_two_zeros(compile):
    def f(x):
        return mg.where(np.array([True, False, True]), mg.sqrt(x) ** 2, 0).sum()

    gradient, _ = compute_solver_derivatives(f, np.ones(3), compile, np.array([0.0, 0.0, 4.0]))
    np.testing.assert_allclose(gradient, [np.nan, 0, 1])


SMOOTH_FUNCTIONS_OF_NORMS = [
    (lambda w: mg.norm(w) ** 2, 2 * np.eye(2)),
    (lambda w: np.linalg.norm(w, 2) ** 2, 2 * np.eye(2)),
    (lambda w: mg.norm(w) * mg.norm(w), 2 * np.eye(2)),
    (lambda w: mg.square(3 * mg.norm(w)), 18 * np.eye(2)),
    (lambda w: mg.cos(mg.norm(w)), -np.eye(2)),
    (lambda w: mg.hypot(w[0], w[1]) ** 2, 2 * np.eye(2)),
    (lambda w: mg.std(w) ** 2, [[0.5, -0.5], [-0.5, 0.5]]),
    (lambda w: mg.square(mg.norm(mg.norm(w[:, None], axis=1))), 2 * np.eye(2)),
    (lambda w: mg.std(w) * mg.std(w), [[0.5, -0.5], [-0.5, 0.5]]),
    (lambda w: (abs(w) ** 2).sum(), 2 * np.eye(2)),
    (lambda w: mg.cos(abs(w)).sum(), -np.eye(2)),
    (lambda w: abs(2 * w[0]) * abs(2 * w[0]) + abs(w[1]), [[8, 0], [0, 0]]),
    (lambda w: mg.norm(w, 3) ** 3, np.zeros((2, 2))),
]


@pytest.mark.parametrize(("f", "expected"), SMOOTH_FUNCTIONS_OF_NORMS)
def test_hessian_of_smooth_function_of_norm_at_zero(f, expected):
    for hessian in compute_hessians(f, np.zeros(2)):
        np.testing.assert_allclose(hessian, expected, atol=1e-14)


@pytest.mark.parametrize("compile", [False, True])
def test_traced_hessian_of_smooth_function_of_norm_at_zero(compile):
    def f(w):
        return mg.cos(mg.norm(w)) + w.sum()

    gradient, hessian = compute_solver_derivatives(f, np.zeros(2), compile)
    np.testing.assert_allclose(gradient, [1, 1])
    np.testing.assert_allclose(hessian, -np.eye(2))


@pytest.mark.parametrize("compile", [False, True])
def test_traced_gradient_tracks_singular_factor_of_matrix_product(compile):
    def f(x):
        return ((ROWS @ mg.sqrt(x.reshape(3, 2))) ** 2).sum()

    gradient, _ = compute_solver_derivatives(f, np.ones(6), compile, np.zeros(6))
    assert np.isnan(gradient).all()


def test_square_of_norm_ignores_later_write_to_input():
    w = mg.tensor([3.0, 4.0], requires_grad=True)
    norm = mg.norm(w)
    w.data *= 2
    assert (norm**2).item() == 25


RNG = np.random.default_rng(0)
ROWS, WEIGHTS = RNG.normal(size=(4, 3)), RNG.normal(size=6)
IS_VALID = np.array([True, False, True, True])
BRANCHES = {
    "matvec": lambda X, w: mg.tanh(X @ w[:3]),
    "two layers": lambda X, w: mg.tanh(mg.tanh(X @ w.reshape(3, 2)) @ w[:2]),
    "einsum": lambda X, w: mg.einsum("ij,jk,k->i", X, w.reshape(3, 2), w[:2]) ** 2,
    "affine": lambda X, w: mg.log_softmax(nn.functional.linear(X, w.reshape(2, 3), w[:2]))[:, 0],
    "convolution": lambda X, w: mg.sin(
        nn.functional.conv1d(X[:, None], w[:4].reshape(2, 1, 2))
    ).sum((1, 2)),
}


def create_masked_loss(name, value, is_selected=IS_VALID):
    X = np.where(IS_VALID[:, None], ROWS, value)
    return lambda w: mg.where(is_selected, BRANCHES[name](mg.tensor(X), w), 0).sum()


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", BRANCHES)
def test_unselected_product_contributes_nothing(name, value):
    def clean_loss(w):
        return BRANCHES[name](mg.tensor(ROWS[IS_VALID]), w).sum()

    for gradient in compute_gradients(create_masked_loss(name, value), WEIGHTS):
        np.testing.assert_allclose(gradient, mg.grad(clean_loss)(WEIGHTS).numpy(), atol=1e-13)
    for hessian in compute_hessians(create_masked_loss(name, value), WEIGHTS):
        np.testing.assert_allclose(hessian, mg.hessian(clean_loss)(WEIGHTS).numpy(), atol=1e-13)


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("name", ["two layers", "convolution"])
def test_traced_unselected_product_contributes_nothing(name, compile):
    gradient, hessian = compute_solver_derivatives(
        create_masked_loss(name, np.nan), WEIGHTS, compile
    )
    clean_loss = create_masked_loss(name, 0)
    np.testing.assert_allclose(gradient, mg.grad(clean_loss)(WEIGHTS).numpy(), atol=1e-13)
    np.testing.assert_allclose(hessian, mg.hessian(clean_loss)(WEIGHTS).numpy(), atol=1e-13)


@pytest.mark.parametrize("name", BRANCHES)
def test_selected_nan_propagates(name):
    for gradient in compute_gradients(create_masked_loss(name, np.nan, ~IS_VALID), WEIGHTS):
        assert np.isnan(gradient[0])


@pytest.mark.parametrize("name", BRANCHES)
def test_boolean_index_excludes_nan_rows(name):
    X = mg.tensor(np.where(IS_VALID[:, None], ROWS, np.nan))
    expected = mg.grad(create_masked_loss(name, 0))(WEIGHTS).numpy()
    for gradient in compute_gradients(lambda w: BRANCHES[name](X, w)[IS_VALID].sum(), WEIGHTS):
        np.testing.assert_allclose(gradient, expected, atol=1e-13)


class MaskedNetwork(nn.Module):
    """Negative rows become NaN, and their outputs are not selected."""

    def __init__(self):
        mg.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.Tanh(), nn.Linear(4, 1))

    def forward(self, x):
        return mg.where(x[:, :1] > 0, self.layers(mg.sqrt(x)), 0)


@pytest.mark.parametrize("compile", [False, True])
def test_trainer_ignores_unselected_rows(compile):
    def train(X):
        model = MaskedNetwork()
        optimizer = optim.SGD(model.parameters(), 0.1)
        trainer = mg.Trainer(model, optimizer, nn.mse_loss, compile=compile, seed=0)
        trainer.fit(X, np.arange(4.0), epochs=3)
        return model.layers[0].weight.numpy()

    expected = train(np.where(IS_VALID[:, None], abs(ROWS), 0))
    np.testing.assert_allclose(train(np.where(IS_VALID[:, None], abs(ROWS), -1)), expected, 1e-5)


def test_gauss_newton_ignores_unselected_rows():
    X, w = np.where(IS_VALID[:, None], ROWS, np.nan), mg.tensor(WEIGHTS[:3], requires_grad=True)
    product = linearize_gradient(
        lambda: mg.where(IS_VALID, nn.mse_loss(X @ w, np.ones(4), "none"), 0).sum(),
        [w],
        "gauss-newton",
    )
    expected = 2 * ROWS[IS_VALID].T @ ROWS[IS_VALID] @ np.ones(3)
    np.testing.assert_allclose(product([mg.ones(3)])[0].numpy(), expected)


def test_ordinary_network_gets_no_additional_operations():
    model = nn.Sequential(
        nn.Linear(3, 4), nn.LayerNorm(4), nn.LeakyReLU(), nn.Dropout(), nn.ELU(), nn.Linear(4, 2)
    )
    loss = nn.cross_entropy(model(ROWS), [0, 1, 0, 1])
    gradients = run_reverse_pass({loss: create_seed_gradient(loss)}, list(model.parameters()))
    names = {y.op.name for y in sort_topologically(gradients) if y.op is not None}
    assert names.isdisjoint({"zero_unused", "mark_indeterminate"})


@pytest.mark.parametrize(
    "transform",
    [
        lambda f, w: mg.grad(f)(w),
        lambda f, w: mg.grad(f)(w.detach()),
        lambda f, w: mg.grad(lambda v: f(v) + (v**2).sum())(w),
        lambda f, w: mg.grad(f)(w.requires_grad_(False)),
        lambda f, w: mg.elementwise_grad(f)(w),
        lambda f, w: mg.jacobian(f)(w),
        lambda f, w: mg.hessian(f)(w),
        lambda f, w: mg.no_grad()(mg.hessian(f))(w),
        lambda f, w: mg.vjp(f, w),
        lambda f, w: mg.jvp(f, w, np.ones(w.shape)),
        lambda f, w: mg.hvp(f, w, np.ones(w.shape)),
        mg.gradcheck,
    ],
)
def test_argument_read_from_model_raises(transform):
    model = nn.Linear(3, 1)
    with pytest.raises(mg.GradientError, match="from a model or a closure"):
        transform(lambda w: (model(ROWS) ** 2).sum(), model.weight)


def test_closure_over_plain_argument_is_a_constant():
    w = mg.tensor(3.0, requires_grad=True)
    gradient = mg.grad(lambda v: w * v**2)(w)
    gradient.backward()
    assert (gradient.item(), w.grad.item()) == (18, 12)
    with pytest.raises(mg.GradientError, match="closure"):
        mg.grad(lambda v: w**2)(w)


def declare_cube(partial):
    def rule(g, y, x):
        return g * partial(mg.as_tensor(x))

    return mg.Primitive("cube", lambda x: x**3, [rule], [rule])


UNTAPED_PARTIALS = [
    lambda x: 3 * x.numpy() ** 2,
    lambda x: 3 * x * x.numpy(),
    lambda x: (3 * x**2).numpy(),
    lambda x: 3 * x.detach() ** 2,
    lambda x: 3 * np.array(x.tolist()) ** 2,
    lambda x: 3 * x * x.detach(),
    lambda x: 3 * x * (2 * x).data / 2,
    mg.no_grad()(lambda x: 3 * x**2),
]


@pytest.mark.parametrize("partial", UNTAPED_PARTIALS)
def test_untaped_rule_has_only_a_first_derivative(partial):
    def f(x):
        return declare_cube(partial)(x).sum()

    x = mg.tensor([1.0, 2.0], requires_grad=True)
    assert mg.grad(f)(x).tolist() == [3, 12]
    for differentiate_twice in [
        lambda: mg.hessian(f)(x),
        lambda: mg.hvp(f, x, [1, 1]),
        lambda: mg.grad(f)(x).sum().backward(),
        lambda: mg.grad(lambda z: mg.jvp(f, z, [1, 1])[1])(x),
        lambda: optim.Objective(lambda: f(x), [x]).curvature(),
    ]:
        with pytest.raises(NotImplementedError, match=r"cube.*outside the tape"):
            differentiate_twice()


def test_minimize_converges_with_untaped_rule():
    cube = declare_cube(UNTAPED_PARTIALS[0])
    result = mg.minimize(lambda x: (cube(x) - 3 * x).sum(), [2.0, 0.5])
    expected = optimize.minimize_scalar(lambda x: x**3 - 3 * x, bounds=(0, 3)).x
    np.testing.assert_allclose(np.asarray(result.x), expected, rtol=1e-4)


def test_piecewise_linear_user_rule_has_zero_second_derivative():
    ramp = mg.Elementwise("ramp", lambda x: np.maximum(x, 0), lambda y, x: x > 0)
    hessian = mg.hessian(lambda x: (ramp(x) ** 2).sum())([-1.0, 0.0, 2.0])
    assert hessian.tolist() == np.diag([0, 0, 2]).tolist()


@pytest.mark.parametrize(
    "partial",
    [
        lambda x: 3 * x**2 * (x.numpy() > 0),
        lambda x: 3 * mg.exp(2 * mg.log(x) - x.detach()) * mg.exp(x.detach()),
        lambda x: 3 * x**2 * mg.softmax(x).sum(),
    ],
)
def test_rule_that_is_invariant_to_its_untaped_values_is_differentiable(partial):
    hessian = mg.hessian(lambda x: declare_cube(partial)(x).sum())([1.0, 2.0])
    np.testing.assert_allclose(hessian.numpy(), np.diag([6, 12]), atol=1e-12)
