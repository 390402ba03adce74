"""The first-order optimizers, against literal transcriptions of their algorithms."""

import copy
import math
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim, schedules

rng = np.random.default_rng(0)
A = rng.standard_normal((19, 19))
A = A @ A.T / 19 + np.eye(19)  # so that the function is convex
START = rng.standard_normal(19)
STEPS = 60


def compute_gradient(theta):
    """Return the gradient of a function whose minimum is far from START. Near a minimum, RMSProp
    with a constant rate oscillates chaotically, which amplifies rounding differences."""
    return A @ theta + np.sin(theta) - 10 * np.sign(START)


def run_textbook_algorithm(name, rate, alpha, decay):
    """θ after each step of Algorithms 8.1 to 8.7, as the book writes them."""
    theta, v, r, s = START, 0.0, 0.0, 0.0
    for k in range(STEPS):
        eps, t = rate(k), k + 1
        point = theta + alpha(k) * v if "nesterov" in name else theta
        g = compute_gradient(point) + (0 if name == "adamw" else decay * point)
        if name == "sgd":
            theta = theta - eps * g
        elif name in ("momentum", "nesterov"):
            v = alpha(k) * v - eps * g
            theta = theta + v
        elif name == "adagrad":
            r = r + g * g
            theta = theta - eps / (1e-7 + np.sqrt(r)) * g
        elif name == "rmsprop":
            r = 0.9 * r + (1 - 0.9) * g * g
            theta = theta - eps / np.sqrt(1e-6 + r) * g
        elif name.startswith("rmsprop"):
            r = 0.9 * r + (1 - 0.9) * g * g
            v = alpha(k) * v - eps / np.sqrt(1e-6 + r) * g
            theta = theta + v
        else:
            s = 0.9 * s + (1 - 0.9) * g
            r = 0.999 * r + (1 - 0.999) * g * g
            step = -eps * (s / (1 - 0.9**t)) / (np.sqrt(r / (1 - 0.999**t)) + 1e-8)
            theta = theta + step - (eps * decay * theta if name == "adamw" else 0)
        yield theta


METHODS = {
    "sgd": lambda p, alpha, **k: optim.SGD(p, **k),
    "momentum": lambda p, alpha, **k: optim.SGD(p, momentum=alpha, **k),
    "nesterov": lambda p, alpha, **k: optim.SGD(p, momentum=alpha, nesterov=True, **k),
    "adagrad": lambda p, alpha, **k: optim.Adagrad(p, **k),
    "rmsprop": lambda p, alpha, **k: optim.RMSprop(p, **k),
    "rmsprop-momentum": lambda p, alpha, **k: optim.RMSprop(p, momentum=alpha, **k),
    "rmsprop-nesterov": lambda p, alpha, **k: optim.RMSprop(p, momentum=alpha, nesterov=True, **k),
    "adam": lambda p, alpha, **k: optim.Adam(p, **k),
    "adamw": lambda p, alpha, **k: optim.AdamW(p, **k),
}


def run_steps(optimizer, steps=1):
    for _ in range(steps):
        for p in optimizer.params:
            p.grad = mg.tensor(compute_gradient(p.numpy()))
        optimizer.step()


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("use_schedules", [False, True])
def test_steps_match_textbook(name, use_schedules):
    rate = schedules.LinearDecay(0.02, steps=40) if use_schedules else 0.01
    alpha = schedules.NesterovMomentum(0.9) if use_schedules else 0.8
    decay = 0.1 * use_schedules
    p = mg.tensor(START, requires_grad=True)
    optimizer = METHODS[name]([p], alpha, lr=rate, weight_decay=decay)
    as_schedules = (rate, alpha) if use_schedules else (lambda k: rate, lambda k: alpha)
    for theta in run_textbook_algorithm(name, *as_schedules, decay):
        run_steps(optimizer)
        np.testing.assert_allclose(optimizer.iterate(p), theta, rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", METHODS)
def test_zero_gradient_leaves_element_unchanged(name):
    p = nn.Parameter([1.0, 2.0])
    optimizer = METHODS[name]([p], 0.9, lr=0.1, weight_decay=0)
    optimizer.step(lambda: p[0] ** 2)
    assert p.dtype == np.float32
    assert p[0].item() < 1
    assert p[1].item() == 2


def test_frozen_and_unused_parameters_keep_their_value_and_state():
    a, b, c = (mg.tensor(START, requires_grad=True) for _ in range(3))
    optimizer = optim.Adam([a, b, c], lr=0.01, weight_decay=0.1)
    run_steps(optimizer, 3)
    before, values = optimizer.state_dict(), b.numpy()
    b.requires_grad, c.grad = False, None
    optimizer.step()
    for p, saved in zip((b, c), before["state"][1:]):
        np.testing.assert_array_equal(p.numpy(), values)
        np.testing.assert_equal(optimizer.state[p], saved)
    b.requires_grad = True
    run_steps(optimizer)  # b continues from its own step count
    expected = list(run_textbook_algorithm("adam", lambda k: 0.01, None, 0.1))[3]
    np.testing.assert_allclose(b.numpy(), expected, atol=1e-12)


def test_shared_weight_is_updated_once_with_summed_gradient():
    p = nn.Parameter([1.0])
    optim.SGD([p, p], lr=0.125).step(lambda: (2 * p + 3 * p).sum())
    assert p.item() == 1 - 0.125 * 5


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("copy_method", ["state_dict", "pickle", "deepcopy"])
def test_copied_optimizer_takes_identical_steps(name, copy_method):
    def create_optimizer():
        return METHODS[name]([mg.tensor(START, True)], 0.9, lr=schedules.Cosine(0.01, steps=9))

    optimizer = create_optimizer()
    run_steps(optimizer, 3)
    if copy_method == "state_dict":
        optimizer_copy, saved, values = (
            create_optimizer(),
            optimizer.state_dict(),
            optimizer.params[0].numpy(),
        )
        run_steps(optimizer_copy)
        run_steps(optimizer, 3)
        optimizer_copy.load_state_dict(saved)
        optimizer_copy.params[0].data = values
    else:
        optimizer_copy = (
            pickle.loads(pickle.dumps(optimizer))
            if copy_method == "pickle"
            else copy.deepcopy(optimizer)
        )
        run_steps(optimizer, 3)
    run_steps(optimizer_copy, 3)
    np.testing.assert_array_equal(optimizer_copy.params[0].numpy(), optimizer.params[0].numpy())


def test_group_hyperparameters_are_independent_and_mutable():
    a, b = nn.Parameter([1.0]), nn.Parameter(np.ones(1))
    optimizer = optim.SGD(
        [{"params": [a], "weight_decay": 1.0}, {"params": [b], "lr": 0.5}], lr=0.25
    )
    optimizer.step(lambda: (a + b).sum())
    assert (a.item(), b.item()) == (0.5, 0.5)
    optimizer.param_groups[1]["lr"] = 1.0
    optimizer.step(lambda: b.sum())
    optimizer.lr = 0.125
    optimizer.step(lambda: b.sum())
    assert (a.item(), b.item()) == (0.5, -0.625)


def test_closure_may_call_backward():
    p = nn.Parameter([3.0])
    optimizer = optim.SGD([p], lr=0.25)

    def closure():
        optimizer.zero_grad()
        (loss := (p * p).sum()).backward()
        return loss

    assert optimizer.step(closure).item() == 9
    assert p.item() == 1.5


def test_step_invalidates_existing_tape():
    p = nn.Parameter([3.0])
    (loss := (p * p).sum()).backward()
    optim.SGD([p], lr=0.1).step()
    with pytest.raises(mg.GradientError, match="changed"):
        loss.backward()


def test_moments_never_become_subnormal():
    p = nn.Parameter(np.ones(5, np.float32))
    optimizer = optim.Adam([p])
    for k in range(1000):
        p.grad = mg.tensor(np.full(5, float(k == 0)))
        optimizer.step()
        moment = optimizer.state[p]["first_moment"][0]
        assert moment == 0 or moment >= np.finfo(np.float32).tiny
    assert moment == 0


@pytest.mark.parametrize(
    "create_optimizer",
    [
        lambda p: optim.SGD(p, lr=-1),
        lambda p: optim.SGD(p, lr=float("nan")),
        lambda p: optim.SGD(p, lr=0.1, momentum=1),
        lambda p: optim.SGD(p, lr=0.1, nesterov=True),
        lambda p: optim.Adam(p, betas=(0.9, 1.0)),
        lambda p: optim.RMSprop(p, rho=1.5),
        lambda p: optim.Adagrad(p, weight_decay=-1),
        lambda p: optim.Adam([]),
        lambda p: optim.Adam([{"params": p}, {"params": p}]),
        lambda p: optim.Adam([{"params": p, "learning_rate": 1}]),
        lambda p: optim.Adam(p).load_state_dict(optim.SGD(p).state_dict()),
    ],
)
def test_invalid_hyperparameters_raise(create_optimizer):
    with pytest.raises(ValueError):
        create_optimizer([nn.Parameter([1.0])])


def test_clipping_preserves_direction_when_squares_overflow():
    a, b = nn.Parameter([0.0]), nn.Parameter([0.0])
    for size, expected in ((1e25, 2.0), (0.1, 0.5)):
        a.grad, b.grad = (mg.tensor([k * size], dtype=np.float32) for k in (3, 4))
        assert optim.clip_grad_norm_([a, b], 2.0).item() == pytest.approx(5 * size)
        assert (a.grad.item(), b.grad.item()) == pytest.approx((0.6 * expected, 0.8 * expected))
    optim.clip_grad_value_([a, b], 0.35)
    assert (a.grad.item(), b.grad.item()) == pytest.approx((0.3, 0.35))


class Branching(optim.Optimizer):
    @optim.rule("m")
    def rule(theta, g, m, t, lr):
        m = max(0.5 * m, abs(g))
        if g > 0.5:
            return theta - lr * math.sqrt(m), m
        return (theta + lr if g < -0.5 and t > 2 else theta), m


def test_custom_rule_supports_branches_and_math():
    p = mg.tensor(START, requires_grad=True)
    run_steps(Branching([p], lr=0.1), 5)
    theta, m = START, np.zeros(19)
    for t in range(1, 6):
        theta, m = np.vectorize(Branching.rule.function)(theta, compute_gradient(theta), m, t, 0.1)
    np.testing.assert_allclose(p.numpy(), theta, atol=1e-14)


def test_rules_run_as_python_without_the_jit():
    tests = [
        f"{__file__}::{name}"
        for name in ("test_steps_match_textbook", "test_custom_rule_supports_branches_and_math")
    ]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
    process = subprocess.run(
        command, env={**os.environ, "NUMBA_DISABLE_JIT": "1"}, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout


@pytest.mark.parametrize(
    ("schedule", "values"),
    [
        (schedules.LinearDecay(1.0, steps=100), {0: 1, 50: 0.505, 100: 0.01, 102: 0.01}),
        (schedules.LinearDecay(1.0, steps=4, final=0), {1: 0.75, 9: 0}),
        (schedules.InverseTime(1.0, steps=10), {0: 1, 10: 0.5, 30: 0.25}),
        (schedules.Exponential(1.0, steps=10, factor=0.25), {0: 1, 5: 0.5, 20: 0.0625}),
        (schedules.StepDecay(1.0, steps=10, factor=0.5), {9: 1, 10: 0.5, 29: 0.25}),
        (schedules.Cosine(1.0, steps=10, final=0.2), {0: 1, 5: 0.6, 10: 0.2, 15: 0.2}),
        (schedules.Warmup(2.0, steps=4), {0: 0.5, 3: 2, 9: 2}),
        (schedules.Warmup(lambda k: 1 / (1 + k), steps=2), {0: 0.5, 2: 1, 3: 0.5}),
        (schedules.NesterovMomentum(0.9), {0: 0.4, 5: 0.7, 100: 0.9}),
    ],
)
def test_schedule_values_match_formulas(schedule, values):
    assert {k: schedule(k) for k in values} == pytest.approx(values)
    assert schedules.values(schedule, 3, 200).tolist() == [schedule(k) for k in range(3, 203)]


def test_schedule_rejects_zero_steps():
    with pytest.raises(ValueError, match="steps"):
        schedules.Cosine(0.1, steps=0)


def replace_groups(adam):
    adam.param_groups = [{**group, "lr": 0.3} for group in adam.param_groups]


def move_parameter(adam):
    adam.param_groups[1]["params"].insert(0, adam.param_groups[0]["params"].pop())


def set_and_restore_invalid_rate(adam):
    valid_rate, adam.param_groups[0]["lr"] = adam.lr, -1
    with pytest.raises(ValueError, match="negative"):
        adam.step()
    adam.param_groups[0]["lr"] = valid_rate


EDITS = {
    "invalid rate restored": set_and_restore_invalid_rate,
    "groups replaced": replace_groups,
    "parameter moved": move_parameter,
    "rate written in place": lambda adam: adam.param_groups[1]["lr"].fill(0.3),
    "beta written in place": lambda adam: adam.param_groups[1]["betas"].reverse(),
    "second count reset": lambda adam: adam.state[adam.params[1]].update(step=0),
    "state replaced": lambda adam: setattr(adam, "state", {}),
}


@pytest.mark.parametrize("edit", EDITS)
def test_mutation_between_steps_takes_effect(edit):
    def step(adam):
        adam.step(lambda: sum((p**3).sum() for p in adam.params))
        return [p.numpy() for p in adam.params]

    a, b, c = (nn.Parameter(START + i) for i in range(3))
    second = {"params": [c], "lr": np.array(0.1), "betas": [0.5, 0.9]}
    adam = optim.Adam([{"params": [a, b]}, second])
    step(adam)
    EDITS[edit](adam)
    optimizer_copy = copy.deepcopy(adam)  # a copy has no cached update from the earlier step
    np.testing.assert_array_equal(step(adam), step(optimizer_copy))


def test_overridden_get_rule_is_called_at_every_step():
    class Halving(optim.SGD):
        def get_rule(self, group):
            return self.rule, {"lr": 0.5**self.steps}

    x = nn.Parameter(np.zeros(1))
    halving = Halving([x])
    for _ in range(3):
        halving.step(x.sum)
    assert x.item() == -1.75


def test_duplicate_parameter_counts_once_in_gradient_norm():
    x = nn.Parameter(np.zeros(2))
    x.grad = mg.tensor([3.0, 4.0])
    assert optim.clip_grad_norm_([x, x], 10).item() == 5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: optim.Adam(model), r"model\.parameters\(\)"),
        (lambda model: optim.Adam(model.parameters), r"model\.parameters\(\)"),
        (lambda model: optim.SGD(model.parameters(), lr=None), "lr must be"),
        (lambda model: optim.Adam(model.parameters(), betas=0.9), "a pair"),
        (lambda model: optim.Adam(model.parameters()).step(model.bias.sum()), "lambda"),
        (lambda model: optim.Adam(model.parameters()).load_state_dict({"bias": 0}), "no state"),
    ],
)
def test_invalid_optimizer_arguments_raise(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(nn.Linear(2, 2))
