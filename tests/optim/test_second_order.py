"""Line searches, and the methods built on them, against the textbook and in hand-written loops."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import nn, optim, problems
from minigrad.optim.line_search import Point, make_line, search_armijo, search_exact, search_wolfe

CLASSES = [
    optim.SteepestDescent,
    optim.ConjugateGradient,
    optim.Newton,
    optim.NewtonCG,
    optim.LBFGS,
]


def make_scalar_line(phi):
    a = mg.tensor([0.0], requires_grad=True)
    objective = optim.Objective(lambda: phi(a[0]), [a])
    return make_line(Point(objective, np.zeros(1), *objective.value_and_gradient()), np.ones(1))


def make_yanai_function(p, q):
    weight_p, weight_q = np.hypot(1, p) - p, np.hypot(1, q) - q
    return lambda a: weight_p * np.sqrt((1 - a) ** 2 + q**2) + weight_q * np.sqrt(a**2 + p**2)


def quintic(a):
    return (a + 0.004) ** 5 - 2 * (a + 0.004) ** 4


MORE_THUENTE = [
    (lambda a: -a / (a**2 + 2), 1e-3, 0.1),
    (quintic, 0.1, 0.1),
    (make_yanai_function(0.001, 0.001), 1e-3, 1e-3),
    (make_yanai_function(0.01, 0.001), 1e-3, 1e-3),
    (make_yanai_function(0.001, 0.01), 1e-3, 1e-3),
]


@pytest.mark.parametrize("first", [1e-3, 0.1, 10, 1000])
@pytest.mark.parametrize(("phi", "c1", "c2"), MORE_THUENTE)
def test_wolfe_solves_more_thuente_cases(phi, c1, c2, first):
    line = make_scalar_line(phi)
    length = search_wolfe(line, first, c1, c2).step_length
    assert line.objective.nfev - 1 <= 15  # their own algorithm takes up to 13
    slope = mg.grad(phi)(0.0).item()
    assert phi(length) <= phi(0.0) + c1 * length * slope
    assert abs(mg.grad(phi)(length).item()) <= -c2 * slope
    if phi is quintic:
        assert length == pytest.approx(1.596, abs=5e-4)


def test_armijo_accepts_sufficient_decrease_and_backtracks_otherwise():
    assert search_armijo(make_scalar_line(lambda a: (a - 1) ** 2), 0.3).step_length == 0.3
    assert 0 < search_armijo(make_scalar_line(lambda a: (a - 1) ** 2), 50).step_length < 2


def test_exact_search_finds_line_minimum():
    line = make_scalar_line(lambda a: 3 * (a - 7) ** 2)
    assert search_exact(line, 1.0).step_length == pytest.approx(7, rel=1e-15)
    assert line.objective.nfev == 2
    line = make_scalar_line(lambda a: np.exp(a) - 5 * a)
    assert search_exact(line, 1.0).step_length == pytest.approx(np.log(5), 1e-9)


@pytest.mark.parametrize("search", [search_armijo, search_wolfe])
def test_line_search_backtracks_from_nan(search):
    trial = search(make_scalar_line(lambda a: np.where(a < 1, -a, np.nan)), 1e6)
    assert 0 < trial.step_length < 1


def test_exact_steepest_descent_attains_worst_case_rate():
    run = mg.minimize(
        problems.Quadratic([1, 9]), [9, 1], "steepest-descent", line_search="exact", max_iter=8
    )
    assert_allclose(run.trace.x, [[9 * 0.8**k, (-0.8) ** k] for k in range(9)], rtol=1e-12)


@pytest.mark.parametrize("beta", ["polak-ribiere", "fletcher-reeves"])
def test_nonlinear_cg_is_linear_cg_on_a_quadratic(beta):
    problem = problems.Quadratic.from_matrix([[3, 2], [2, 6]], [2, -8])
    run = mg.minimize(problem, [-2, -2], "cg", beta=beta, line_search="exact")
    assert_allclose(run.trace.x, [[-2, -2], [2 / 25, -46 / 75], [2, -2]], rtol=1e-12)
    assert_allclose(run.trace.beta, [0, 784 / 5625], rtol=1e-12)

    problem = problems.Quadratic(np.arange(1, 7), minimizer=np.ones(6), seed=0)
    run = mg.minimize(problem, method="cg", beta=beta, line_search="exact")
    assert run.success
    assert run.nit == 6


@pytest.mark.parametrize("search", ["wolfe", "armijo", "exact"])
@pytest.mark.parametrize("beta", ["polak-ribiere", "fletcher-reeves"])
def test_cg_directions_are_descent_directions(beta, search):
    problem = problems.Beale()
    run = mg.minimize(problem, method="cg", beta=beta, line_search=search)
    assert_allclose(run.x, problem.minimizer, rtol=1e-6)
    assert (run.trace.beta >= 0).all()
    assert all(
        mg.grad(problem)(x).numpy() @ p < 0 for x, p in zip(run.trace.x, run.trace.direction)
    )


@pytest.mark.parametrize("options", [{}, {"lr": 1.0}])
def test_newton_solves_a_quadratic_in_one_step(options):
    problem = problems.Quadratic(np.geomspace(1, 1e4, 8), minimizer=np.arange(8), seed=0)
    run = mg.minimize(problem, method="newton", **options)
    assert run.success
    assert run.nit == 1
    assert_allclose(run.x, problem.minimizer, atol=1e-10)


def test_fixed_step_newton_converges_linearly_and_to_saddles():
    run = mg.minimize(problems.Quadratic([1, 50]), [1, 2], "newton", lr=0.25, max_iter=5)
    assert_allclose(run.trace.x, np.outer(0.75 ** np.arange(6), [1, 2]))
    run = mg.minimize(problems.Saddle(), method="newton", lr=1.0)
    assert run.status == "saddle"
    assert_allclose(run.x, 0, atol=1e-8)


def test_newton_converges_quadratically():
    run = mg.minimize(lambda x: np.sum(np.exp(x) - 2 * x), [1.5, 0.2], "newton")
    errors = np.abs(run.trace.x - np.log(2)).max(axis=1)
    assert run.success
    assert (errors[1:] <= errors[:-1] ** 2 + 1e-15).all()


@pytest.mark.parametrize(
    ("method", "min_iter", "max_iter"),
    [("steepest-descent", 1000, 15000), ("lbfgs", 25, 45), ("newton", 15, 27)],
)
def test_rosenbrock_iteration_counts_match_textbook(method, min_iter, max_iter):
    problem = problems.Rosenbrock()

    def has_small_gradient(x):
        return np.linalg.norm(mg.grad(problem)(x).numpy()) < 1e-5

    run = mg.minimize(problem, method=method, callback=has_small_gradient, max_iter=max_iter)
    assert run.status == "callback"
    assert run.nit >= min_iter


def test_lbfgs_directions_match_dense_update():
    problem, history = problems.Rosenbrock(5), 3
    trace = mg.minimize(problem, history=history, max_iter=9).trace
    g = np.array([mg.grad(problem)(x).numpy() for x in trace.x])
    steps, changes = np.diff(trace.x, axis=0), np.diff(g, axis=0)
    for k in range(1, 9):
        B = np.eye(5) * (steps[k - 1] @ changes[k - 1]) / (changes[k - 1] @ changes[k - 1])
        for s, y in list(zip(steps, changes))[max(k - history, 0) : k]:
            V = np.eye(5) - np.outer(y, s) / (s @ y)
            B = V.T @ B @ V + np.outer(s, s) / (s @ y)
        assert_allclose(trace.direction[k], -B @ g[k], rtol=1e-8)


def test_gauss_newton_requires_builtin_loss():
    t = np.linspace(0, 2, 20)

    def misfit(p):
        return nn.mse_loss(p[0] * np.exp(-p[1] * t), 3 * np.exp(-1.5 * t))

    run = mg.minimize(misfit, [1, 0.1], "newton-cg", curvature="gauss-newton")
    assert run.success
    assert run.trace.inner_iterations.min() >= 1
    assert_allclose(run.x, [3, 1.5])
    with pytest.raises(ValueError, match="one of minigrad's losses"):
        mg.minimize(problems.Beale(), method="newton-cg", curvature="gauss-newton")


# Hand-written loops


def make_regression(dtype, hidden=0):
    mg.manual_seed(0)
    X = np.random.default_rng(0).standard_normal((60, 3))
    y = np.sin(X @ [[1.0], [-0.5], [0.3]]) + 1
    layers = (
        [nn.Linear(3, hidden), nn.Tanh(), nn.Linear(hidden, 1)] if hidden else [nn.Linear(3, 1)]
    )
    model = nn.Sequential(*layers).to(dtype)
    return model, X, y, lambda: nn.mse_loss(model(X), y)


def get_weights(model):
    return np.concatenate([p.numpy().ravel() for p in model.parameters()])


@pytest.mark.parametrize(("dtype", "atol"), [(np.float32, 1e-5), (np.float64, 1e-11)])
@pytest.mark.parametrize("solver_class", CLASSES)
def test_step_loop_converges_to_least_squares_and_stalls(solver_class, dtype, atol):
    model, X, y, loss = make_regression(dtype)
    optimizer, first = solver_class(model.parameters()), loss().item()
    assert optimizer.step(loss).item() == first
    for _ in range(120):
        optimizer.step(loss)
    expected = np.linalg.lstsq(np.column_stack([X, np.ones(60)]), y)[0].ravel()
    assert_allclose(get_weights(model), expected, atol=atol)
    assert optimizer.report["stalled"]
    assert model[0].weight.dtype == dtype


@pytest.mark.parametrize("solver_class", CLASSES)
def test_closure_with_backward_resumes_bit_identically(solver_class):
    model, _, _, loss = make_regression(np.float32, hidden=4)
    model_copy, _, _, copy_loss = make_regression(np.float32, hidden=4)
    optimizer, other = solver_class(model.parameters()), solver_class(model_copy.parameters())

    def closure():
        other.zero_grad()
        value = copy_loss()
        value.backward()
        return value

    values = [optimizer.step(loss).item() for _ in range(8)]
    for _ in range(4):
        other.step(closure)
    saved = pickle.loads(pickle.dumps(other.state_dict()))
    other = solver_class(model_copy.parameters())
    other.load_state_dict(saved)
    for _ in range(4):
        other.step(closure)
    assert (np.diff(values) < 0).all()
    assert_array_equal(get_weights(model_copy), get_weights(model))


@pytest.mark.parametrize("solver_class", CLASSES)
def test_state_dict_is_a_copy(solver_class):
    model, _, _, loss = make_regression(np.float64, hidden=4)
    optimizer = solver_class(model.parameters())
    optimizer.step(loss)
    saved = optimizer.state_dict()
    before = copy.deepcopy(saved)
    optimizer.step(loss)
    np.testing.assert_equal(saved, before)


@pytest.mark.parametrize("solver_class", CLASSES)
def test_parameter_frozen_between_steps_is_unchanged(solver_class):
    model, _, _, loss = make_regression(np.float64, hidden=4)
    optimizer = solver_class(model.parameters())
    optimizer.step(loss)
    frozen, before = model[0].weight.requires_grad_(False).numpy(), loss().item()
    optimizer.step(loss)
    assert_array_equal(model[0].weight.numpy(), frozen)
    assert loss().item() < before


def test_interrupt_restores_parameters():
    model, _, _, loss = make_regression(np.float64)
    before, calls = get_weights(model), iter(range(100))

    def closure():
        if next(calls) >= 1 and (get_weights(model) != before).any():
            raise KeyboardInterrupt
        return loss()

    with pytest.raises(KeyboardInterrupt):
        optim.LBFGS(model.parameters()).step(closure)
    assert_array_equal(get_weights(model), before)


def test_invalid_hyperparameters_raise():
    x = [mg.zeros(3, requires_grad=True)]
    with pytest.raises(ValueError, match="needs a closure"):
        optim.LBFGS(x).step()
    with pytest.raises(ValueError, match="'wolfe'"):
        optim.SteepestDescent(x, line_search="golden")
    with pytest.raises(ValueError, match="fletcher-reeves"):
        optim.ConjugateGradient(x, beta="fr")
    with pytest.raises(ValueError, match="history"):
        optim.LBFGS(x, history=0)
    with pytest.raises(ValueError, match="lr"):
        optim.Newton(x, lr=-1)
    with pytest.raises(ValueError, match="NewtonCG"):
        optim.Newton([mg.zeros(5001, requires_grad=True)])
