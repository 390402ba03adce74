"""Every layer and loss against PyTorch: output, gradient and Hessian-vector product."""

from functools import partial

import numpy as np
import pytest
from torch_comparison import (
    assert_close,
    compare_derivatives,
    compare_layers,
    create_generators,
    create_layer_pair,
    flatten_outputs,
    sample_batch_shape,
    sample_choice,
    sample_sizes,
)

import minigrad as mg
from minigrad import nn

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore:Using padding='same'")]
F = torch.nn.functional


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("ReLU", ()), ("LeakyReLU", (0.2,)), ("ELU", (0.7,)), ("Tanh", ()), ("Sigmoid", ()),
        ("GELU", ()), ("GELU", ("tanh",)), ("SiLU", ()), ("Softplus", ()), ("Softplus", (2, 1)),
        ("Softmax", (1,)), ("LogSoftmax", (-1,)), ("Identity", ()), ("Flatten", ()),
        ("Flatten", (0, 1)), ("Unflatten", (2, (2, 2))), ("Linear", (4, 5)),
        ("Linear", (4, 1, False)), ("LayerNorm", (4,)), ("LayerNorm", ([3, 4], 1e-3)),
        ("LayerNorm", (4, 1e-5, False)), ("LayerNorm", (4, 1e-5, True, False)),
    ],
)  # fmt: skip
def test_simple_layers_match_pytorch(name, args):
    for rng in create_generators(3):
        x = 3 * rng.normal(size=(rng.integers(1, 4), 3, 4))
        compare_layers(*create_layer_pair(name, rng, *args), rng, x)


@pytest.mark.parametrize("axis_count", [1, 2])
def test_convolution_matches_pytorch(axis_count):
    for rng in create_generators(60):
        groups = sample_choice(rng, 1, 1, 2, 3)
        inputs, outputs = (groups * n for n in sample_sizes(rng, 1, 3, 2))
        padding = sample_choice(rng, "same", "valid", 1, sample_sizes(rng, 0, 2, axis_count))
        kernel, dilation = sample_sizes(rng, 1, 4, axis_count), sample_sizes(rng, 1, 2, axis_count)
        stride = 1 if padding == "same" else sample_sizes(rng, 1, 3, axis_count)
        bias = sample_choice(rng, True, False)
        padding_mode = sample_choice(rng, "zeros", "reflect", "replicate", "circular")
        arguments = inputs, outputs, kernel, stride, padding, dilation, groups, bias, padding_mode
        layers = create_layer_pair(f"Conv{axis_count}d", rng, *arguments)
        x = rng.normal(
            size=(*sample_batch_shape(rng), inputs, *sample_sizes(rng, 7, 10, axis_count))
        )
        compare_layers(*layers, rng, x)


@pytest.mark.parametrize("axis_count", [1, 2])
@pytest.mark.parametrize("pooling_type", ["Max", "Avg"])
def test_pooling_matches_pytorch(pooling_type, axis_count):
    for rng in create_generators(60):
        kernel = sample_sizes(rng, 1, 4, axis_count)
        options = {"ceil_mode": sample_choice(rng, True, False)}
        if pooling_type == "Max":
            options["dilation"] = sample_sizes(rng, 1, 2, axis_count)
        else:
            options["count_include_pad"] = sample_choice(rng, True, False)
            options |= (
                {"divisor_override": sample_choice(rng, None, None, 5)} if axis_count == 2 else {}
            )
        stride = sample_choice(rng, None, sample_sizes(rng, 1, 3, axis_count))
        padding = tuple(int(rng.integers(k // 2 + 1)) for k in kernel)
        layers = create_layer_pair(
            f"{pooling_type}Pool{axis_count}d", rng, kernel, stride, padding, **options
        )
        tied = rng.integers(
            -3, 1, (*sample_batch_shape(rng), 2, *sample_sizes(rng, 7, 10, axis_count))
        ).astype(float)
        compare_layers(*layers, rng, tied)


def test_max_pooling_propagates_nan():
    x = np.random.default_rng(0).choice([np.nan, 1, 2, 3, -np.inf], (4, 2, 6, 6))
    assert_close(nn.MaxPool2d(2)(x), F.max_pool2d(torch.tensor(x), 2))


@pytest.mark.parametrize("axis_count", [1, 2])
def test_adaptive_pooling_matches_pytorch(axis_count):
    for rng in create_generators(20):
        size = sample_choice(
            rng, 1, sample_sizes(rng, 1, 7, axis_count), (None, 2) if axis_count == 2 else 2
        )
        x = rng.normal(size=(*sample_batch_shape(rng), 2, *sample_sizes(rng, 1, 9, axis_count)))
        compare_layers(*create_layer_pair(f"AdaptiveAvgPool{axis_count}d", rng, size), rng, x)


@pytest.mark.parametrize(
    ("name", "axis_count"), [("BatchNorm1d", 0), ("BatchNorm1d", 1), ("BatchNorm2d", 2)]
)
def test_batch_norm_matches_pytorch(name, axis_count):
    for rng in create_generators(12):
        arguments = (
            1e-3,
            sample_choice(rng, 0.1, 0.7, None),
            sample_choice(rng, True, False),
            sample_choice(rng, True, False),
        )
        actual, reference = create_layer_pair(name, rng, 3, *arguments)
        for training in True, True, False:
            x = 2 + rng.normal(size=(rng.integers(2, 6), 3, *sample_sizes(rng, 1, 4, axis_count)))
            compare_layers(actual.train(training), reference.train(training), rng, x)


@pytest.mark.parametrize("padding_idx", [None, 0, -2])
def test_embedding_matches_pytorch(padding_idx):
    for rng in create_generators(6):
        actual, reference = create_layer_pair("Embedding", rng, 4, 3, padding_idx)
        x = rng.integers(4, size=(*sample_batch_shape(rng), 6))
        indices = x.astype(sample_choice(rng, np.uint8, np.int32, np.float32))
        runs = partial(actual, indices), partial(reference, torch.tensor(x))
        compare_derivatives(*runs, [actual.weight], [reference.weight], rng)


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_recurrent_layers_match_pytorch(name):
    for rng in create_generators(25):
        inputs, hidden, layers, steps = sample_sizes(rng, 1, 3, 4)
        options = {
            k: sample_choice(rng, True, False) for k in ["bias", "batch_first", "bidirectional"]
        }
        options |= {"nonlinearity": sample_choice(rng, "tanh", "relu")} if name == "RNN" else {}
        options |= {"dropout": sample_choice(rng, 0, 0, 1)} if layers > 1 else {}
        rows = sample_batch_shape(rng)
        x = rng.normal(
            size=(*rows, steps, inputs) if options["batch_first"] else (steps, *rows, inputs)
        )
        shape = (layers * (1 + options["bidirectional"]), *rows, hidden)
        state = rng.normal(size=(sample_choice(rng, 0, 1 + (name == "LSTM")), *shape))
        compare_layers(
            *create_layer_pair(name, rng, inputs, hidden, layers, **options), rng, x, *state,
            call=lambda layer, x, *h: layer(x, h[0] if len(h) == 1 else h or None),
        )  # fmt: skip


def compare_losses(actual, reference, rng, output, target, **options):
    x, reference_input = (
        mg.tensor(output, requires_grad=True),
        torch.tensor(output, requires_grad=True),
    )
    options["reduction"] = sample_choice(rng, "mean", "mean", "sum", "none")
    converted = {k: torch.tensor(v) if isinstance(v, np.ndarray) else v for k, v in options.items()}
    compare_derivatives(
        lambda: actual(x, target, **options),
        lambda: reference(reference_input, torch.tensor(target), **converted),
        [x], [reference_input], rng,
    )  # fmt: skip


def test_cross_entropy_matches_pytorch():
    for rng in create_generators(80):
        shape = sample_choice(rng, (4,), (1, 4), (4, 4), (5, 4), (2, 4, 3), (2, 4, 1, 2))
        logits, axis = 2 * rng.normal(size=shape), min(1, len(shape) - 1)
        scores = rng.random(shape)
        target = sample_choice(rng, scores.argmax(axis), scores / scores.sum(axis, keepdims=True))
        options = {
            "weight": sample_choice(rng, None, rng.random(4)),
            "label_smoothing": sample_choice(rng, 0.0, 0.2),
        }
        compare_losses(nn.cross_entropy, F.cross_entropy, rng, logits, target, **options)


@pytest.mark.parametrize(
    "name",
    ["mse_loss", "l1_loss", "huber_loss", "poisson_nll_loss", "binary_cross_entropy_with_logits"],
)
def test_elementwise_losses_match_pytorch(name):
    for rng in create_generators(12):
        shape = (*sample_batch_shape(rng), 3)
        options = {"delta": 0.7} if name == "huber_loss" else {}
        if name.startswith("binary"):
            options = {"pos_weight": sample_choice(rng, None, 3 * rng.random(3))}
        output, target = (
            2 * rng.normal(size=shape),
            rng.random(shape).round(sample_choice(rng, 0, 5)),
        )
        compare_losses(getattr(nn, name), getattr(F, name), rng, output, target, **options)


def test_hinge_loss_matches_pytorch():
    for rng in create_generators(8):
        actual, reference_input = (
            mg.tensor(z := rng.normal(size=(5, 3)), True),
            torch.tensor(z, requires_grad=True),
        )
        labels = rng.integers(3, size=5)
        loss, reference_loss = (
            nn.hinge_loss(actual, labels),
            F.multi_margin_loss(reference_input, torch.tensor(labels)),
        )
        loss.backward()
        reference_loss.backward()
        assert_close(loss, reference_loss)
        assert_close(
            actual.grad, reference_input.grad
        )  # PyTorch has no second derivative of this loss

        def compute_margin_loss(z, y, reduction):
            return F.margin_ranking_loss(z, 0 * z, y, margin=1, reduction=reduction)

        compare_losses(nn.hinge_loss, compute_margin_loss, rng, z[:, 0], rng.choice([-1.0, 1.0], 5))


def test_residual_block_matches_pytorch():
    class Residual(torch.nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    def create_layers(nn):
        return nn.Conv1d(2, 3, 3, padding=1), nn.GELU(), nn.Conv1d(3, 2, 1), nn.BatchNorm1d(2)

    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    actual, reference = (
        nn.Residual(*create_layers(nn)).to(np.float64),
        Residual(*create_layers(torch.nn)).double(),
    )
    actual.load_state_dict(reference.state_dict())
    compare_layers(actual, reference, rng, rng.normal(size=(4, 2, 5)))


@pytest.mark.parametrize(
    ("name", "shapes", "args"),
    [
        ("linear", [(2, 3, 4), (5, 4), (5,)], ()), ("conv1d", [(2, 3, 6), (4, 3, 2), (4,)], (2, 1)),
        ("conv2d", [(2, 2, 5, 5), (4, 1, 2, 3), (4,)], (1, 1, 2, 2)), ("softmax", [(2, 3)], (0,)),
        ("log_softmax", [(2, 3)], (0,)), ("logsigmoid", [(5,)], ()),
        ("layer_norm", [(2, 3)], ([3],)),
        ("max_pool2d", [(1, 2, 5, 5)], (3, 2, 1)), ("avg_pool1d", [(1, 2, 5)], (2,)),
    ],
)  # fmt: skip
def test_functional_forms_match_pytorch(name, shapes, args):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape) for shape in shapes]
    inputs = [mg.tensor(a, requires_grad=True) for a in arrays]
    reference_inputs = [torch.tensor(a, requires_grad=True) for a in arrays]
    actual, reference = getattr(nn.functional, name), getattr(F, name)
    compare_derivatives(
        partial(actual, *inputs, *args),
        partial(reference, *reference_inputs, *args),
        inputs,
        reference_inputs,
        rng,
    )


def create_lenet(nn):
    return nn.Sequential(
        nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(4, 6, 3), nn.AvgPool2d(2), nn.Flatten(), nn.LayerNorm(6), nn.Linear(6, 3),
    )  # fmt: skip


@pytest.mark.parametrize(
    ("create_model", "shape"),
    [(create_lenet, (5, 1, 8, 8)), (lambda nn: nn.LSTM(3, 4, 2, bidirectional=True), (5, 2, 3))],
)
def test_float32_weights_round_trip_through_pytorch(create_model, shape, tmp_path):
    from safetensors.torch import load_file, save_file

    x, path = np.random.default_rng(0).random(shape, np.float32), tmp_path / "weights.safetensors"
    actual, reference = create_model(nn), create_model(torch.nn)
    actual(x)  # updates the running statistics
    mg.save(actual, path)
    reference.load_state_dict(load_file(path))
    assert_close(
        flatten_outputs(actual.eval()(x))[0],
        flatten_outputs(reference.eval()(torch.tensor(x)))[0],
        1e-5,
    )

    reference = create_model(torch.nn)
    reference(torch.tensor(x))
    save_file(reference.state_dict(), path)
    actual.load_state_dict(mg.load(path))
    assert_close(
        flatten_outputs(actual(x))[0], flatten_outputs(reference.eval()(torch.tensor(x)))[0], 1e-5
    )


def test_load_error_names_unsupported_dtype(tmp_path):
    from safetensors.torch import save_file

    save_file({"w": torch.ones(2, dtype=torch.float8_e4m3fn)}, tmp_path / "w")
    with pytest.raises(ValueError, match="F8_E4M3"):
        mg.load(tmp_path / "w")
