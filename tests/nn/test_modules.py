"""Modules, containers, initial weights, and the layers that PyTorch lacks."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.autodiff.context import override_context
from minigrad.autodiff.random import RandomState, derive_keys
from minigrad.nn import init

X = np.random.default_rng(0).integers(0, 2, (6, 3)).astype(np.float32)


@pytest.fixture(autouse=True)
def set_seed():
    mg.manual_seed(0)


def create_network():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.2), nn.Linear(4, 2))


def assert_state_equal(model, state):
    np.testing.assert_equal(model.state_dict(), state)


def test_parameters_are_found_in_attributes_lists_and_dicts():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(1.0)
            self.layers = [nn.Linear(1, 1, bias=False), {"last": nn.Linear(1, 1, bias=False)}]
            self.layers[0].parent = self
            self.register_buffer("count", 0)

    model = Model()
    names = ["gain", "layers.0.weight", "layers.1.last.weight"]
    assert [name for name, _ in model.named_parameters()] == names
    assert sorted(model.state_dict()) == ["count", *names]
    assert "3 parameters" in repr(model)


def test_shared_weight_is_listed_once_and_accumulates_gradients():
    layer = nn.Linear(1, 1, bias=False)
    model = nn.Sequential(layer, layer)
    init.constant_(layer.weight, 3)
    model([[1]]).backward()
    assert [p.grad.item() for p in model.parameters()] == [6]
    assert list(model.state_dict()) == ["0.weight", "1.weight"]


def test_assigning_tensor_to_parameter_raises():
    layer = nn.Linear(1, 1)
    with pytest.raises(TypeError, match="is a Parameter"):
        layer.weight = layer.weight * 2


def test_frozen_layer_gets_no_gradient():
    model = create_network()
    model[0].requires_grad_(False)
    model(X).sum().backward()
    assert [p.grad is None for p in model.parameters()] == [True] * 2 + [False] * 4
    model.zero_grad()
    assert all(p.grad is None for p in model.parameters())


def test_mode_and_dtype_apply_recursively():
    model = create_network()
    assert not any(m.training for m in model.eval().modules())
    assert all(m.training for m in model.train().modules())
    assert model(X.astype(float)).dtype == np.float32
    parameters = model.parameters()
    assert model.to(np.float64)(X).dtype == np.float64
    assert all(p is q for p, q in zip(parameters, model.parameters()))
    assert {v.dtype.name for v in model.state_dict().values()} == {"float64", "int64"}
    with pytest.raises(TypeError, match="float32 or float64"):
        model.to(np.int32)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist, pd.DataFrame, np.asfortranarray, lambda x: x.astype(np.uint8),
        lambda x: x.astype(bool), lambda x: x.astype(">f8"), lambda x: x.astype(np.float16),
        lambda x: np.repeat(x, 2, 1)[:, ::2], lambda x: np.broadcast_to(x, x.shape),
        lambda x: pd.DataFrame(x).astype({0: bool, 1: "Int64"}),
    ],
)  # fmt: skip
def test_output_is_independent_of_input_container(convert):
    for layer in nn.Linear(3, 2), nn.BatchNorm1d(3), nn.LayerNorm(3), nn.Standardize(convert(X)):
        np.testing.assert_array_equal(layer(convert(X)).numpy(), layer(X).numpy(), strict=True)


def test_state_dict_and_load_state_dict_copy_arrays():
    model, other = create_network(), create_network()
    state = model.state_dict()
    saved = copy.deepcopy(state)
    model(X)
    init.zeros_(model[0].weight)
    other.load_state_dict(state)
    state["0.weight"][:] = 7
    assert_state_equal(other, saved)


def test_state_mismatch_lists_every_key_and_modifies_nothing():
    model, state = create_network(), create_network().state_dict()
    before = model.state_dict()
    state |= {"3.weight": np.zeros((5, 4)), "extra": np.zeros(1)}
    del state["3.bias"]
    with pytest.raises(ValueError) as error:
        model.load_state_dict(state)
    for part in "3.weight has shape (5, 4)", "(2, 4)", "3.bias (2,) is missing", "extra":
        assert part in str(error.value)
    with pytest.raises(TypeError):
        model.load_state_dict(create_network().state_dict() | {"3.bias": ["a", "b"]})
    assert_state_equal(model, before)
    model.load_state_dict({"3.bias": [1, 2], "extra": 0}, strict=False)
    assert_state_equal(model, before | {"3.bias": np.array([1, 2])})


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copied_model_is_independent(duplicate):
    model = create_network()
    model(X).sum().backward()
    model_copy, before = duplicate(model), model.state_dict()
    assert_state_equal(model_copy, before)
    model_copy(X)
    init.zeros_(model_copy[0].weight)
    assert_state_equal(model, before)


def test_sequential_supports_list_operations():
    model = create_network()
    assert len(model) == 4
    assert model[-1] is list(model)[3]
    assert list(model[2:].state_dict()) == ["3.weight", "3.bias"]
    model[-1] = nn.Linear(4, 7)
    assert model.append(nn.Tanh())(X).shape == (6, 7)
    assert list(nn.Sequential({"head": nn.Linear(1, 1)}).state_dict())[0:1] == ["head.weight"]
    with pytest.raises(TypeError, match=r"nn\.ReLU\(\)"):
        nn.Sequential(nn.ReLU)


def test_repr_shows_layers_and_parameter_counts():
    assert repr(nn.Sequential(nn.Linear(64, 20), nn.ReLU())) == (
        "Sequential(\n"
        "  (0): Linear(in_features=64, out_features=20)  # 1,300 parameters\n"
        "  (1): ReLU()\n"
        ")  # 1,300 parameters"
    )


def test_residual_adds_input_to_output():
    block = nn.Residual(nn.Linear(3, 3), nn.Tanh()).to(np.float64)
    state = block.state_dict()
    np.testing.assert_allclose(
        block(X).numpy(), X + np.tanh(X @ state["0.weight"].T + state["0.bias"])
    )
    assert mg.gradcheck(block, X)
    with pytest.raises(ValueError, match="keep the shape"):
        nn.Residual(nn.Linear(3, 1))(X)


@pytest.mark.parametrize("layer_type", [nn.RNN, nn.GRU, nn.LSTM])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_last_output_selects_final_step_of_each_direction(layer_type, bidirectional):
    layer, x = (
        layer_type(3, 4, 2, batch_first=True, bidirectional=bidirectional),
        X.reshape(2, 3, 3),
    )
    outputs = nn.Sequential(layer, nn.AllOutputs())(x).numpy()
    last = nn.Sequential(layer, nn.LastOutput())(x).numpy()
    np.testing.assert_array_equal(last, np.hstack([outputs[:, -1, :4], outputs[:, 0, 4:]]))
    with pytest.raises((ValueError, TypeError), match="LastOutput"):
        nn.Sequential(layer, nn.Linear(4, 1))(x)


def test_dropout_keeps_the_mean_and_masks_the_gradient():
    x = mg.ones(100, 200, requires_grad=True)
    y = nn.Dropout(0.25)(x)
    y.sum().backward()
    assert np.unique(y.numpy()).tolist() == [0, 4 / 3]
    assert y.mean().item() == pytest.approx(1, abs=0.02)
    np.testing.assert_array_equal(x.grad.numpy(), y.numpy())
    assert nn.Dropout(0.25).eval()(x) is x
    assert not nn.Dropout(1)(x).any()


def test_random_values_depend_only_on_step_key():
    def draw_samples(step):
        with override_context(random_state=RandomState(mg.tensor(derive_keys(7, step, 1)))):
            return np.stack([mg.rand(5000).numpy(), mg.rand(5000).numpy(), mg.randn(5000).numpy()])

    np.testing.assert_array_equal(draw_samples(0), draw_samples(0))
    rows = np.vstack([draw_samples(0), draw_samples(1)])
    np.testing.assert_allclose(np.corrcoef(rows), np.eye(6), atol=0.05)
    np.testing.assert_allclose(rows.mean(1), [0.5, 0.5, 0] * 2, atol=0.05)
    np.testing.assert_allclose(rows.var(1), [1 / 12, 1 / 12, 1] * 2, rtol=0.07)


def test_batch_norm_uses_running_statistics_for_one_row():
    layer = nn.BatchNorm1d(3)
    layer(X)
    before = layer.state_dict()
    np.testing.assert_array_equal(layer(X[:1]).numpy(), layer.eval()(X[:1]).numpy())
    assert_state_equal(layer, before)
    assert nn.BatchNorm1d(3, track_running_stats=False)(X[:1]).tolist() == [[0, 0, 0]]


def test_unstandardize_inverts_standardize():
    table = np.column_stack([1.7e9 + np.arange(50), np.full(50, 0.1), np.arange(50) * 1e-9])
    z = nn.Standardize(table).to(np.float64)(table)
    np.testing.assert_allclose(z.numpy().mean(0), 0, atol=1e-12)
    np.testing.assert_allclose(z.numpy().std(0), [1, 0, 1])
    np.testing.assert_allclose(nn.Standardize(table)(table).numpy(), z.numpy(), atol=1e-6)
    np.testing.assert_allclose(nn.Unstandardize(table).to(np.float64)(z).numpy(), table, atol=1e-20)
    assert nn.Unstandardize([1, 5])([[0], [1]]).tolist() == [[3], [5]]
    assert list(nn.Standardize(table).state_dict()) == ["mean", "scale"]


@pytest.mark.parametrize("invalid_value", ["text", np.nan, None, np.inf])
def test_standardize_error_names_invalid_column(invalid_value):
    with pytest.raises(ValueError, match="column 'b'"):
        nn.Standardize(pd.DataFrame({"a": [1, 2], "b": [1, invalid_value]}))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Linear(4, 2)(X), r"4 features.*\(6, 3\)"),
        (lambda: nn.Linear(0, 2), "positive"),
        (lambda: nn.Dropout(1.5), "1.5"),
        (lambda: nn.Conv2d(1, 2, 3)(X), r"\(N, C, H, W\)"),
        (lambda: nn.Conv2d(1, 2, 3)(np.zeros((2, 5, 5, 1))), "1 channels"),
        (lambda: nn.Conv1d(6, 2, 4)(X), "too small"),
        (lambda: nn.Conv1d(1, 1, 3, stride=2, padding="same"), "stride of 1"),
        (lambda: nn.MaxPool1d(4)(X), "too small"),
        (lambda: nn.BatchNorm2d(3)(X), "N, C, H, W"),
        (lambda: nn.LayerNorm(4)(X), r"ends in \(4,\)"),
        (lambda: nn.Embedding(3, 2)([0, -1]), r"-1 at \[1\]"),
        (lambda: nn.Embedding(3, 2)([0.5]), "takes integers"),
        (lambda: nn.LSTM(3, 2)(X, np.zeros((1, 2))), "a pair"),
        (lambda: nn.GRU(4, 2)(X), "time, batch, 4"),
        (lambda: nn.Standardize(X)(X.T), "rows of shape"),
        (lambda: init.xavier_normal_(mg.zeros(3)), "matrix"),
        (lambda: init.sparse_(mg.zeros(3, 3), 2), "fraction"),
    ],
)
def test_invalid_layer_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("initialize", "options", "variance", "uniform"),
    [
        (init.normal_, {"std": 3}, 9, False),
        (init.uniform_, {"a": -3, "b": 3}, 3, True),
        (init.xavier_normal_, {"gain": 2}, 8 / 600, False),
        (init.xavier_uniform_, {}, 2 / 600, True),
        (init.kaiming_normal_, {}, 2 / 200, False),
        (init.kaiming_normal_, {"mode": "fan_out", "nonlinearity": "linear"}, 1 / 400, False),
        (init.kaiming_uniform_, {"a": 2}, 2 / 5 / 200, True),
    ],
)
def test_initializer_has_expected_variance(initialize, options, variance, uniform):
    weight = nn.Parameter(np.zeros((100, 50, 4), np.float32))
    assert initialize(weight, **options) is weight
    z = weight.numpy() / np.sqrt(variance)
    assert (z.mean(), z.var()) == pytest.approx((0, 1), abs=0.03)
    assert (np.abs(z).max() <= np.sqrt(3) + 1e-6) == uniform


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4, 4), (2, 3, 2)])
def test_orthogonal_singular_values_equal_gain(shape):
    matrix = init.orthogonal_(mg.zeros(shape), gain=2).numpy().reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix)[1], 2)


def test_sparse_has_requested_nonzero_count():
    assert ((init.sparse_(mg.zeros(10, 30), connections=4) != 0).sum(1) == 4).all()
    assert ((init.sparse_(mg.zeros(10, 30), 0.7) == 0).sum(0) == 7).all()


@pytest.mark.parametrize(
    ("shape", "bias", "message"),
    [
        ((3, 3), None, "weight must have"),
        ((3, 2, 3, 3), None, "divides"),
        ((2, 2, 3, 3), [0], "bias must have"),
    ],
)
def test_convolution_rejects_invalid_weight_or_bias_shape(shape, bias, message):
    with pytest.raises(ValueError, match=message):
        nn.functional.conv2d(np.ones((1, 4, 5, 5)), np.ones(shape), bias, groups=2)


@pytest.mark.parametrize("freeze", [True, False])
def test_pretrained_embedding_returns_matrix_rows(freeze):
    table = np.arange(6.0).reshape(3, 2)
    layer = nn.Embedding.from_pretrained(table, freeze=freeze)
    np.testing.assert_array_equal(layer([2, 0]).numpy(), table[[2, 0]])
    assert layer.weight.requires_grad is not freeze


@pytest.mark.parametrize("layer_type", [nn.Standardize, nn.Unstandardize])
def test_loading_state_saved_in_another_column_order_raises(layer_type):
    frame = pd.DataFrame({"age": [20, 40], "income": [1e4, 3e4], "debt": [0, 5]})
    state = nn.Sequential(layer_type(frame)).state_dict()
    model = nn.Sequential(layer_type(frame[["debt", "age", "income"]]))
    with pytest.raises(ValueError, match=r"saved for the order \['age', 'income', 'debt'\]"):
        model.load_state_dict(state)
    assert model[0].mean.tolist() == [2.5, 30, 2e4]


def test_standardize_loads_state_from_other_rows():
    frame = pd.DataFrame({"age": [20, 40], "income": [1e4, 3e4]})
    layer = nn.Standardize(frame[:1])
    layer.load_state_dict(nn.Standardize(frame).state_dict())
    assert layer.mean.tolist() == [30, 2e4]
