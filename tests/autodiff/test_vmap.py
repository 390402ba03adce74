"""`vmap`'s arguments, errors and effects, and models under it."""

import copy
import tracemalloc
from functools import partial

import numpy as np
import pytest
from purity_corpus import MODELS

import minigrad as mg
from minigrad import nn, optim
from minigrad.autodiff import transforms
from minigrad.autodiff.context import context
from minigrad.autodiff.curvature import linearize_gradient

A = np.arange(24.0).reshape(2, 3, 4)

# Axes


@pytest.mark.parametrize("in_axis", [0, 1, -1])
@pytest.mark.parametrize("out_axis", [0, 1, -1])
def test_batch_axis_moves(in_axis, out_axis):
    actual = mg.vmap(lambda x: x.cumsum(0), in_axis, out_axis)(A)
    expected = np.stack([x.cumsum(0) for x in np.moveaxis(A, in_axis, 0)], out_axis)
    assert actual.tolist() == expected.tolist()


def test_axes_are_prefixes_of_the_trees():
    def f(p, options):
        return {"y": p["a"][0] * p["a"][1] + p["b"], "options": options, "one": 1.0}

    options = {"name": "unchanged"}
    mapped = mg.vmap(f, [{"b": None, "a": 1}, None], {"y": 1, "options": None, "one": 0})
    result = mapped({"a": [A[0], A[1]], "b": 5.0}, options)
    assert result["y"].tolist() == (A[0] * A[1] + 5).tolist()
    assert result["options"] is options
    assert result["one"].tolist() == [1] * 4


def test_keyword_arrays_are_mapped_and_other_keywords_are_shared():
    mapped = mg.vmap(lambda x, scales, power: scales["a"] * x**power)
    assert mapped([1.0, 2.0], scales={"a": np.array([10.0, 100.0])}, power=2).tolist() == [10, 400]


def test_empty_batch_has_empty_results():
    assert mg.vmap(mg.grad(lambda x: x.reshape(-1).sum()), 1, 2)(A[:, :0]).shape == (2, 4, 0)


def test_results_do_not_share_storage():
    a, b = mg.vmap(mg.grad(lambda a, b: (a + b) ** 2, (0, 1)))([1.0], [2.0])
    a *= 0
    assert b.tolist() == [6]


@pytest.mark.parametrize(
    ("options", "args", "message"),
    [
        ({}, (A, A[0]), r"lengths \[2, 3\]"),
        ({"in_axes": None}, (A, A), r"lengths \[\]"),
        ({}, (A, 1.0), r"axis 0 for a value of shape \(\)"),
        ({"in_axes": 3}, (A, A), "in_axes has the axis 3"),
        ({"in_axes": (0,)}, (A, A), "length 1"),
        ({"in_axes": (0, 1.5)}, (A, A), "integers and None"),
        ({"out_axes": 3}, (A, A), "out_axes has the axis 3"),
        ({"out_axes": None}, (A, A), "differs between examples"),
        ({"out_axes": (0, 0)}, (A, A), "the result must be"),
    ],
)
def test_invalid_axes_raise(options, args, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mg.vmap(mg.add, **options)(*args)
    assert context.tracer is None


# Reads, writes and checks


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x * x[0].item(),
        lambda x: x[x > 0],
        lambda x: mg.tensor([x[0], x[1]]),
        lambda x: A[x.argmax()],
        lambda x: x.numpy(),
        copy.deepcopy,
    ],
)
def test_reading_a_batched_value_raises(f):
    with pytest.raises(mg.BatchingError, match="a value for each example"):
        mg.vmap(f)(A[0])


def test_shared_values_can_be_read():
    mapped = mg.vmap(lambda x, n: x[n > 0] * n.sum().item(), (0, None))
    assert mapped([[1.0, 2.0], [3.0, 4.0]], mg.tensor([0, 2])).tolist() == [[4], [8]]


@pytest.mark.parametrize("use", [lambda x: x + 1, mg.sin, np.asarray, bool, lambda x: x.numpy()])
def test_example_that_is_saved_outside_raises_when_used(use):
    saved = []
    mg.vmap(lambda x: saved.append(2 * x) or x)(A)
    with pytest.raises(mg.BatchingError, match="Return it"):
        use(saved[0])


def test_model_that_saves_an_example_can_be_trained():
    class Model(nn.Linear):
        def forward(self, x):
            return mg.vmap(self.compute_row)(x)

        def compute_row(self, x):
            self.last_output = super().forward(x)
            return self.last_output

    model = Model(4, 1)
    trainer = mg.Trainer(model, optim.SGD(model.parameters(), 0.001), nn.mse_loss)
    losses = trainer.fit(A[0], A[0, :, 0], epochs=3).loss
    assert losses[-1] < losses[0]


def test_in_place_operators_on_local_tensors():
    def f(x):
        total = alias = mg.zeros(4)
        total += 1
        for row in x:
            total += row
        total *= 2
        return alias

    assert mg.vmap(f)(A).tolist() == (2 * (1 + A.sum(1))).tolist()


@pytest.mark.parametrize(
    "get_key",
    [
        lambda x: 1,
        lambda x: np.s_[None, ::2, -1],
        lambda x: ([2, 0, 2], slice(1, 3)),
        lambda x: np.eye(3, 4, dtype=bool),
        lambda x: (0, x[0].argmax()),
        lambda x: x > 0,
        lambda x: x[:, 0] > 0,
    ],
)
@pytest.mark.parametrize("create_target", [mg.ones_like, mg.copy])
@pytest.mark.parametrize("get_value", [lambda x: 7, lambda x: x.sum()])
def test_writes_equal_a_loop(get_key, create_target, get_value):
    def f(x):
        target = create_target(x)
        target[get_key(x)] = get_value(x)
        target[0][1:] *= x[2, 1:]
        return target

    x = mg.sin(A)
    assert mg.vmap(f)(x).tolist() == [f(example).tolist() for example in x]


def test_nested_writes_equal_a_loop():
    def f(row):
        def add_entry(entry):
            total = row.copy()
            total[1] += entry
            return total

        return mg.vmap(add_entry)(row)

    expected = A[0][:, None] + A[0][:, :, None] * [0, 1, 0, 0]
    assert mg.vmap(f)(A[0]).tolist() == expected.tolist()


def test_write_that_a_reshape_would_lose_raises():
    def f(x):
        y = A[0] @ x
        y.reshape(-1)[0] = 0
        return y

    with pytest.raises(mg.BatchingError, match="would be lost"):
        mg.vmap(f)(np.ones((2, 4, 2)))


def test_backward_inside_vmap_raises():
    w = mg.ones(1, requires_grad=True)
    with pytest.raises(mg.BatchingError, match=r"mg\.grad"):
        mg.vmap(lambda x: (w * x).sum().backward())(A)


def test_writing_examples_into_a_shared_tensor_raises():
    total = mg.zeros(3, 4)
    with pytest.raises(mg.BatchingError, match="that they share"):
        mg.vmap(total.__iadd__)(A)
    assert not total.any()


@pytest.mark.parametrize(
    ("f", "valid", "invalid", "error_type"),
    [
        (lambda y: nn.cross_entropy(A[0, 0], y), 3, 4, ValueError),
        (lambda y: nn.cross_entropy(A[0, 0], y), 1.0, 0.5, ValueError),
        (lambda y: nn.binary_cross_entropy_with_logits(mg.zeros(()), y), 1.0, np.nan, ValueError),
        (nn.Embedding(3, 2), 2, -1, IndexError),
        (lambda i: (mg.ones(3) * i)[i], -3, 3, IndexError),
    ],
)
def test_range_checks_cover_every_example(f, valid, invalid, error_type):
    mg.vmap(mg.vmap(f))([[valid, valid], [valid, valid]])
    with pytest.raises(error_type):
        mg.vmap(mg.vmap(f))([[valid, valid], [valid, invalid]])


def test_intermediate_results_are_freed():
    def iterate(x):
        for _ in range(100):
            x = x + 1
        return x

    x = mg.zeros(100, 1000)
    tracemalloc.start()
    mg.vmap(iterate)(x)
    _, peak_size = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_size < 5 * x.array.nbytes


# Random numbers


@pytest.mark.parametrize("draw", [mg.rand, mg.randn, partial(mg.rand, generator=mg.Generator())])
def test_each_example_of_each_call_has_its_own_random_numbers(draw):
    mg.manual_seed(0)
    sample = mg.vmap(lambda x: [mg.vmap(lambda _: [draw(50), draw(50)])(x) for _ in range(2)])
    values = np.array([sample(A), sample(A)])
    assert np.unique(values).size == values.size
    correlations = np.corrcoef(values.reshape(-1, 50)) - np.eye(values.size // 50)
    assert abs(correlations).max() < 0.6


def test_random_numbers_follow_the_seed_and_are_drawn_only_on_demand():
    def draw_after(f):
        mg.manual_seed(0)
        f(A)
        return mg.vmap(nn.Dropout())(A).tolist()

    assert draw_after(mg.vmap(mg.sin)) == draw_after(mg.sin)


# Models


@pytest.mark.parametrize("name", MODELS)
def test_per_sample_gradients_equal_a_loop(name):
    model = MODELS[name]().to(np.float64).eval()
    inputs, targets = map(mg.tensor, MODELS[name].create_data(3))
    parameters = {k: v.detach() for k, v in model.named_parameters()}

    @mg.grad
    def compute_gradient(parameters, x, y):
        return nn.mse_loss(nn.functional_call(model, parameters, x[None]), y[None])

    actual = mg.vmap(compute_gradient, (None, 0, 0))(parameters, inputs, targets)
    expected = [compute_gradient(parameters, x, y) for x, y in zip(inputs, targets)]
    for key in parameters:
        np.testing.assert_allclose(actual[key], [g[key] for g in expected], 1e-5, 1e-7)


def test_backward_reaches_the_parameters_through_vmap():
    model, x = nn.Linear(4, 2).to(np.float64), mg.tensor(A[0])
    mg.vmap(model)(x).sum().backward()
    assert model.weight.grad.tolist() == [A[0].sum(0).tolist()] * 2


def test_ensemble_updates_each_members_running_statistics():
    model = nn.BatchNorm1d(4)
    states = {name: mg.stack([x, x]) for name, x in model.state_dict().items()}
    outputs = mg.vmap(lambda state, x: nn.functional_call(model, state, x))(states, A)
    for i, x in enumerate(A):
        member = nn.BatchNorm1d(4)
        np.testing.assert_allclose(outputs[i], member(x).detach(), atol=1e-6)
        for name, expected in member.state_dict().items():
            np.testing.assert_allclose(states[name][i], expected, rtol=1e-6)


def test_shared_running_statistics_raise_unless_the_call_is_functional():
    model = nn.BatchNorm1d(4)
    with pytest.raises(mg.BatchingError, match="BatchNorm"):
        mg.vmap(model)(A)
    mg.vmap(lambda x: nn.functional_call(model, {}, x))(A)
    np.testing.assert_equal(model.state_dict(), nn.BatchNorm1d(4).state_dict())


def test_gauss_newton_finds_a_loss_inside_vmap():
    w = mg.tensor([1.0, 2.0], requires_grad=True)
    multiply = linearize_gradient(
        lambda: mg.vmap(nn.mse_loss)(w**2, np.zeros(2)).sum(), [w], "gauss-newton"
    )
    assert multiply([mg.ones(2)])[0].tolist() == [8, 32]  # 2 JᵀJ, with J = 2 w


def test_trainer_infers_the_task_of_a_loss_inside_vmap():
    def fit_model(loss):
        mg.manual_seed(0)
        model = nn.Linear(4, 3)
        trainer = mg.Trainer(model, optim.SGD(model.parameters(), 0.01), loss, compile=False)
        trainer.fit(A.reshape(6, 4) / 24, [0, 1, 2] * 2, epochs=2)
        return trainer.predict_proba(A[0])

    actual = fit_model(lambda output, target: mg.vmap(nn.cross_entropy)(output, target).mean())
    np.testing.assert_allclose(actual, fit_model(nn.cross_entropy), rtol=1e-5)


# Jacobians


@pytest.mark.parametrize("shape", [(30, 40), (40, 30)], ids=["reverse", "forward"])
@pytest.mark.parametrize("max_chunk_values", [1, 2000, 2**21])
def test_batched_jacobian_matches_the_closed_form(monkeypatch, shape, max_chunk_values):
    monkeypatch.setattr(transforms, "MAX_CHUNK_VALUES", max_chunk_values)
    rng = np.random.default_rng(0)
    a, x = rng.normal(size=shape), rng.normal(size=shape[1])
    actual = mg.jacobian(lambda x: mg.sin(a @ x).reshape(2, -1))(x)
    np.testing.assert_allclose(actual, (np.cos(a @ x)[:, None] * a).reshape(2, -1, len(x)))


def test_batched_hessian_is_differentiable():
    x = np.arange(20.0)
    gradient = mg.grad(lambda x: mg.hessian(lambda z: (z**4).sum())(x).trace())(x)
    np.testing.assert_allclose(gradient, 24 * x)


def test_large_jacobian_passes_arrays_to_a_users_rule():
    cumsum = mg.Primitive("cumsum", np.cumsum, jvp=[lambda t, y, x: np.add.accumulate(t)])
    assert mg.jacobian(cumsum)(np.ones(20)).tolist() == np.tri(20).tolist()
