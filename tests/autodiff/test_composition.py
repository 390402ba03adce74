"""The transforms, `vmap`, `scan` and `jit` in any order, against plain Python loops."""

import itertools

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim

W = np.array([[0.5, -1.0], [0.3, 0.8]])
A = np.sin(np.arange(24.0)).reshape(2, 3, 4)


def map_by_loop(f):
    return lambda xs: mg.stack([f(x) for x in xs])


def scan_by_loop(f, carry, xs):
    ys = []
    for x in xs:
        carry, y = f(carry, x)
        ys.append(y)
    return carry, mg.stack(ys)


def define_transforms(vmap, scan, jit):
    """Return transforms that each map a function from ℝ² to ℝ² to another."""
    return {
        "vmap": lambda f: lambda x: vmap(f)(mg.stack([x, x[::-1] / 2])).sum(0),
        "grad": lambda f: mg.grad(lambda x: f(x) @ W[0]),
        "jvp": lambda f: lambda x: mg.jvp(f, x, x)[1],
        "scan": lambda f: lambda x: mg.add(*scan(lambda c, s: (f(c) * s, c), x, x)).sum(0),
        "jit": jit,
    }


TRANSFORMS = define_transforms(mg.vmap, mg.scan, mg.jit)
REFERENCES = define_transforms(map_by_loop, scan_by_loop, lambda f: f)


@pytest.mark.parametrize("names", list(itertools.permutations(TRANSFORMS, 3)), ids="-".join)
def test_any_order_equals_loops(names):
    actual = expected = lambda x: mg.sin(x @ W)
    for name in reversed(names):
        actual, expected = TRANSFORMS[name](actual), REFERENCES[name](expected)
    for x in mg.tensor([[0.3, -0.7], [0.1, 0.9]]):
        np.testing.assert_allclose(actual(x), expected(x), rtol=1e-10)


def test_compiled_maml_steps_equal_a_loop_over_the_tasks():
    def train_model(vmap, jit):
        mg.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1)).to(np.float64)
        parameters, optimizer = dict(model.named_parameters()), optim.SGD(model.parameters(), 0.1)

        def compute_loss(parameters, rows):
            return nn.mse_loss(nn.functional_call(model, parameters, rows[:, :3]), rows[:, 3])

        def compute_adapted_loss(rows):
            gradient = mg.grad(compute_loss)(parameters, rows[:2])
            return compute_loss({k: p - gradient[k] for k, p in parameters.items()}, rows[2:])

        @jit
        def take_step(tasks):
            optimizer.zero_grad()
            vmap(compute_adapted_loss)(tasks).mean().backward()
            optimizer.step()

        for scale in 1, 2, 3:
            take_step(mg.tensor(scale * A))
        return np.concatenate(list(model.state_dict().values()), None)

    np.testing.assert_allclose(train_model(mg.vmap, mg.jit), train_model(map_by_loop, lambda f: f))


def test_compiled_vmap_checks_the_labels_of_each_call():
    compute_losses = mg.jit(mg.vmap(nn.cross_entropy))
    compute_losses(A[0], np.array([0, 1, 2]))
    with pytest.raises(ValueError, match="example 2 has the target or index 4"):
        compute_losses(A[0], np.array([0, 1, 4]))


def test_compiled_vmap_draws_new_numbers_for_each_example_and_call():
    sample = mg.jit(mg.vmap(lambda x: mg.rand(5)))
    values = np.array([sample(A) for _ in range(3)])
    assert np.unique(values).size == values.size


def test_compiled_vmap_writes_equal_a_loop():
    def f(x):
        out, y = mg.zeros(2, 4), x @ A[0].T
        out[0] += x[1]
        out[1, x[0].argmax()] = 1
        y += 1
        y[0] = 0
        return mg.concatenate([out, y], None)

    compiled = mg.jit(mg.vmap(f))
    for x in mg.tensor(A), mg.tensor(-A):
        np.testing.assert_allclose(compiled(x), map_by_loop(f)(x))


def test_compiled_ensemble_updates_the_running_statistics():
    def run_ensemble(jit):
        model = nn.BatchNorm1d(4)
        states = {name: mg.stack([x, x]) for name, x in model.state_dict().items()}
        call_models = jit(mg.vmap(lambda state, x: nn.functional_call(model, state, x)))
        for scale in 1, 2, 3:
            call_models(states, scale * A)
        return mg.concatenate(states.values(), None)

    np.testing.assert_allclose(run_ensemble(mg.jit), run_ensemble(lambda f: f), rtol=1e-5)


def test_compiled_hessian_of_a_tree_with_aux():
    compute_hessian = mg.jit(mg.hessian(lambda p: ((p["x"] ** 3).sum(), p["x"]), has_aux=True))
    for x in A[0]:
        blocks, aux = compute_hessian({"x": x})
        np.testing.assert_allclose(blocks["x"]["x"], np.diag(6 * x))
        assert aux.tolist() == x.tolist()
