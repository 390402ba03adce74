"""The curvature operators of `minigrad.curvature`, and what is computed from them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import minigrad as mg
from minigrad import curvature, nn, optim, problems
from minigrad.compiler import cache, pipeline
from minigrad.compiler.passes import sharding

RNG = np.random.default_rng(0)
X, LABELS = RNG.standard_normal((23, 3)), RNG.integers(3, size=23)


def create_network(*hidden_layers):
    mg.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), *hidden_layers, nn.Linear(4, 3)).to(np.float64)


def flatten_parameters(model):
    return np.concatenate([p.numpy().ravel() for p in model.parameters()])


def compute_logits(w):
    """The model of `create_network` as a function of its flattened weights."""
    return np.tanh(X @ w[:12].reshape(4, 3).T + w[12:16]) @ w[16:28].reshape(3, 4).T + w[28:]


def compute_finite_differences(f, x, h=1e-5):
    return np.stack([(f(x + h * e) - f(x - h * e)) / (2 * h) for e in np.eye(x.size)], axis=-1)


def test_hessian_matches_finite_differences():
    H = curvature.hessian(model := create_network(), nn.cross_entropy, X, LABELS)
    gradient = mg.grad(lambda w: nn.cross_entropy(compute_logits(w), LABELS))
    expected = compute_finite_differences(lambda w: gradient(w).numpy(), flatten_parameters(model))
    assert isinstance(H, LinearOperator)
    assert_allclose(matrix := H @ np.eye(31), expected, atol=1e-8)
    assert_allclose(matrix, matrix.T, atol=1e-14)


def test_gauss_newton_matches_explicit_formula():
    G = curvature.gauss_newton(model := create_network(), nn.cross_entropy, X, LABELS)
    J, p = (
        compute_finite_differences(compute_logits, flatten_parameters(model)),
        np.exp(compute_logits(flatten_parameters(model))),
    )
    p /= p.sum(axis=1, keepdims=True)
    expected = sum(j.T @ (np.diag(q) - np.outer(q, q)) @ j for j, q in zip(J, p)) / len(X)
    assert_allclose(curvature.dense(G), expected, atol=1e-8)


@pytest.mark.parametrize("operator", [curvature.hessian, curvature.gauss_newton])
@pytest.mark.parametrize("options", [{}, {"reduction": "sum"}, {"weight": [1.0, 5.0, 0.2]}])
def test_batched_product_equals_full_batch_product(operator, options):
    def loss(output, target):
        return nn.cross_entropy(output, target, **options)

    v = np.arange(31.0)
    full, batched = (
        operator(create_network(), loss, X, LABELS, batch_size=size) for size in (None, 5)
    )
    assert_allclose(batched @ v, full @ v, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("batch_size", [None, 8])
def test_operator_is_independent_of_model_state(batch_size):
    model, v = create_network(nn.BatchNorm1d(4), nn.Dropout(0.5)), np.ones(39)
    state = model.state_dict()
    H = curvature.hessian(model, nn.cross_entropy, X, LABELS, batch_size=batch_size)
    before = H @ v
    np.testing.assert_equal(dict(model.state_dict()), dict(state))
    optim.SGD(model.parameters(), lr=1.0).step(lambda: nn.cross_entropy(model(X), LABELS))
    assert_array_equal(H @ v, before)


@pytest.mark.parametrize("thread_count", [2, 5])
@pytest.mark.parametrize("normalization", [nn.LayerNorm, nn.BatchNorm1d])
def test_sharded_product_equals_single_threaded_product(
    monkeypatch, compilations, thread_count, normalization
):
    layers = nn.Linear(30, 40), normalization(40), nn.Tanh(), nn.Dropout(0.2), nn.Linear(40, 7)
    model, rows = nn.Sequential(*layers).to(np.float64), RNG.standard_normal((403, 30))
    products, is_sharded = [], []

    def shard_graph(graph, thread_count):
        is_sharded.append((sharded := sharding.shard_graph(graph, count)) is not graph)
        return sharded

    monkeypatch.setattr(pipeline, "shard_graph", shard_graph)
    for count in 1, thread_count:  # noqa: B007
        cache.executable_cache.clear()
        H = curvature.hessian(model, nn.cross_entropy, rows, np.arange(403) % 7)
        products.append(H @ np.sin(np.arange(H.shape[0])))
    assert_allclose(*products, rtol=1e-10, atol=1e-13)
    assert is_sharded == [False, True] or normalization is nn.BatchNorm1d  # it needs all the rows


def test_penalized_hessian_excludes_frozen_parameters():
    model = create_network()
    full = curvature.dense(curvature.hessian(model, nn.cross_entropy, X, LABELS))
    model[0].weight.requires_grad_(False)

    def compute_penalized_loss(model, X, y):
        return nn.cross_entropy(model(X), y) + 0.5 * np.sum(model[0].bias ** 2)

    H = curvature.hessian(model, X=X, y=LABELS, objective=compute_penalized_loss, batch_size=10)
    assert_allclose(curvature.dense(H), full[12:, 12:] + np.diag(np.arange(19) < 4), atol=1e-13)


def test_solve_cg_accepts_function_hessian():
    H = curvature.hessian(problems.Rosenbrock(), [1, 1])
    assert_allclose(curvature.dense(H), [[802, -400], [-400, 200]])
    assert_allclose(optim.solve_cg(H, [2, 0]).x, [1, 2])


def create_operator_with_spectrum(values):
    Q = np.linalg.qr(np.random.default_rng(1).standard_normal((len(values),) * 2))[0]
    return aslinearoperator(Q * values @ Q.T)


@pytest.mark.parametrize("n", [20, 300])
def test_extreme_eigenpairs_match_spectrum(n):
    H = create_operator_with_spectrum(np.r_[-3, -1, np.linspace(0, 1, n - 4), 7, 20])
    for find, expected in [(curvature.largest, [20, 7]), (curvature.smallest, [-3, -1])]:
        values, vectors = find(H, k=2)
        assert_allclose(values, expected, rtol=1e-7)
        assert_allclose(H @ vectors, vectors * values, atol=1e-4)
    assert curvature.condition_number(H) == np.inf


def test_smallest_eigenvalue_of_singular_matrix_is_zero():
    H = create_operator_with_spectrum(np.r_[np.zeros(250), np.linspace(1, 9, 50)])
    assert curvature.smallest(H)[0] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("n", [5, 1200])
def test_condition_number_is_eigenvalue_ratio(n):
    H = curvature.hessian(problems.Quadratic(np.linspace(2, 100, n)), np.zeros(n))
    assert curvature.condition_number(H) == pytest.approx(50, rel=1e-6)


@pytest.mark.parametrize(("n", "rtol"), [(30, 1e-12), (400, 0.02)])
def test_trace_estimates_sum_of_eigenvalues(n, rtol):
    assert curvature.trace(create_operator_with_spectrum(np.linspace(0, 2, n))) == pytest.approx(
        n, rel=rtol
    )


@pytest.mark.parametrize("n", [40, 400])
def test_spectral_density_matches_eigenvalue_clusters(n):
    H = create_operator_with_spectrum(
        np.r_[np.linspace(0, 1, 3 * n // 4), np.linspace(9, 10, n // 4)]
    )
    grid, density = curvature.spectral_density(H)
    mass = density * (grid[1] - grid[0])
    assert mass.sum() == pytest.approx(1, abs=1e-5)
    assert mass[grid > 5].sum() == pytest.approx(0.25, abs=0.03)
    assert mass[(grid > 2) & (grid < 8)].sum() < 0.005


def test_dense_checks_size_before_any_product():
    H = LinearOperator((5001, 5001), lambda v: pytest.fail("a product was made"), dtype=float)
    with pytest.raises(ValueError, match="matrix-free"):
        curvature.dense(H)


def test_invalid_data_or_loss_raises():
    model, X_with_nan = create_network(), np.where(np.arange(23)[:, None] == 17, np.nan, X)
    with pytest.raises(ValueError, match="X, row 17"):
        curvature.hessian(model, nn.cross_entropy, X_with_nan, LABELS, batch_size=5)
    with pytest.raises(ValueError, match="equally many rows"):
        curvature.hessian(model, nn.cross_entropy, X, LABELS[:5])
    with pytest.raises(ValueError, match="works on a copy"):
        curvature.hessian(model, lambda z, y: z.sum() + np.sum(model[0].bias ** 2), X, LABELS)
    with pytest.raises(ValueError, match="not a sum or mean"):
        curvature.hessian(model, lambda z, y: z.std(), X, LABELS, batch_size=5)


def test_operator_is_thread_safe_and_accepts_complex_vectors():
    H = curvature.hessian(
        create_network(), nn.cross_entropy, np.tile(X, (99, 1)), np.tile(LABELS, 99)
    )
    vectors = np.random.default_rng(0).standard_normal((200, H.shape[0]))
    sequential = [H @ v for v in vectors]
    with ThreadPoolExecutor(3) as pool:
        assert_array_equal(list(pool.map(H.matvec, vectors)), sequential)
    assert_array_equal(H @ (vectors[0] + 1j * vectors[1]), sequential[0] + 1j * sequential[1])


@pytest.mark.parametrize("k", [2, 3, 7])
@pytest.mark.parametrize("output_count", [3, 5])
def test_extreme_eigenvalues_of_linear_regression_include_repeats(output_count, k):
    rng = np.random.default_rng(0)
    features, targets = rng.normal(size=(300, 100)), rng.normal(size=(300, output_count))
    model = nn.Linear(100, output_count).to(np.float64)
    H = curvature.hessian(model, nn.mse_loss, features, targets)
    design = np.column_stack([features, np.ones(300)])
    expected = np.repeat(np.linalg.eigvalsh(design.T @ design * 2 / targets.size), output_count)
    assert_allclose(curvature.largest(H, k)[0], expected[::-1][:k], rtol=1e-7)
    assert_allclose(curvature.smallest(H, k)[0], expected[:k], rtol=1e-5)


@pytest.mark.parametrize(
    "eigenvalues",
    [
        np.r_[np.linspace(0, 1, 290), [1.01] * 10],
        np.repeat([0.0, 1.0, 2.0], [200, 96, 4]),
        np.ones(300),
        np.zeros(300),
    ],
)
def test_eigenvectors_of_repeated_eigenvalues_are_orthonormal(eigenvalues):
    H = create_operator_with_spectrum(eigenvalues)
    values, vectors = curvature.largest(H, 12)
    assert_allclose(values, eigenvalues[::-1][:12], atol=1e-7)
    assert_allclose(vectors.T @ vectors, np.eye(12), atol=1e-7)
    assert_allclose(H @ vectors, vectors * values, atol=1e-6)


@pytest.mark.parametrize("operator", [curvature.hessian, curvature.gauss_newton])
@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        (np.ma.masked_greater(X, 1), LABELS, "X, row .* is masked"),
        (X, np.ma.masked_equal(LABELS, 2), "y, row .* is masked"),
        (pd.DataFrame(X), pd.Series(LABELS)[::-1], "different orders"),
        (pd.DataFrame(X).assign(city="Oslo"), LABELS, "column 'city'"),
    ],
)
def test_masked_misaligned_or_text_data_raises(operator, features, labels, message):
    with pytest.raises(ValueError, match=message):
        operator(create_network(), nn.cross_entropy, features, labels)


def test_frame_gives_same_product_as_array():
    frame, v = pd.DataFrame(X).astype({0: "Float64"}), np.arange(31.0)
    actual = curvature.hessian(create_network(), nn.cross_entropy, frame, pd.Series(LABELS))
    expected = curvature.hessian(create_network(), nn.cross_entropy, X, LABELS)
    assert_array_equal(actual @ v, expected @ v)
