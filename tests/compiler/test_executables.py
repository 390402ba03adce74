"""Host callbacks, primitives with several results, checks in the graph, and the cache."""

import gc
import weakref

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import curvature, nn, optim
from minigrad.compiler import CompileOptions, Tracer, cache
from minigrad.compiler.pipeline import compile_graph
from minigrad.compiler.registry import Rules, register_rules
from minigrad.compiler.rules.movement import lower_copy
from minigrad.nn.embedding import EmbeddingIndexError
from minigrad.nn.targets import TargetError

RNG = np.random.default_rng(0)
X, LABELS = RNG.normal(size=(60, 4)), RNG.integers(3, size=60)

inverse = mg.Primitive(
    "inverse",
    scipy.linalg.inv,
    vjp=[lambda g, y, a: -y.T @ g @ y.T],
    jvp=[lambda t, y, a: -y @ t @ y],
)
bessel = mg.Elementwise("bessel", scipy.special.i0, lambda y, x: bessel_one(x))
bessel_one = mg.Elementwise("bessel_one", scipy.special.i1, lambda y, x: bessel(x) - y / x)


def compute_gap_reciprocals(w):
    return (1 - np.eye(len(w))) / (w[None] - w[:, None] + np.eye(len(w)))


eigh = mg.MultiOutputPrimitive(
    "eigh",
    np.linalg.eigh,
    vjp=[
        [lambda g, ys, a: ys[1] * g @ ys[1].T],
        [lambda g, ys, a: ys[1] @ (compute_gap_reciprocals(ys[0]) * (ys[1].T @ g)) @ ys[1].T],
    ],
    jvp=[
        [lambda t, ys, a: (ys[1] * (t @ ys[1])).sum(0)],
        [lambda t, ys, a: ys[1] @ (compute_gap_reciprocals(ys[0]) * (ys[1].T @ t @ ys[1]))],
    ],
)


def compute_matrix_exponential(a):
    values, vectors = eigh(a + a.T)
    return vectors * np.exp(values) @ vectors.T


class Transformed(nn.Module):
    def __init__(self, function):
        self.first, self.last, self.function = nn.Linear(4, 3), nn.Linear(3, 3), function

    def forward(self, x):
        return self.last(self.function(self, self.first(x)))


def create_trainer(function, compile, **options):
    mg.manual_seed(0)
    model = Transformed(function).to(np.float64)
    optimizer = optim.SGD(model.parameters(), 0.05)
    return mg.Trainer(model, optimizer, batch_size=16, seed=0, compile=compile, **options)


CALLBACKS = {
    "inverse": lambda model, h: h @ inverse(model.last.weight + 3 * np.eye(3)),
    "bessel": lambda model, h: mg.tanh(bessel(h)),
    "eigh": lambda model, h: h @ compute_matrix_exponential(model.last.weight),
}


@pytest.mark.parametrize("name", CALLBACKS)
def test_primitive_without_a_kernel_runs_as_a_host_callback(name):
    compiled, eager = (create_trainer(CALLBACKS[name], compile) for compile in (True, False))
    assert_allclose(compiled.fit(X, LABELS, epochs=3).loss, eager.fit(X, LABELS, epochs=3).loss)
    assert f"call {name} in Python" in compiled.program
    assert compiled.program.endswith("update by sgd")
    rows = np.tile(X, (300, 1))
    assert_allclose(compiled.predict(rows), eager.predict(rows), atol=1e-12)


@pytest.mark.parametrize("method", ["lbfgs", "newton-cg"])
def test_compiled_minimize_with_a_host_callback(method):
    target = np.eye(3) * 2 + 0.3
    result = mg.minimize(
        lambda a: ((inverse(a) - target) ** 2).sum(), np.eye(3) / 2, method, compile=True
    )
    assert result.compiled
    assert_allclose(result.x, np.linalg.inv(target), atol=1e-7)


def test_exception_in_a_host_callback_is_raised_after_the_completed_steps():
    def refuse_marked_rows(x):
        if np.any(np.asarray(x) == 77):
            raise KeyError("marked")
        return np.asarray(x)

    def compute_loss(model, x, y):
        return nn.cross_entropy(model(identity(x)), y)

    identity, rows = mg.Primitive("refuse", refuse_marked_rows), np.tile(X, (4, 1))
    states = []
    for compile in True, False:
        trainer = create_trainer(lambda model, h: h, compile, objective=compute_loss, shuffle=False)
        rows[170], rows[171], rows[172] = 77, 80, -80  # it is no extreme, which `fit` would try
        with pytest.raises(KeyError, match="marked"):
            trainer.fit(rows, np.tile(LABELS, 4), epochs=1)
        assert trainer.steps == 10
        states.append(trainer.model.last.weight.numpy())
    assert_allclose(*states)


def test_host_callback_whose_result_changes_shape_gives_the_eager_result():
    unique = mg.Primitive("unique", np.unique)

    def function(model, h):
        return h * (1 + 0.01 * unique(mg.round(h.detach())).sum())

    losses = [create_trainer(function, c).fit(X, LABELS, epochs=2).loss for c in (True, False)]
    assert_allclose(*losses)


def test_multi_output_primitive_has_both_modes_to_second_order():
    a = RNG.normal(size=(3, 3))
    assert_allclose(compute_matrix_exponential(mg.tensor(a)), scipy.linalg.expm(a + a.T))
    assert mg.gradcheck(compute_matrix_exponential, a, order=2)


def test_multi_output_primitive_is_evaluated_once_and_may_have_constant_results():
    calls = []

    def sort_with_indices(x):
        calls.append(x)
        return np.sort(x), np.argsort(x)

    sort = mg.MultiOutputPrimitive(
        "sort", sort_with_indices, [[lambda g, ys, x: g[np.argsort(ys[1])]]]
    )
    values, indices = sort(x := mg.tensor([3.0, 1.0, 2.0], requires_grad=True))
    (values * [10, 20, 30]).sum().backward()
    assert len(calls) == 1
    assert indices.tolist() == [1, 2, 0]
    assert x.grad.tolist() == [30, 10, 20]


def test_multi_output_primitive_in_a_curvature_operator():
    def f(a):
        return (compute_matrix_exponential(a) ** 2).sum()

    a = 0.3 * RNG.normal(size=(3, 3))
    assert_allclose(curvature.dense(curvature.hessian(f, a)), mg.hessian(f)(a).reshape(9, 9))


TABLE = mg.tensor(np.eye(3))
# The trainer's check of the data cannot see these: each value is computed from a weight.
INVALID_VALUES = {
    "label": (lambda z, y, bad: nn.cross_entropy(z, y + 3 * bad), TargetError),
    "negative label": (lambda z, y, bad: nn.cross_entropy(z, y - 3 * bad), TargetError),
    "fractional label": (lambda z, y, bad: nn.hinge_loss(z, y + bad / 2), TargetError),
    "distribution": (lambda z, y, bad: nn.cross_entropy(z, TABLE[y] * (1 + bad)), TargetError),
    "probability": (
        lambda z, y, bad: nn.binary_cross_entropy_with_logits(z, TABLE[y] + bad), TargetError,
    ),
    "count": (lambda z, y, bad: nn.poisson_nll_loss(z, TABLE[y] - bad), TargetError),
    "embedding": (
        lambda z, y, bad: nn.mse_loss(z, nn.functional.embedding(y - bad, TABLE)),
        EmbeddingIndexError,
    ),
    "index": (lambda z, y, bad: nn.mse_loss(z, TABLE[y + 3 * bad]), IndexError),
}  # fmt: skip


@pytest.mark.parametrize("is_sharded", [False, True])
@pytest.mark.parametrize("name", INVALID_VALUES)
def test_compiled_step_raises_the_eager_error_at_the_same_step(name, is_sharded, request):
    loss, error_type = INVALID_VALUES[name]
    shard_counts = request.getfixturevalue("force_sharding") if is_sharded else [2]

    def compute_loss(model, x, y):
        clock = model.clock.sum()  # SGD raises it by 0.05 in each step
        return loss(model(x), y, (clock > 0.52).astype(np.int64)) - clock

    outcomes = []
    for compile in True, False:
        mg.manual_seed(0)
        model = nn.Linear(4, 3)
        model.clock = nn.Parameter([0.0])
        optimizer = optim.SGD(model.parameters(), 0.05)
        trainer = mg.Trainer(
            model, optimizer, objective=compute_loss, batch_size=15, compile=compile
        )
        with pytest.raises(error_type) as caught:
            trainer.fit(X, LABELS, epochs=5)
        outcomes.append((type(caught.value), trainer.steps, round(model.clock.item(), 3)))
    assert outcomes[0] == outcomes[1]
    assert outcomes[0][1:] == (11, 0.55)
    assert min(shard_counts) >= 2


def test_compiled_minimize_raises_the_eager_index_error():
    def f(x):
        return ((x - 9) ** 2).sum() + TABLE[x.astype(np.int64)].sum()

    with pytest.raises(IndexError, match="out of bounds for axis 0 with size 3"):
        mg.minimize(f, [0.5], compile=True)


def test_fast_path_of_predict_checks_embedding_indices():
    model = nn.Sequential(nn.Embedding(5, 2), nn.Flatten())
    trainer = mg.Trainer(model, optim.SGD(model.parameters(), 0.1))
    for _ in range(2):
        assert_array_equal(trainer.predict(np.array([[4]])), model([[4]]).numpy())
    with pytest.raises(EmbeddingIndexError, match="holds -1"):
        trainer.predict(np.array([[-1]]))


def fit_new_model(seed, width=8):
    mg.manual_seed(seed)
    model = nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Linear(width, 3))
    trainer = mg.Trainer(model, optim.Adam(model.parameters()), batch_size=20, seed=0)
    trainer.fit(X, LABELS, epochs=2)
    return trainer


def test_trainers_share_executables_but_not_weights(compilations):
    first = fit_new_model(0)
    expected, count = first.predict(X), compilations.call_count
    other, again = fit_new_model(1).predict(X), fit_new_model(0).predict(X)
    assert compilations.call_count == count
    assert not np.allclose(other, expected)
    assert_array_equal(again, expected)
    assert_array_equal(first.predict(X), expected)


def test_cache_releases_weights(compilations):
    weight = weakref.ref(fit_new_model(0).model[0].weight.array)
    gc.collect()
    assert compilations.called
    assert weight() is None


def test_cache_evicts_the_least_recently_used_executable(compilations, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHED_EXECUTABLES", 2)
    for width in 3, 4, 3, 5, 3:
        fit_new_model(0, width)
    assert compilations.call_count == 3
    fit_new_model(0, 4)
    assert compilations.call_count == 4


def test_cache_does_not_keep_a_constant_above_its_byte_limit(compilations, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHED_BYTES", 50_000)
    data = RNG.normal(size=10_000)
    for _ in range(2):
        result = mg.minimize(lambda x: ((x - data) ** 2).mean(), 0.0, "sgd", lr=0.4, compile=True)
    assert_allclose(result.x, data.mean())
    assert [call.args[1].hoist for call in compilations.call_args_list].count(False) >= 2


def compile_identity(rules):
    """Return the executable of x ↦ f(xᵀ), for a new primitive f that has `rules`."""
    primitive = mg.Primitive("duplicate", np.array)
    register_rules(rules, primitive)
    with Tracer().activate() as tracer:
        output = primitive(tracer.add_argument("x", X).T)
    return compile_graph(tracer.finish([output]).graph, CompileOptions()).clone()


def test_primitive_with_only_a_lowering_rule_runs_as_a_kernel():
    executable = compile_identity(Rules(lower=lower_copy))
    assert "in Python" not in str(executable)
    assert_array_equal(executable(X), X.T.ravel())


def test_rules_without_a_lowering_rule_raise():
    with pytest.raises(NotImplementedError, match="rules of duplicate lack `lower`"):
        compile_identity(Rules())


@pytest.mark.parametrize("method", ["lbfgs", "newton-cg"])
def test_reused_executables_read_the_data_of_the_new_solve(method):
    def compute_distance(x, center):
        return ((x - center) ** 2).sum()

    for values in RNG.normal(size=(3, 4)):
        center = mg.tensor(values)
        result = mg.minimize(compute_distance, np.zeros(4), method, args=center, compile=True)
        assert_allclose(result.x, values)
        reference, center = weakref.ref(center.array), None
        assert reference() is None
