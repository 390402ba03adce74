"""Values and gradients at extreme magnitudes, and invalid arguments of reductions."""

import numpy as np
import pytest
from scipy import special

import minigrad as mg
from minigrad import nn, optim


@pytest.mark.parametrize("pair", [(0, -45), (-700, 0), (3, 3), (np.inf, np.inf), (1, -np.inf)])
def test_logaddexp_and_logsumexp_match_numpy(pair):
    expected = np.logaddexp(*pair)
    np.testing.assert_allclose(mg.logaddexp(*pair).item(), expected, rtol=1e-14)
    np.testing.assert_allclose(mg.logsumexp(list(pair)).item(), expected, rtol=1e-14)


@pytest.mark.parametrize("f", [lambda x: mg.logaddexp(x[0], x[1]), mg.logsumexp])
@pytest.mark.parametrize(
    ("x", "expected"),
    [
        ([1, np.inf], [0, 1]),
        ([np.inf, -np.inf], [1, 0]),
        ([np.inf, np.inf], [0.5, 0.5]),
        ([-np.inf, -np.inf], [0, 0]),
        ([1e300, 1e300], [0.5, 0.5]),
        ([0, -45], special.softmax([0, -45])),
    ],
)
def test_logaddexp_and_logsumexp_gradients_at_extremes(f, x, expected):
    np.testing.assert_allclose(mg.grad(f)(x).numpy(), expected, rtol=1e-14)


@pytest.mark.parametrize("name", ["sum", "mean", "var", "std"])
@pytest.mark.parametrize(("shape", "axis"), [((400_000, 2), 0), ((500, 600, 2), (0, 1))])
def test_long_float32_reduction_is_accurate(name, shape, axis):
    x = np.random.default_rng(0).normal(1013, 0.5, shape).astype(np.float32)
    result = getattr(mg, name)(x, axis)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result.numpy(), getattr(np, name)(x.astype(float), axis), rtol=1e-5)


class Function(nn.Module):
    def __init__(self, function):
        self.function, self.bias = function, nn.Parameter([0.0])

    def forward(self, x):
        return self.function(x) + self.bias


def run_compiled(model, x):
    optimizer = optim.SGD(model.parameters(), 0.1)
    return np.asarray(mg.Trainer(model, optimizer, nn.mse_loss, compile=True).predict(x))


@pytest.mark.parametrize("value", [2019.7, 101325.3])
@pytest.mark.parametrize(
    "create_layer",
    [lambda: nn.BatchNorm1d(300, track_running_stats=False), lambda: nn.LayerNorm(300)],
)
def test_normalization_of_constant_input_is_zero(create_layer, value):
    x = np.full((256, 300), value, np.float32)
    assert not create_layer()(x).numpy().any()
    assert not run_compiled(create_layer(), x).any()


def test_compiled_long_float32_std_is_accurate():
    x = np.random.default_rng(0).normal(1013, 0.5, (400_000, 2)).astype(np.float32)
    data = mg.tensor(x)
    model = Function(lambda row: row + mg.concatenate([data.std(0), data.mean(0)]))
    expected = np.concatenate([x.astype(float).std(0), x.astype(float).mean(0)])
    np.testing.assert_allclose(run_compiled(model, np.zeros((1, 4)))[0], expected, rtol=1e-5)


def test_batch_norm_tracks_the_mean_of_offset_data():
    x = np.random.default_rng(0).normal(2019.7, 0.1, (256, 2, 3)).astype(np.float32)
    layer = nn.BatchNorm1d(2, momentum=None)
    layer(x)
    np.testing.assert_allclose(layer.running_mean.numpy(), x.astype(float).mean((0, 2)), rtol=1e-7)


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [(np.float32, 1e19), (np.float32, 1e-30), (np.float64, 1e200), (np.float64, 1e-200)],
)
@pytest.mark.parametrize(
    ("f", "degree"),
    [
        (mg.norm, 1),
        (lambda x: mg.norm(x, 3), 1),
        (lambda x: mg.hypot(x[0], x[1]), 1),
        (mg.std, 1),
        (lambda x: mg.arctan2(x[0], x[1]), 0),
    ],
)
def test_homogeneous_function_is_accurate_at_any_scale(f, degree, dtype, scale):
    expected_value, expected_gradient = mg.value_and_grad(f)([3.0, 4.0])
    value, gradient = mg.value_and_grad(f)(np.array([3 * scale, 4 * scale], dtype))
    np.testing.assert_allclose(value.item(), expected_value.item() * scale**degree, rtol=1e-5)
    expected = expected_gradient.numpy() * scale ** (degree - 1)
    np.testing.assert_allclose(gradient.numpy(), expected, rtol=1e-5)


def test_compiled_values_are_accurate_at_extremes():
    x = np.array([[3e19, 4e19], [3e-30, 4e-30], [0, -45], [0, 0]], np.float32)
    model = Function(
        lambda x: mg.stack([mg.norm(x, axis=1), mg.logsumexp(x, 1), mg.logaddexp(*x.T)], 1)
    )
    a, b = x.astype(float).T
    expected = np.stack([np.hypot(a, b), np.logaddexp(a, b), np.logaddexp(a, b)], 1)
    np.testing.assert_allclose(run_compiled(model, x), expected, rtol=1e-5)


def test_arctan2_has_zero_derivatives_at_the_origin():
    assert mg.grad(lambda x: mg.arctan2(*x))([0, 0]).tolist() == [0, 0]
    assert not mg.hessian(lambda x: mg.arctan2(*x))([0, 0]).numpy().any()


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_clip_grad_norm_rejects_nonfinite_gradient(value):
    params = [mg.zeros(2, requires_grad=True) for _ in range(2)]
    params[0].grad, params[1].grad = mg.tensor([3.0, 4.0]), mg.tensor([value, 1.0])
    with pytest.raises(mg.GradientError, match=rf"gradient of params\[1\].*contains {value}"):
        optim.clip_grad_norm_(params, 1.0)
    assert not np.isfinite(optim.clip_grad_norm_(params, 1.0, error_if_nonfinite=False).item())
    assert params[0].grad.tolist() == [3, 4]


def test_clip_grad_norm_keeps_direction_of_huge_gradient():
    p = mg.zeros(2, requires_grad=True)
    p.grad = mg.tensor([3e200, 4e200])
    optim.clip_grad_norm_([p], 1.0)
    np.testing.assert_allclose(p.grad.numpy(), [0.6, 0.8])


@pytest.mark.parametrize("name", ["mean", "var", "std"])
@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_integer_moments_do_not_overflow(name, dtype):
    x = (1_700_000_000 + 86_400 * np.arange(20, dtype=dtype)) * 10**9
    np.testing.assert_allclose(getattr(mg, name)(x).item(), getattr(np, name)(x), rtol=1e-12)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["var", "std"])
@pytest.mark.parametrize(("x", "ddof"), [([1, 2], 3), ([1, 2], 2), ([5], 1)])
def test_excess_ddof_matches_numpy(name, x, ddof):
    expected = getattr(np, name)(x, ddof=ddof)
    np.testing.assert_equal(getattr(mg, name)(x, ddof=ddof).item(), expected)


@pytest.mark.parametrize("bounds", [(np.nan, 2), (None, np.nan), (np.array([0, np.nan]), 2)])
def test_clip_propagates_nan_bound(bounds):
    np.testing.assert_equal(mg.clip([1.0, 3.0], *bounds).numpy(), np.clip([1.0, 3.0], *bounds))


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "max", "any", "argmax", "logsumexp"])
def test_dtype_in_place_of_keepdims_raises(name):
    with pytest.raises(TypeError, match=r"keepdims=.*float32"):
        getattr(mg, name)(np.ones((2, 3)), 1, np.float32)


@pytest.mark.parametrize("arguments", [(0, True), (0, np.float32), (False,)])
@pytest.mark.parametrize("f", [mg.var, mg.std])
def test_ambiguous_positional_argument_of_variance_raises(f, arguments):
    with pytest.raises(TypeError, match="ddof=1"):
        f(np.ones((2, 3)), *arguments)
