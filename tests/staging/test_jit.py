"""A jitted function against the same function in Python."""

import copy
import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from purity_corpus import CALL_COUNT, MUTATIONS, NONDETERMINISTIC, SIDE_EFFECTS, STATEFUL

import minigrad as mg
from minigrad import nn, optim, schedules
from minigrad.autodiff.tree import flatten_tree
from minigrad.compiler import cache
from minigrad.staging import tracing

RNG = np.random.default_rng(0)
X, Y, LABELS = RNG.uniform(0.5, 1.5, (8, 3)), RNG.normal(size=(8, 2)), RNG.integers(2, size=8)
STEPS = {}


@pytest.fixture
def traces(monkeypatch):
    """A mock that is called for each run of a function under the tracer."""
    mock, run = Mock(), tracing._CallTrace.run
    monkeypatch.setattr(tracing._CallTrace, "run", lambda self: mock() and run(self))
    return mock


def register_step(create):
    """`create()` returns a function of (x, y, number), and a function that returns its state."""
    STEPS[create.__name__.removeprefix("create_")] = create
    return create


def create_network(*middle):
    return nn.Sequential(nn.Linear(3, 4), *middle, nn.Tanh(), nn.Linear(4, 2)).to(np.float64)


def get_state(*objects):
    """Return the weights, the gradients and the optimizers' states."""
    models = [x for x in objects if isinstance(x, nn.Module)]
    gradients = [p.grad for model in models for p in model.parameters()]
    states = [x.state_dict() for x in objects]
    return gradients, [{k: v for k, v in state.items() if k != "method"} for state in states]


def create_plain_step(create_optimizer, *middle):
    model = create_network(*middle)
    optimizer = create_optimizer(model.parameters())

    def step(x, y, number):
        optimizer.zero_grad()
        loss = nn.mse_loss(model(x), y) * number
        loss.backward()
        norm = optim.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        return {"loss": loss, "norm": norm}

    return step, lambda: get_state(model, optimizer)


@register_step
def create_adam_with_schedule_and_batch_norm():
    schedule = schedules.LinearDecay(0.1, 4)
    return create_plain_step(lambda p: optim.Adam(p, schedule, eps=1e-3), nn.BatchNorm1d(4))


@register_step
def create_muon():
    return create_plain_step(lambda p: optim.Muon(p, schedules.LinearDecay(0.1, 4), ns_steps=1))


class PythonAdam(optim.Optimizer):
    """As PyTorch's users write one: it counts in Python, and rebinds its state."""

    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                state = self.state[p]
                if not state:
                    state.update(step=0, m=mg.zeros_like(p))
                state["step"] += 1
                state["m"] = 0.9 * state["m"] + 0.1 * p.grad
                p.data -= group["lr"] * state["m"] / (1 - 0.9 ** state["step"])


@register_step
def create_python_optimizer():
    return create_plain_step(lambda p: PythonAdam(p, lr=0.1))


class SharpnessAware(optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, radius=0.05)
        self.base = optim.SGD(self.params, 0.1, momentum=0.9)

    def update(self, objective):
        objective.backward()
        norm = mg.sqrt(sum((p.grad**2).sum() for p in self.params))
        offsets = [self.radius * p.grad / norm for p in self.params]
        for p, offset in zip(self.params, offsets):
            p += offset
        objective.backward()
        for p, offset in zip(self.params, offsets):
            p -= offset
        self.base.step()


@register_step
def create_sharpness_aware_closure():
    model = create_network()
    optimizer = SharpnessAware(model.parameters())
    return (
        lambda x, y, number: optimizer.step(lambda: nn.mse_loss(model(x), y)),
        lambda: get_state(model, optimizer, optimizer.base),
    )


@register_step
def create_gan_with_two_critic_steps():
    generator, critic = create_network(), nn.Linear(2, 1).to(np.float64)
    optimizers = optim.Adam(generator.parameters(), 0.1), optim.Adam(critic.parameters(), 0.1)

    def step(x, y, number):
        for _ in range(2):
            optimizers[1].zero_grad()
            (mg.softplus(critic(generator(x).detach())) + mg.softplus(-critic(y))).mean().backward()
            optimizers[1].step()
            for p in critic.parameters():
                p.data.clamp_(-0.5, 0.5)
        optimizers[0].zero_grad()
        (loss := mg.softplus(-critic(generator(x))).mean()).backward()
        optimizers[0].step()
        return loss

    return step, lambda: get_state(generator, critic, *optimizers)


@register_step
def create_dqn_with_soft_target_and_average():
    online = create_network()
    target, optimizer = copy.deepcopy(online), optim.RMSprop(online.parameters(), 0.01)
    average = {name: p.detach().copy() for name, p in online.named_parameters()}

    def step(x, y, tau):
        with mg.no_grad():
            values = target(x).max(axis=1)
            values[y[:, 0] > 0] = 0.0
        loss = ((online(x)[np.arange(len(x)), LABELS] - y[:, 1] - values) ** 2).mean()
        optimizer.zero_grad(set_to_none=False)
        loss.backward()
        optimizer.step()
        with mg.no_grad():
            for (name, p), q in zip(online.named_parameters(), target.parameters()):
                q.copy_(tau * p + (1 - tau) * q)
                average[name] = 0.9 * average[name] + 0.1 * p
        return loss, (online(x).argmax(1), tau * 2)

    return step, lambda: (get_state(online, target, optimizer), average)


@register_step
def create_gradient_accumulation():
    model = create_network()

    def step(x, y, number):
        nn.mse_loss(model(x), y).backward()
        if number < 0.35:
            with mg.no_grad():
                for p in model.parameters():
                    p -= 0.1 * p.grad
                    p.grad.zero_()

    return step, lambda: get_state(model)


@register_step
def create_partial_writes():
    table = mg.zeros(3, 4, dtype=np.float64)

    def step(x, y, number):
        row = table[1]
        table[:, 1:3] += x[:3, :2]
        table.T[0] = number
        table[[0, 2], [3, 3]] = y[0]
        return row * 1, table

    return step, lambda: table


@register_step
def create_rate_that_the_step_sets():
    model = create_network()
    optimizer = optim.SGD(model.parameters(), 0.1, momentum=0.5)

    def step(x, y, rate):
        optimizer.lr = rate / 10
        optimizer.zero_grad()
        (nn.mse_loss(model(x), y) * ((y > 0) * rate).mean()).backward()
        optimizer.step()
        optimizer.param_groups[0]["momentum"] *= 0.99

    return step, lambda: get_state(model, optimizer)


@register_step
def create_soft_update_by_state_dicts():
    source, target = create_network(), create_network()
    views = [p.detach() for p in source.parameters()]

    def step(x, y, tau):
        old, new = target.state_dict(), source.state_dict()
        target.load_state_dict({name: tau * new[name] + (1 - tau) * old[name] for name in old})

    def scale(x, y, tau):
        for view in views:
            view *= tau

    return lambda *arguments: (step(*arguments), scale(*arguments)), lambda: get_state(
        source, target
    )


def assert_trees_close(actual, expected):
    (actual, structure), (expected, expected_structure) = map(flatten_tree, (actual, expected))
    assert structure == expected_structure
    for a, b in zip(actual, expected):
        a, b = (x.numpy() if isinstance(x, mg.Tensor) else x for x in (a, b))
        if a is not b and not (isinstance(a, str) and a == b):
            assert_allclose(a, b, rtol=1e-9, atol=1e-12, strict=True)


@pytest.mark.parametrize("name", STEPS)
def test_step_gives_the_results_and_the_state_of_the_plain_call(name, traces):
    mg.manual_seed(0)
    step, read_state = STEPS[name]()
    mg.manual_seed(0)
    plain_step, read_plain_state = STEPS[name]()
    step = mg.jit(step)
    for i in range(12):
        if i == 6:
            traces.reset_mock()
        arguments = X + i / 10, np.roll(Y, i, 0), 0.3 + i % 2 / 10 + i / 1000
        expected = plain_step(*map(mg.tensor, arguments[:2]), arguments[2])
        assert_trees_close(step(*arguments), expected)
        assert_trees_close(read_state(), read_plain_state())
    assert traces.call_count == 0


@pytest.mark.parametrize("optimizer_class", [optim.SGD, PythonAdam])
def test_new_rate_needs_no_trace(optimizer_class, traces):
    weight = mg.tensor([1.0], requires_grad=True)
    optimizer = optimizer_class([weight], lr=0.5)

    @mg.jit
    def step():
        optimizer.zero_grad()
        weight.sum().backward()
        optimizer.step()

    for _ in range(3):
        step()
    traces.reset_mock()
    optimizer.param_groups[0]["lr"] = 0.125
    step()
    assert weight.item() == pytest.approx(1 - 1.5 - 0.125)
    assert traces.call_count == 0


def test_changed_coefficient_needs_no_planning(monkeypatch):
    config = SimpleNamespace(beta=0.25)
    function = mg.jit(lambda x: (config.beta * x + 0.5).sum())
    function(X)
    monkeypatch.setattr(cache, "compile_graph", Mock(side_effect=AssertionError))
    for config.beta in 0.0, 0.5, 1.0:
        assert function(X).item() == pytest.approx((config.beta * X + 0.5).sum())


def test_varying_integer_is_traced_once_for_each_branch(traces):
    function = mg.jit(lambda x, step: x * min(1, step / 20) if step % 2 else -x)
    for step in range(40):
        assert_allclose(function(X, step), X * min(1, step / 20) if step % 2 else -X)
    assert traces.call_count <= 4


def test_float_argument_keeps_the_dtype_of_a_tensor():
    assert mg.jit(lambda x, a: (1 - a) * x)(np.ones(2, np.float32), 0.5).dtype == np.float32


def test_results_of_two_calls_share_no_memory():
    function = mg.jit(lambda x: x + 1)
    first, _ = function(X), function(2 * X)
    assert_allclose(first, X + 1)


def test_arguments_get_their_gradients_and_writes():
    @mg.jit
    def step(w, x):
        (w * x).sum().backward()
        with mg.no_grad():
            w -= w.grad

    for _ in range(2):
        w = mg.zeros(3, dtype=np.float64, requires_grad=True)
        step(w, X), step(w, X)
        assert_allclose(w.grad, 2 * X.sum(0))
        assert_allclose(w.numpy(), -3 * X.sum(0))


def test_argument_that_is_also_captured_is_one_tensor():
    total = mg.zeros(2)

    @mg.jit
    def add_twice(x):
        total.add_(1)
        return total + x

    assert add_twice(mg.zeros(2)).tolist() == [1, 1]
    assert add_twice(total).tolist() == [4, 4]
    assert add_twice(total[:]).tolist() == [6, 6]


def test_dropout_draws_a_new_mask_at_each_call_and_follows_the_seed():
    function = mg.jit(nn.Dropout())
    mg.manual_seed(0)
    first, second = function(X), function(X)
    mg.manual_seed(0)
    assert function(X).tolist() == first.tolist()
    assert first.tolist() != second.tolist()


def test_result_is_differentiable_with_the_same_mask():
    weight = mg.tensor(X, requires_grad=True)
    output = mg.jit(lambda: nn.functional.dropout(weight))()
    output.sum().backward()
    assert_allclose(weight.grad, output.numpy() / X)


def test_parameter_that_a_result_only_reads_gets_no_gradient():
    student, teacher = (mg.ones(2, requires_grad=True) for _ in range(2))
    mg.jit(lambda: (student * teacher.detach()).sum())().backward()
    assert (student.grad.tolist(), teacher.grad) == ([1, 1], None)


def test_forward_that_rebinds_its_state_is_differentiated_once():
    weight, state = mg.tensor(2.0, requires_grad=True), {"h": mg.tensor(1.0)}

    @mg.jit
    def forward():
        h = weight * state["h"]
        state["h"] = h.detach()
        return h

    for _ in range(3):
        forward().backward()
    assert (weight.grad.item(), state["h"].item()) == (1 + 2 + 4, 8)


def test_intermediate_result_of_a_step_cannot_be_differentiated():
    weight = mg.ones(2, requires_grad=True)

    @mg.jit
    def step():
        (2 * weight).sum().backward()
        return 3 * weight

    with pytest.raises(mg.GradientError, match="jitted"):
        step().sum().backward()


def test_argument_that_the_function_makes_a_variable_gets_its_gradient():
    mg.jit(lambda x: (2 * x.requires_grad_(True)).sum())(x := mg.ones(2)).backward()
    assert x.grad.tolist() == [2, 2]


def test_row_with_a_varying_index_is_written_without_a_new_trace(traces):
    table = mg.zeros(8, 3, dtype=np.float64)
    write = mg.jit(lambda index, row: table.__setitem__(index & 7, row))
    for index, row in enumerate(X):
        write(index, row)
    assert_allclose(table, X)
    assert traces.call_count == 2


def test_deep_copy_of_a_jitted_method_uses_the_copy():
    model = nn.Linear(3, 1).requires_grad_(False)
    model.forward = mg.jit(model.forward)
    clone = copy.deepcopy(model)
    clone.weight[...] = clone.bias[...] = 0
    assert not clone(X).numpy().any()


def test_function_that_needs_a_trace_for_each_call_runs_in_python(traces):
    function = mg.jit(lambda x, t: x * math.sqrt(t))
    with pytest.warns(UserWarning, match="math.sqrt"):
        results = [function(X, t / 2) for t in range(100)]
    assert_allclose(results[-1], X * math.sqrt(49.5))
    assert traces.call_count < 40


@pytest.mark.parametrize("change", ["layer", "list", "row"])
def test_rare_change_of_state_is_noticed(change):
    model, row = nn.Module(), np.ones(1, [("gain", float)])[0]
    model.head, model.layers = None, []
    function = mg.jit(lambda: mg.tensor(len(model.parameters()) + float(row["gain"])))
    function()
    if change == "row":
        row["gain"] = 3
    else:
        (model.layers.append if change == "list" else partial(setattr, model, "head"))(
            nn.Linear(1, 1)
        )
    assert function().item() == 3


def test_step_may_set_the_training_mode():
    model = nn.BatchNorm1d(3).to(np.float64)
    function = mg.jit(lambda x: model.train()(x).detach())
    for _ in range(2):
        model.eval()
        function(X), function(X)
        assert model.training
    assert_allclose(model.running_mean, (1 - 0.9**4) * X.mean(0), 1e-6)


def test_invalid_label_raises_the_eager_error_and_changes_no_weight():
    model = create_network()
    optimizer = optim.SGD(model.parameters(), 0.1)

    @mg.jit
    def step(x, labels):
        optimizer.zero_grad()
        nn.cross_entropy(model(x), labels).backward()
        optimizer.step()

    step(X, LABELS), step(X, LABELS)
    state = model.state_dict()
    with pytest.raises(ValueError, match="7"):
        step(X, LABELS * 7)
    np.testing.assert_equal(model.state_dict(), state)
    assert optimizer.steps == 2


def create_solver_step():
    weight = mg.ones(2, requires_grad=True)
    optimizer = optim.LBFGS([weight])
    return lambda x: optimizer.step(lambda: (weight**2).sum())


def create_state_reader():
    optimizer = optim.Adam([weight := mg.ones(2, requires_grad=True)])
    return lambda x: optimizer.state[weight]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.sum().item(), "read into Python"),
        (lambda x: print(x), "calls print"),
        (lambda x: x.array, "array"),
        (lambda x: SimpleNamespace(x=x), "returns a SimpleNamespace"),
        (create_solver_step(), "line search"),
        (create_state_reader(), "state"),
    ],
)
def test_error_names_the_line_and_the_cause(function, message):
    with pytest.raises(mg.CompilationError, match=rf"test_jit.py:\d+: .*{message}"):
        mg.jit(function)(X)


def test_change_of_a_list_argument_is_refused():
    with pytest.raises(mg.CompilationError, match="among its arguments"):
        mg.jit(lambda x, log: log.append(x))(X, [])


@pytest.mark.parametrize("name", STATEFUL)
def test_stateful_function_is_exact_until_it_is_refused(name):
    function = STATEFUL[name]()
    expected = [function(mg.tensor(X)).numpy() for _ in range(CALL_COUNT)]
    function = mg.jit(STATEFUL[name]())
    with suppress(mg.CompilationError):
        for values in expected:
            assert_allclose(function(mg.tensor(X)).numpy(), values, 1e-6)


@pytest.mark.parametrize("name", NONDETERMINISTIC)
def test_nondeterministic_function_is_refused(name):
    with pytest.raises(mg.CompilationError):
        mg.jit(NONDETERMINISTIC[name]())(X)


@pytest.mark.parametrize("name", SIDE_EFFECTS)
def test_side_effect_is_repeated_or_refused(name):
    effects = []
    for transform in (lambda f: f), mg.jit:
        function, get_effect = SIDE_EFFECTS[name]()
        function = transform(function)
        with suppress(mg.CompilationError):
            for i in range(5):
                function(mg.tensor(X - i / 4))
            effects.append(get_effect())
    assert_trees_close(effects[-1], effects[0])


@pytest.mark.parametrize("name", MUTATIONS)
def test_state_that_changes_between_calls_is_noticed(name):
    function, mutate = MUTATIONS[name]()
    jitted = mg.jit(function)
    with suppress(mg.CompilationError):
        for _ in range(3):
            jitted(X)
            mutate()
            assert_allclose(jitted(X).numpy(), function(mg.tensor(X)).numpy(), 1e-6)


def test_threads_share_a_function():
    function = mg.jit(lambda x, a: a * x)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: function(X[: 1 + i % 3], i / 7), range(200)))
    for i, result in enumerate(results):
        assert_allclose(result, i / 7 * X[: 1 + i % 3])
