"""Compare a layer or a function with PyTorch's: output, gradient and Hessian-vector product."""

import copy

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.autodiff.curvature import linearize_gradient

torch = pytest.importorskip("torch")
torch.set_num_threads(1)  # on these sizes, more threads only spin


def assert_close(actual, expected, tolerance=1e-10):
    expected = expected.detach().numpy()
    actual = np.zeros_like(expected) if actual is None else mg.as_tensor(actual).numpy()
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, strict=True)


def flatten_outputs(result):
    return (
        [x for part in result for x in flatten_outputs(part)]
        if isinstance(result, tuple)
        else [result]
    )


def compare_derivatives(actual, reference, variables, reference_inputs, rng):
    """Assert that `actual()` and `reference()` agree in value, gradient and Hessian product."""
    outputs, expected = flatten_outputs(actual()), flatten_outputs(reference())
    for y, expected_value in zip(outputs, expected, strict=True):
        assert_close(y, expected_value)
    weights = [np.array(rng.normal(size=y.shape)) for y in outputs]
    loss = sum((mg.sin(y) * w).sum() for y, w in zip(outputs, weights))
    reference_loss = sum((y.sin() * torch.tensor(w)).sum() for y, w in zip(expected, weights))
    loss.backward()
    gradient = torch.autograd.grad(reference_loss, reference_inputs, create_graph=True)
    for x, g in zip(variables, gradient, strict=True):
        assert_close(x.grad, g)

    product = linearize_gradient(lambda: loss, variables, "hessian")
    u, v = ([mg.tensor(rng.normal(size=x.shape)) for x in variables] for _ in "uv")
    Hu, Hv = product(u), product(v)
    slope = sum((g * torch.tensor(part.numpy())).sum() for g, part in zip(gradient, v))
    for part, expected_part in zip(Hv, torch.autograd.grad(slope, reference_inputs)):
        assert_close(part, expected_part)
    uHv, vHu = (sum((a * b).sum().item() for a, b in zip(*p)) for p in [(u, Hv), (v, Hu)])
    assert uHv == pytest.approx(vHu, rel=1e-10, abs=1e-10)


def create_layer_pair(name, rng, *args, **kwargs):
    """The layer in both libraries, in float64, with the same random weights."""
    actual = getattr(nn, name)(*args, **kwargs).to(np.float64)
    reference = getattr(torch.nn, name)(*args, **kwargs).double()
    assert list(actual.state_dict()) == list(reference.state_dict())
    for p in reference.parameters():
        p.data = torch.tensor(0.5 * rng.normal(size=p.shape))
    actual.load_state_dict(reference.state_dict())
    return actual, reference


def compare_layers(actual, reference, rng, *arrays, call=lambda layer, *inputs: layer(*inputs)):
    inputs = [mg.tensor(a, requires_grad=True) for a in arrays]
    reference_inputs = [torch.tensor(a, requires_grad=True) for a in arrays]
    actual.zero_grad()
    single = copy.deepcopy(actual).to(np.float32)
    compare_derivatives(
        lambda: call(actual, *inputs),
        lambda: call(reference, *reference_inputs),
        [*inputs, *actual.parameters()],
        [*reference_inputs, *reference.parameters()],
        rng,
    )
    for name, value in actual.state_dict().items():
        assert_close(value, reference.state_dict()[name])

    # In float32, the same results to rounding, with no promotion to float64.
    def compute_results(layer, dtype):
        variables = [mg.tensor(a, True, dtype) for a in arrays]
        outputs = flatten_outputs(call(layer, *variables))
        layer.zero_grad()
        sum(mg.sin(y).sum() for y in outputs).backward()
        return [*outputs, *[x.grad for x in variables + layer.parameters()]]

    double = copy.deepcopy(single).to(np.float64)
    for y, expected_value in zip(
        compute_results(single, np.float32), compute_results(double, np.float64), strict=True
    ):
        assert_close(y, torch.tensor(expected_value.numpy()).float(), 1e-4)


def create_generators(count):
    return map(np.random.default_rng, range(count))


def sample_sizes(rng, low, high, count):
    return tuple(rng.integers(low, high + 1, count).tolist())


def sample_choice(rng, *options):
    return options[rng.integers(len(options))]


def sample_batch_shape(rng):
    return sample_choice(rng, (), (1,), (2,), (3,))
