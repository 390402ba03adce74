"""The cases of `layer_cases` against PyTorch, eagerly and compiled.

Each new chain of elementwise operations compiles a kernel, so only a sample of the cases is
compiled
by default. To compile all of them, name the seeds: `MINIGRAD_SEEDS=0:4 pytest ...`.
"""

import functools
import os
import sys

import numpy as np
import pytest
from layer_cases import CASES
from torch_comparison import assert_close, compare_layers, create_generators, flatten_outputs, torch

import minigrad as mg
from minigrad import nn
from minigrad.compiler import Tracer
from minigrad.compiler.rules.callback import CALLBACK
from minigrad.objective import CompiledObjective

pytestmark = [
    pytest.mark.torch,
    pytest.mark.filterwarnings(
        "ignore::UserWarning:torch", "ignore::FutureWarning:torch", "ignore:reduction. 'mean'"
    ),
]


@pytest.fixture(autouse=True)
def use_unfused_pytorch_operations(monkeypatch):
    """PyTorch's fused attention has no second derivative, and its fused `weight_norm` has one that
    treats the norms as constants."""

    def compute_weight(v, g, dim):
        return v * g / torch.norm_except_dim(v, 2, dim)

    monkeypatch.setattr(sys.modules["torch.nn.utils.weight_norm"], "_weight_norm", compute_weight)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        yield


def create_layers(case, rng):
    """Return the layer of `case` in both libraries, in float64, with the same random weights."""
    torch.manual_seed(0)
    actual, reference = case.create_layer(nn).double(), case.create_layer(torch.nn).double()
    assert list(actual.state_dict()) == list(reference.state_dict())
    for p in reference.parameters():
        p.data = torch.tensor(0.5 * rng.normal(size=p.shape))
    actual.load_state_dict(reference.state_dict())
    return actual, reference


def call_case(case, layer, *inputs):
    return case.call(mg if isinstance(layer, nn.Module) else torch, layer, *inputs)


@pytest.mark.parametrize("name", CASES)
def test_eager_case_matches_pytorch(name):
    sample_case, seed_count = CASES[name]
    for rng in create_generators(seed_count):
        case = sample_case(rng)
        call = functools.partial(call_case, case)
        compare_layers(*create_layers(case, rng), rng, *case.arrays, call=call)


@pytest.mark.parametrize("name", CASES)
def test_case_and_its_gradient_trace_without_host_callbacks(name):
    for rng in create_generators(3):
        case = CASES[name][0](rng)
        layer, inputs = case.create_layer(nn), [mg.tensor(x, True) for x in case.arrays]
        with Tracer().activate() as tracer:
            total = sum(y.sum() for y in flatten_outputs(call_case(case, layer, *inputs)))
            gradients = mg.autograd.grad(total, inputs + layer.parameters(), allow_unused=True)
        graph = tracer.finish([g for g in gradients if g is not None]).graph
        assert CALLBACK not in {node.op for node in graph.nodes}


def list_compiled_cases():
    if seeds := os.environ.get("MINIGRAD_SEEDS"):
        return [(name, seed) for seed in range(*map(int, seeds.split(":"))) for name in CASES]
    return [
        ("attention_function", 1), ("multihead_attention", 0), ("transposed_convolution", 0),
        ("depthwise_convolution", 1), ("upsample", 1), ("pad", 0), ("class_loss", 0),
    ]  # fmt: skip


@pytest.mark.parametrize(("name", "seed"), list_compiled_cases())
def test_compiled_case_matches_pytorch(name, seed):
    dtype = np.float32 if seed % 2 else np.float64
    rng = np.random.default_rng(seed)
    case = CASES[name][0](rng)
    # In training mode, each evaluation of `spectral_norm` would change the function.
    actual, reference = (layer.eval() for layer in create_layers(case, rng))

    def compute_loss(layer, inputs):
        return sum(y.sin().sum() for y in flatten_outputs(call_case(case, layer, *inputs)))

    inputs = [mg.tensor(x, True, dtype) for x in case.arrays]
    params = inputs + actual.to(dtype).parameters()
    objective = CompiledObjective(lambda: compute_loss(actual, inputs), params, is_required=True)
    direction = rng.normal(size=objective.size)
    value, gradient = objective.value_and_gradient()
    product = objective.curvature(kind="hessian")(direction)
    assert objective.compiled

    reference_inputs = [torch.tensor(x, requires_grad=True) for x in case.arrays]
    variables = [*reference_inputs, *reference.parameters()]

    def differentiate(y):
        parts = torch.autograd.grad(y, variables, create_graph=True, materialize_grads=True)
        return torch.cat([part.ravel() for part in parts])

    expected_value = compute_loss(reference, reference_inputs)
    expected_gradient = differentiate(expected_value)
    expected_product = differentiate(expected_gradient @ torch.tensor(direction))
    tolerance = 1e-10 if dtype == np.float64 else 1e-4
    assert_close(np.float64(value), expected_value, tolerance)
    assert_close(gradient, expected_gradient, tolerance)
    assert_close(product, expected_product, tolerance)
