"""The parts of PyTorch's `nn` that have no derivative to compare, and the errors of the layers."""

import copy
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import nn

IMAGES, STEPS = np.ones((2, 4, 5, 5)), np.ones((3, 2, 4))


def test_containers_name_their_items():
    model = nn.ModuleDict({"layers": nn.ModuleList([nn.Linear(1, 1, bias=False)])})
    model["gains"] = nn.ParameterList([mg.ones(2), nn.Parameter([1.0])])
    model.update({"named": nn.ParameterDict({"shift": nn.Parameter([0.0])})})
    assert list(model.state_dict()) == ["layers.0.weight", "gains.0", "gains.1", "named.shift"]
    assert "gains" in model
    del model["gains"]
    assert list(model) == ["layers", "named"]


def test_module_list_renumbers_after_insertion_and_removal():
    first, second, third = (nn.Linear(1, 1) for _ in range(3))
    layers = nn.Sequential(first)
    layers += [third]
    layers.insert(1, second)
    assert layers.pop(0) is first
    assert layers.named_children() == [("0", second), ("1", third)]


def test_parameters_are_a_list_that_supports_next():
    layer = nn.Linear(1, 1)
    parameters = layer.parameters()
    assert [id(next(parameters, None)) for _ in range(3)] == [*map(id, parameters), id(None)]


def test_members_are_found_by_dotted_name():
    model = nn.Sequential(nn.Sequential(layer := nn.Linear(1, 1)))
    assert model.get_submodule("0.0") is layer
    assert model.get_parameter("0.0.bias") is layer.bias
    assert model.parameters(recurse=False) == []


def test_load_state_dict_returns_the_names_that_did_not_match():
    result = nn.Linear(1, 1).load_state_dict({"bias": [0.0], "gain": [1.0]}, strict=False)
    assert (result.missing_keys, result.unexpected_keys) == (["weight"], ["gain"])


def test_non_persistent_buffer_is_cast_but_not_saved():
    model = nn.Sequential(nn.Identity())
    model[0].register_buffer("mask", mg.ones(2), persistent=False)
    assert model.float()[0].mask.dtype == np.float32
    assert model.state_dict() == {}
    model.load_state_dict({})


@pytest.mark.parametrize(
    "create_layer",
    [
        lambda **options: nn.Linear(2, 2, **options),
        lambda **options: nn.ConvTranspose1d(2, 2, 1, **options),
        lambda **options: nn.TransformerEncoderLayer(2, 1, 2, **options),
        lambda **options: nn.RNN(2, 2, **options),
        lambda **options: nn.LSTM(2, 2, **options),
        lambda **options: nn.RNNCell(2, 2, **options),
    ],
)
def test_layers_take_a_device_and_a_dtype(create_layer):
    layer = create_layer(device="cpu", dtype=mg.float64).to("cpu")
    assert {p.dtype for p in layer.parameters()} == {np.dtype(np.float64)}


@pytest.mark.parametrize(
    ("layer", "shape"), [(nn.Dropout1d, (40, 50, 3)), (nn.Dropout2d, (40, 50, 2, 3))]
)
def test_channel_dropout_drops_entire_channels(layer, shape):
    mg.manual_seed(0)
    channels = layer(0.75)(np.ones(shape)).numpy().reshape(2000, -1)
    assert np.unique(channels, axis=0).tolist() == [
        [0] * channels.shape[1],
        [4] * channels.shape[1],
    ]
    assert channels.mean() == pytest.approx(1, abs=0.15)
    assert_array_equal(layer(0.75).eval()(np.ones(shape)).numpy(), 1)


def test_attention_dropout_applies_only_in_training_mode():
    mg.manual_seed(0)
    layer, x = nn.MultiheadAttention(4, 1, dropout=0.5), np.ones((8, 1, 4))
    assert_allclose(np.unique(layer(x, x, x)[1].numpy().round(6)), [0, 1 / 4])
    assert_allclose(layer.eval()(x, x, x)[1].numpy(), 1 / 8, rtol=1e-6)


def test_causal_flag_equals_the_causal_mask():
    layer, x = nn.TransformerEncoderLayer(4, 2, 8, dropout=0), mg.randn(5, 2, 4)
    mask = nn.Transformer.generate_square_subsequent_mask(5)
    assert_array_equal(layer(x, is_causal=True).numpy(), layer(x, mask).numpy())


def test_fully_padded_sequence_has_finite_gradients():
    layer = nn.TransformerEncoderLayer(4, 2, 8)
    layer(
        mg.randn(3, 2, 4), src_key_padding_mask=[[True] * 3, [False] * 3]
    ).square().sum().backward()
    assert all(np.isfinite(p.grad.numpy()).all() for p in layer.parameters())


def test_hard_gumbel_softmax_samples_the_softmax():
    mg.manual_seed(0)
    logits = mg.tensor(np.tile([0.0, 1.0, -1.0], (4000, 1)), requires_grad=True)
    samples = F.gumbel_softmax(logits, 0.5, hard=True)
    assert set(np.unique(samples.numpy())) == {0, 1}
    assert_allclose(samples.numpy().mean(0), special.softmax([0, 1, -1]), atol=0.025)
    samples[:, 0].sum().backward()
    assert logits.grad[:, 0].mean() > 0


def test_hardsigmoid_matches_its_closed_form():
    assert nn.Hardsigmoid()([-4.0, 0.0, 1.5, 4.0]).tolist() == [0, 0.5, 0.75, 1]


@pytest.mark.parametrize(("num_classes", "width"), [(-1, 3), (4, 4)])
def test_one_hot_marks_each_index(num_classes, width):
    expected = np.eye(width, dtype=np.int64)[[[2, 0]]]
    assert_array_equal(F.one_hot([[2, 0]], num_classes).numpy(), expected, strict=True)


def test_saturated_probabilities_give_a_bounded_loss():
    p = mg.tensor([0.0, 1.0, 0.0, 1.0], requires_grad=True)
    losses = F.binary_cross_entropy(p, [1, 0, 0, 1], reduction="none")
    assert losses.tolist() == [100, 100, 0, 0]
    losses.sum().backward()
    assert p.grad.tolist() == [0, 0, 1, -1]


def test_zero_probability_adds_nothing_to_the_divergence():
    log_p = [[-math.inf, math.log(0.5), math.log(0.5)]]
    assert F.kl_div(log_p, [[0, 0, 1]], reduction="batchmean").item() == pytest.approx(math.log(2))


def test_loss_is_zero_if_every_label_is_ignored():
    assert F.cross_entropy(np.ones((2, 3)), [0, 0], ignore_index=0).item() == 0


def test_truncated_normal_has_the_stated_distribution():
    mg.manual_seed(0)
    values = nn.init.trunc_normal_(mg.zeros(2000), 1.0, 2.0, 0.0, 2.5).numpy()
    assert stats.kstest(values, stats.truncnorm(-0.5, 0.75, 1, 2).cdf).pvalue > 0.01


def test_parameters_round_trip_through_a_vector():
    layer = nn.Linear(2, 2)
    nn.utils.vector_to_parameters(np.arange(6.0), layer.parameters())
    assert layer.bias.tolist() == [4, 5]
    assert nn.utils.parameters_to_vector(layer.parameters()).tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(("norm_type", "norm"), [(1, 7), (2, 5), (math.inf, 4)])
def test_clipping_uses_the_norm_type(norm_type, norm):
    layer = nn.Linear(1, 1)
    layer.weight.grad, layer.bias.grad = mg.tensor([[3.0]]), mg.tensor([-4.0])
    assert nn.utils.clip_grad_norm_(layer.parameters(), 1, norm_type).item() == pytest.approx(norm)
    assert layer.bias.grad.item() == pytest.approx(-4 / norm)


def test_pad_sequence_pads_to_the_longest():
    assert nn.utils.rnn.pad_sequence([[1, 2], [3]], padding_value=-1).tolist() == [[1, 3], [2, -1]]
    assert nn.utils.rnn.pad_sequence([[1, 2], [3]], True, 0, "left").tolist() == [[1, 2], [0, 3]]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copy_of_a_reparameterized_layer_uses_its_own_parameters(duplicate):
    layer = nn.utils.weight_norm(nn.Linear(3, 2))
    other = duplicate(layer)
    nn.init.constant_(other.weight_g, val=2)
    assert_allclose(np.linalg.norm(other.weight.numpy(), axis=1), 2, rtol=1e-6)
    assert_allclose(layer.weight.numpy(), layer.weight_v.numpy(), rtol=1e-6)


def test_spectral_norm_converges_to_one():
    mg.manual_seed(0)
    layer = nn.utils.spectral_norm(nn.Linear(3, 2), n_power_iterations=50)
    assert np.linalg.norm(layer.weight.numpy(), 2) == pytest.approx(1, rel=1e-5)


def attend(**options):
    return nn.MultiheadAttention(4, 2)(STEPS, STEPS, STEPS, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.MultiheadAttention(5, 2), "embed_dim=5.*num_heads=2"),
        (
            lambda: nn.MultiheadAttention(4, 2)(STEPS, STEPS[:, :1], STEPS),
            r"batch_first=False.*\(3, 1, 4\)",
        ),
        (lambda: attend(key_padding_mask=np.ones((3, 2), bool)), r"key_padding_mask.*\(2, 3\)"),
        (lambda: attend(attn_mask=np.ones((2, 3, 3))), r"attn_mask.*\(4, 3, 3\)"),
        (lambda: attend(attn_mask=np.ones((3, 3), int)), "attn_mask must be boolean or floating"),
        (lambda: F.scaled_dot_product_attention(STEPS, STEPS[..., :3], STEPS), r"key \(3, 2, 3\)"),
        (lambda: F.scaled_dot_product_attention(STEPS, STEPS[:2], STEPS), "do not broadcast"),
        (
            lambda: F.scaled_dot_product_attention(*[STEPS] * 3, np.ones((3, 3))),
            "attn_mask has shape",
        ),
        (lambda: nn.TransformerEncoderLayer(4, 2, activation="swish"), "activation.*'swish'"),
        (lambda: nn.ConvTranspose2d(4, 1, 3, 2, output_padding=2), "output_padding=2"),
        (lambda: nn.ConvTranspose2d(3, 1, 3)(IMAGES), "needs 3 channels"),
        (
            lambda: nn.ConvTranspose2d(4, 1, 1, padding=3)(IMAGES),
            r"empty output with padding=\(3, 3\)",
        ),
        (lambda: nn.ConvTranspose2d(4, 1, 3, 2)(IMAGES, (13, 13)), r"output_size=\(13, 13\)"),
        (lambda: nn.Upsample(), "exactly one of size and scale_factor"),
        (lambda: F.interpolate(IMAGES, 3, mode="linear"), r"mode='linear'.*\(2, 4, 5, 5\)"),
        (lambda: F.interpolate(IMAGES, scale_factor=0.1), "scale_factor=0.1"),
        (lambda: F.interpolate(IMAGES, 3, align_corners=True), "align_corners=True"),
        (lambda: F.pad(IMAGES, (1, 1, 1)), r"pad=\(1, 1, 1\)"),
        (lambda: F.pad(IMAGES, ((1, 1), (1, 1))), "mg.pad takes NumPy's pairs"),
        (lambda: F.pad(IMAGES, (-3, -3)), "removes more entries"),
        (lambda: F.pixel_shuffle(IMAGES, 3), "upscale_factor=3"),
        (lambda: nn.GroupNorm(3, 4), "num_channels=4.*num_groups=3"),
        (lambda: nn.GroupNorm(2, 6)(IMAGES), r"\(6,\).*\(2, 4, 5, 5\)"),
        (lambda: nn.RMSNorm(4)(IMAGES), r"RMSNorm.*\(4,\)"),
        (lambda: nn.PReLU(3)(IMAGES), r"weight has shape \(3,\)"),
        (lambda: nn.GRUCell(4, 3)(STEPS), r"\(batch, 4\)"),
        (lambda: nn.GRUCell(4, 3)(STEPS[0], np.ones((1, 3))), r"hx must have shape \(2, 3\)"),
        (lambda: nn.LSTMCell(4, 3)(STEPS[0], np.ones((2, 3))), r"pair \(h, c\)"),
        (lambda: nn.ModuleDict({"train": nn.ReLU()}), "'train'"),
        (lambda: nn.ParameterList([nn.ReLU()]), "holds Parameters"),
        (lambda: nn.Linear(1, 1).to("cuda"), "cuda"),
        (lambda: nn.Linear(1, 1).register_forward_hook(print), "slice a Sequential"),
        (lambda: nn.EmbeddingBag, "use Embedding"),
        (lambda: F.batch_norm, "use nn.BatchNorm1d"),
        (lambda: nn.utils.rnn.pack_padded_sequence, "padded batch"),
        (lambda: nn.utils.weight_norm(nn.ReLU()), "name='weight'"),
        (lambda: nn.utils.vector_to_parameters([1.0], nn.Linear(1, 1).parameters()), r"\(2,\)"),
        (lambda: F.one_hot([0, 3], 3), "num_classes=3.*holds 3"),
        (lambda: F.binary_cross_entropy([1.5], [1]), "holds 1.5.*with_logits"),
        (lambda: F.nll_loss(np.ones((2, 3)), [0, -1], ignore_index=0), "row 1"),
        (lambda: F.cross_entropy(np.ones((2, 3)), [-100, 3]), "row 1"),
        (
            lambda: F.cross_entropy(np.ones((1, 2)), [0], [1, 2], weight=[1, 2]),
            "weight is given twice",
        ),
        (lambda: F.kl_div([0.0], [-1.0]), "log_target=True"),
        (lambda: F.smooth_l1_loss([0.0], [1.0], beta=-1), "beta"),
        (lambda: F.gaussian_nll_loss([0.0], [1.0], [-1.0]), "var must lie.*-1.0"),
        (lambda: F.gaussian_nll_loss([0.0], [1.0], [1.0, 1.0]), r"var has shape \(2,\)"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises((ValueError, TypeError, KeyError, AttributeError), match=message):
        call()
