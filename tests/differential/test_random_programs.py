"""On random graphs and random models, eager execution, compiled code and PyTorch all agree.

For a longer search, name the seeds: `MINIGRAD_SEEDS=100:2000 pytest tests/differential`.
"""

import copy
import os

import numpy as np
import pytest
from random_graphs import RandomGraph, sample_choice

import minigrad as mg
from minigrad import nn, optim
from minigrad.autodiff.curvature import linearize_gradient
from minigrad.objective import CompiledObjective, tape

TOLERANCE = {np.float64: 1e-10, np.float32: 2e-4}  # relative to the largest entry


def parametrize_seeds(count):
    chosen = os.environ.get("MINIGRAD_SEEDS", f"0:{count}")
    return pytest.mark.parametrize("seed", range(*map(int, chosen.split(":"))))


def create_generator(seed):
    mg.manual_seed(seed)
    return np.random.default_rng(seed), np.float32 if seed % 2 else np.float64


def assert_close(results, expected, dtype):
    for name, expected_value in expected.items():
        assert np.isfinite(expected_value).all(), name
        bound = TOLERANCE[dtype] * np.abs(expected_value).max(initial=1)
        np.testing.assert_allclose(results[name], expected_value, rtol=0, atol=bound, err_msg=name)


# Each way to get the value, the gradient and a curvature product


def flatten_parts(parts, params):
    parts = [np.zeros(p.shape) if x is None else x.numpy() for x, p in zip(parts, params)]
    return np.concatenate([x.ravel() for x in parts])


def evaluate_eagerly(loss, params, v, kind="hessian"):
    objective = optim.Objective(loss, params)
    value, gradient = objective.value_and_gradient()
    product = linearize_gradient(loss, params, kind)(objective.unflatten(v))
    assert all(x is None or x.dtype == p.dtype for x, p in zip(product, params))
    return {"value": value, "gradient": gradient, "product": flatten_parts(product, params)}


def evaluate_objective(objective, v, kind):
    objective.begin_step()
    value = objective.value()
    again, gradient = objective.value_and_gradient()
    product = objective.curvature(kind=kind)
    product(v[::-1].copy())  # must leave no state in the buffers
    return {"value": [value, again], "gradient": gradient, "product": product(v)}


def assert_compiled_agrees(loss, params, rng, dtype, kind="hessian"):
    """At the point where the graphs are traced, and at another that reuses them."""
    compiled = CompiledObjective(loss, params, is_required=True)
    partially_evaluated = optim.Objective(loss, params)
    for _ in range(2):
        v = rng.normal(size=compiled.size)
        expected = evaluate_eagerly(loss, params, v, kind)
        assert_close(evaluate_objective(compiled, v, kind), expected, dtype)
        assert_close(evaluate_objective(partially_evaluated, v, kind), expected, dtype)
        compiled.move_to(compiled.position() + 0.1 * v)
    assert compiled.compiled


def assert_pytorch_agrees(torch, loss, params, torch_loss, torch_params, rng, dtype):
    """The twins are float64, so that all the rounding error is minigrad's."""

    def gradient(y):
        y = y + sum(0 * x.square().sum() for x in torch_params)  # so that each has two derivatives
        return torch.cat(
            [g.reshape(-1) for g in torch.autograd.grad(y, torch_params, create_graph=True)]
        )

    v = rng.normal(size=sum(p.size for p in params))
    g = gradient(value := torch_loss())
    expected = {"value": value, "gradient": g, "product": gradient(g @ torch.tensor(v))}
    expected = {name: x.detach().numpy() for name, x in expected.items()}
    assert_close(evaluate_eagerly(loss, params, v), expected, dtype)
    compiled = CompiledObjective(loss, params, is_required=True)
    assert_close(evaluate_objective(compiled, v, "hessian"), expected, dtype)


def assert_training_agrees(model, data, dtype, **settings):
    runs = []
    for compile in True, False:
        model_copy = copy.deepcopy(model)
        optimizer = optim.SGD(model_copy.parameters(), 0.02, momentum=0.5)
        trainer = mg.Trainer(model_copy, optimizer, seed=0, compile=compile, **settings)
        history = trainer.fit(*data, epochs=2)
        assert history.compiled == compile
        runs.append(model_copy.state_dict() | {"loss": history.loss})
        if "objective" not in settings:
            runs[-1]["outputs"] = trainer.predict(data[0])
    assert_close(*runs, dtype)


# Graphs


def draw_graph(rng, dtype, steps=10):
    graph = RandomGraph(rng, dtype, steps)
    return graph, [mg.tensor(x, requires_grad=True) for x in graph.leaves]


@parametrize_seeds(40)
def test_compiled_graph_matches_eager(seed):
    rng, dtype = create_generator(seed)
    graph, leaves = draw_graph(rng, dtype)
    assert graph(leaves).dtype == dtype
    assert_compiled_agrees(lambda: graph(leaves), leaves, rng, dtype)


@parametrize_seeds(40)
def test_derivatives_are_cached_by_tape_signature(seed, monkeypatch, compilations):
    monkeypatch.setattr(tape, "MAX_INTERPRETED_SIZE", np.inf)
    rng, dtype = create_generator(seed)
    graph, leaves = draw_graph(rng, dtype)
    x = mg.tensor(flatten_parts(leaves, leaves), requires_grad=True, dtype=np.float64)
    ends = np.cumsum([leaf.size for leaf in leaves]).tolist()

    def loss():
        whole = x.copy().astype(dtype)
        return graph([whole[end - p.size : end].reshape(p.shape) for p, end in zip(leaves, ends)])

    objective = tape.TapeObjective(loss, x)
    for _ in range(2):
        v = rng.normal(size=x.size)
        with np.errstate(all="ignore"):
            assert_close(
                evaluate_objective(objective, v, "hessian"), evaluate_eagerly(loss, [x], v), dtype
            )
        objective.move_to(objective.position() + 0.1 * v)
    assert compilations.call_count == 2  # the gradient and the product, each once


@parametrize_seeds(40)
def test_sharded_graph_matches_eager(seed, force_sharding):
    rng, dtype = create_generator(seed)
    graph, leaves = draw_graph(rng, dtype)
    assert_compiled_agrees(lambda: graph(leaves), leaves, rng, dtype)
    assert max(force_sharding) >= 2


@pytest.mark.torch
@parametrize_seeds(40)
def test_graph_matches_pytorch(seed):
    torch = pytest.importorskip("torch")
    rng, dtype = create_generator(seed)
    graph, leaves = draw_graph(rng, dtype)
    torch_params = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in graph.leaves]
    assert_pytorch_agrees(
        torch,
        lambda: graph(leaves),
        leaves,
        lambda: graph(torch_params, torch),
        torch_params,
        rng,
        dtype,
    )


class Leaves(nn.Module):
    def __init__(self, arrays):
        self.leaves = [nn.Parameter(x) for x in arrays]


@parametrize_seeds(40)
def test_compiled_training_on_graph_matches_eager(seed):
    rng, dtype = create_generator(seed)
    graph = RandomGraph(rng, dtype, steps=8)
    shape = graph.leaves[0].shape
    X = rng.normal(size=(2 * shape[0], *shape[1:])).astype(dtype)

    def objective(model, x):
        return graph([model.leaves[0] + x, *model.leaves[1:]])

    model = Leaves(graph.leaves)
    assert_training_agrees(model, [X], dtype, objective=objective, batch_size=shape[0])


# Models. A layer is (name, arguments), which both libraries understand.


def draw_integer(rng, low, high):
    return int(rng.integers(low, high + 1))


def draw_activation(rng):
    return sample_choice(
        rng, "ReLU", "Tanh", "Sigmoid", "GELU", "SiLU", "ELU", "LeakyReLU", "Softplus"
    ), ()


def draw_spatial_layers(rng, shape):
    channels, *lengths = shape
    d = f"{len(lengths)}d"

    def draw_per_axis(low, high):
        return tuple(draw_integer(rng, low, high) for _ in lengths)

    padding, dilation = draw_per_axis(0, 2), draw_per_axis(1, 2)
    max_kernel = [(n + 2 * p - 1) // k + 1 for n, p, k in zip(lengths, padding, dilation)]
    kernel = tuple(draw_integer(rng, 1, min(n, 4)) for n in max_kernel)
    groups = sample_choice(rng, 1, 1, channels)
    outputs = groups * draw_integer(rng, 1, 2) if groups > 1 else sample_choice(rng, 1, 2, 3, 5, 17)
    conv = (
        channels,
        outputs,
        kernel,
        draw_per_axis(1, 3),
        padding,
        dilation,
        groups,
        sample_choice(rng, True, False),
    )
    window = tuple(draw_integer(rng, 1, min(n, 3)) for n in lengths)
    pool = (
        window,
        sample_choice(rng, None, draw_per_axis(1, 2)),
        tuple(draw_integer(rng, 0, k // 2) for k in window),
    )
    return sample_choice(
        rng,
        *[[(f"Conv{d}", conv), draw_activation(rng)]] * 4,
        [(f"MaxPool{d}", pool, {"ceil_mode": sample_choice(rng, True, False)})],
        [
            (
                f"AvgPool{d}",
                (*pool, sample_choice(rng, True, False), sample_choice(rng, True, False)),
            )
        ],
        [(f"AdaptiveAvgPool{d}", (draw_per_axis(1, 4),))],
        [(f"BatchNorm{d}", (channels, 0.01))],
        [("Residual", [(f"Conv{d}", (channels, channels, 3, 1, 1)), draw_activation(rng)])],
    )


def draw_sequence_layers(rng, shape):
    sizes = shape[-1], sample_choice(rng, 1, 3, 5, 9), draw_integer(rng, 1, 2)
    options = {"batch_first": True, "bidirectional": sample_choice(rng, True, False)}
    options["bias"] = sample_choice(rng, True, True, False)
    layer = sample_choice(rng, "RNN", "GRU", "LSTM"), sizes, options
    return [layer, (sample_choice(rng, "LastOutput", "AllOutputs"), ())]


def draw_dense_layers(rng, shape):
    width = shape[-1]
    linear = (
        "Linear",
        (width, sample_choice(rng, 1, 3, 7, 19, 37), sample_choice(rng, True, True, False)),
    )
    return sample_choice(
        rng,
        *[[linear, draw_activation(rng)]] * 3,
        [("LayerNorm", (width, 0.01))],
        [("BatchNorm1d", (shape[0], 0.01))],
        [("Residual", [("Linear", (width, width)), draw_activation(rng)])],
    )


def build_layer(library, name, arguments, options=None):
    if name == "Residual":
        arguments = [build_layer(library, *layer) for layer in arguments]
    return getattr(library, name)(*arguments, **options or {})


def draw_model(rng, dtype):
    """Its layers, the model itself, its data and its loss."""
    rows, layers, model = sample_choice(rng, 5, 7, 13), [], nn.Sequential()
    kind = sample_choice(rng, "table", "signal", "image", "image", "sequence", "tokens")
    lengths = [draw_integer(rng, 3, 9) for _ in range({"table": 0, "image": 2}.get(kind, 1))]
    X = rng.normal(size=(rows, draw_integer(rng, 1, 5), *lengths)).astype(dtype)

    def add(new):
        layers.extend(new)
        for layer in new:
            model.append(build_layer(nn, *layer).to(dtype))
        return copy.deepcopy(model)(X).shape[1:]

    shape = X.shape[1:]
    if kind == "tokens":
        X = rng.integers(6, size=X.shape[:2])
        shape = add([("Embedding", (6, *lengths, sample_choice(rng, None, 0)))])
    if kind in ("signal", "image"):
        for _ in range(draw_integer(rng, 2, 4)):
            shape = add(draw_spatial_layers(rng, shape))
        shape = add([("Flatten", ())])
    elif kind != "table":
        shape = add(draw_sequence_layers(rng, shape))
    for _ in range(draw_integer(rng, 2, 4) if kind == "table" else draw_integer(rng, 0, 1)):
        shape = add(draw_dense_layers(rng, shape))
    outputs = sample_choice(rng, 2, 3, 11)
    add([("Flatten", ()), ("Linear", (int(np.prod(shape)), outputs))])
    loss = sample_choice(rng, "cross_entropy", "mse_loss", "binary_cross_entropy_with_logits")
    y = rng.integers(outputs, size=rows)
    return (
        layers,
        model,
        (X, y if loss == "cross_entropy" else np.eye(outputs, dtype=dtype)[y]),
        loss,
    )


class TorchLayers:
    """`torch.nn`, with the three layers that only minigrad has."""

    def __init__(self, torch):
        self.torch = torch

    def __getattr__(self, name):
        return getattr(self.torch.nn, name)

    def layer(self, forward):
        module = self.torch.nn.Module()
        module.forward = forward
        return module

    def AllOutputs(self):
        return self.layer(lambda result: result[0])

    def LastOutput(self):
        def forward(result):
            outputs, state = result
            width = (state[0] if isinstance(state, tuple) else state).shape[-1]
            return self.torch.cat([outputs[:, -1, :width], outputs[:, 0, width:]], 1)

        return self.layer(forward)

    def Residual(self, *layers):
        block = self.torch.nn.Sequential(*layers)
        block.register_forward_hook(lambda _, inputs, output: inputs[0] + output)
        return block


def draw_shardable_model(rng, dtype):
    """A graph with a convolution is never sharded."""
    while "Conv" in str((drawn := draw_model(rng, dtype))[0]):
        pass
    return drawn


def assert_derivatives_agree(model, data, loss, rng, dtype):
    (X, y), kind = map(mg.tensor, data), sample_choice(rng, "hessian", "gauss-newton")
    assert_compiled_agrees(
        lambda: getattr(nn, loss)(model(X), y), model.parameters(), rng, dtype, kind
    )


@parametrize_seeds(20)
def test_compiled_model_matches_eager(seed):
    rng, dtype = create_generator(seed)
    _, model, data, loss = draw_model(rng, dtype)
    assert_derivatives_agree(model, data, loss, rng, dtype)


@parametrize_seeds(20)
def test_sharded_model_matches_eager(seed, force_sharding):
    rng, dtype = create_generator(seed)
    _, model, data, loss = draw_shardable_model(rng, dtype)
    assert_derivatives_agree(model, data, loss, rng, dtype)
    assert max(force_sharding) >= 2


@pytest.mark.torch
@parametrize_seeds(20)
def test_model_matches_pytorch(seed):
    torch = pytest.importorskip("torch")
    rng, dtype = create_generator(seed)
    layers, model, data, loss = draw_model(rng, dtype)
    torch_model = torch.nn.Sequential(
        *[build_layer(TorchLayers(torch), *layer) for layer in layers]
    ).double()
    torch_model.load_state_dict({name: torch.tensor(x) for name, x in model.state_dict().items()})
    X, y = map(mg.tensor, data)
    A, b = (torch.tensor(x.astype(float) if x.dtype == dtype else x) for x in data)
    assert_pytorch_agrees(
        torch, lambda: getattr(nn, loss)(model(X), y), model.parameters(),
        lambda: getattr(torch.nn.functional, loss)(torch_model(A), b),
        list(torch_model.parameters()), rng, dtype,
    )  # fmt: skip


@parametrize_seeds(6)
def test_compiled_training_on_model_matches_eager(seed):
    rng, dtype = create_generator(seed)
    _, model, data, loss = draw_model(rng, dtype)
    *body, head = model
    model = nn.Sequential(*body, nn.Dropout(sample_choice(rng, 0, 0.3)), head)
    assert_training_agrees(
        model, data, dtype, loss=getattr(nn, loss), batch_size=draw_integer(rng, 3, 5)
    )


@parametrize_seeds(6)
def test_sharded_training_on_model_matches_eager(seed, force_sharding):
    rng, dtype = create_generator(seed)
    _, model, data, loss = draw_shardable_model(rng, dtype)
    *body, head = model
    model = nn.Sequential(*body, nn.Dropout(sample_choice(rng, 0, 0.3)), head)
    options = {
        "batch_size": draw_integer(rng, 4, 9),
        "clip_grad_norm": sample_choice(rng, None, 0.5),
    }
    assert_training_agrees(model, data, dtype, loss=getattr(nn, loss), **options)
    assert max(force_sharding) >= 2
