"""PyTorch's spellings compile and reject bad arguments. tests/differential checks their values."""

import copy
import json
import math
import pickle

import numpy as np
import pytest
import torch_expressions as table
from numpy.testing import assert_allclose
from torch_expressions import (
    FLOAT_SHAPES,
    create_variables,
    define_function,
    evaluate,
    reduce_result,
)

import minigrad as mg
from minigrad.autodiff import missing, spellings
from minigrad.objective import CompiledObjective, Objective


def create_objective(source, objective_type, **options):
    """Return an objective that depends on the result of `source`, after a first evaluation."""
    mg.manual_seed(0)
    variables = create_variables(mg)
    function, v = define_function(source, mg, variables), variables["v"]
    params = [variables[name] for name in FLOAT_SHAPES]
    objective = objective_type(lambda: reduce_result(function(), mg) + v @ v, params, **options)
    objective.begin_step()
    objective.value_and_gradient()
    objective.move_to(np.random.default_rng(1).normal(size=objective.size))
    return objective


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # some expressions hold NaN or ∞
@pytest.mark.parametrize("source", [*table.TRACEABLE, *table.RANDOM])
def test_expression_compiles_by_default_and_is_valid_at_another_point(source):
    options = {"is_required": False, "interpreted_seconds": math.inf}  # generates no kernel
    compiled = create_objective(source, CompiledObjective, **options)
    expected = np.r_[*create_objective(source, Objective).value_and_gradient()]
    assert_allclose(np.r_[*compiled.value_and_gradient()], expected, rtol=1e-6, atol=1e-6)
    assert compiled.compiled


@pytest.mark.parametrize(
    "source",
    [
        "m.max(1)[0]", "m.masked_fill(mask, -torch.inf).softmax(-1)", "x.chunk(3, 2)",
        "x.unfold(2, 2, 1)", "m.repeat(2, 1, 2)", "x.diagonal(1, 2, 1)", "m.gather(1, index)",
        "m.scatter_add(1, index, s)", "m.scatter(1, index, 2.5)", "m.scatter(1, index, s)",
        "s.index_add(0, labels, m)", "x.topk(2)", "x.cumprod(2)", "torch.bucketize(m, v.sort()[0])",
        "D.Categorical(logits=m).log_prob(labels)", "D.Normal(m, v.exp()).log_prob(x)",
    ],
)  # fmt: skip
def test_kernels_give_eager_derivatives_to_second_order(source):
    compiled = create_objective(source, CompiledObjective, is_required=True)
    actual, expected = (
        np.r_[*objective.value_and_gradient(), objective.curvature()(objective.position())]
        for objective in (compiled, create_objective(source, Objective))
    )
    assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


def test_compiled_gather_raises_for_negative_index():
    x, index = mg.ones(1, 3, requires_grad=True), mg.tensor([[1]])
    objective = CompiledObjective(lambda: x.gather(1, index).sum(), [x], is_required=True)
    objective.value()
    index[...] = -1
    with pytest.raises(IndexError, match="index -1"):
        objective.value(np.zeros(3))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x.size(3)", "3"),
        ("x.t()", r"\(2, 3, 4\)"),
        ("x.transpose(0, 3)", "3"),
        ("m.expand(2, 4)", r"\(3, 4\) to \(2, 4\)"),
        ("m.expand(-1, 3, 4)", r"\(-1, 3, 4\)"),
        ("x.permute(1, 0)", r"axes=\(1, 0\).*\(2, 3, 4\)"),
        ("torch.arange(0, 1, 0)", "step"),
        ("torch.randint(0, 2.5, (2,))", "high=2.5"),
        ("m.data.uniform_(1, 0)", "low=1"),
        ("m.data.exponential_(-1)", "lambd"),
        ("m.repeat(2)", "repeat_interleave"),
        ("m.split([1, 1])", r"\[1, 1\].*\(3, 4\)"),
        ("m.split(0)", "split_size"),
        ("m.chunk(0)", "chunks"),
        ("m.narrow(1, 3, 2)", "start=3 and length=2"),
        ("m.unfold(0, 4, 1)", "size=4"),
        ("m.gather(1, labels)", r"\(3,\).*\(3, 4\)"),
        ("m[:2].gather(1, index)", r"\(3, 2\).*\(2, 4\)"),
        ("m.gather(0, index)", "index 3.*dim=0"),
        ("m.gather(1, index - 1)", "index -1"),
        ("m.gather(1, index.float())", "long"),
        ("m.scatter_add(1, index, m[:2])", r"src of shape \(2, 4\)"),
        ("m.index_select(1, index)", "vector"),
        ("s.index_add(0, labels, s)", r"\(3, 4\), not \(4, 4\)"),
        ("m.masked_fill(mask.long(), 0)", "boolean"),
        ("m.topk(5)", "k=5"),
        ("m.kthvalue(0)", "k=0"),
        ("m.quantile(50)", "q must"),
        ("torch.bmm(x, s)", r"\(2, 3, 4\) and \(4, 4\)"),
        ("torch.cdist(m, m.T)", r"\(3, 4\) and \(4, 3\)"),
        ("torch.cross(s, s)", "length 3"),
        ("torch.div(x, 2, rounding_mode='up')", "rounding_mode"),
        ("v.detach().clone().add_(m.detach())", r"\(3, 4\) into \(4,\)"),
        ("labels.mul_(0.5)", "float64.*int64"),
        ("m.add_(1)", "no_grad"),
        ("m.zero_()", "no_grad"),
        ("x.to('cuda')", "CPU only"),
        ("x.to(0)", "CPU only"),
        ("x.cuda()", "CPU only"),
        ("torch.zeros(2, device='mps')", "device='mps'"),
        ("torch.device('cuda:0')", "device='cuda:0'"),
        ("torch.rand_like(labels)", "randint"),
        ("torch.randint(0, 5)", "size"),
        ("torch.randint(5, 5, (2,))", "low=5 and high=5"),
        ("torch.normal(0, -1, (2,))", "std"),
        ("torch.bernoulli(m)", "probability"),
        ("torch.multinomial(m, 1)", "weight"),
        ("torch.multinomial(mask.float(), 1)", "positive weights"),
        ("torch.multinomial(mask[0].float(), 3)", "num_samples=3"),
    ],
)
def test_invalid_argument_raises_with_its_name_or_value(source, message):
    errors = AttributeError, IndexError, TypeError, ValueError, mg.GradientError
    with pytest.raises(errors, match=message):
        evaluate(source, mg, create_variables(mg))


def test_size_is_still_the_number_of_elements():
    x = mg.ones(2, 3, dtype=mg.float32)
    assert x.size == 6
    assert (x / x.size).dtype == np.float32
    assert np.zeros(x.size).shape == mg.zeros(x.size).shape == (6,)
    assert json.dumps(x.size) == f"{x.size}" == "6"
    assert type(pickle.loads(pickle.dumps(x.size))) is int


def test_functions_and_devices_survive_pickling_and_copying():
    functions = [f for name in spellings.__all__ if callable(f := getattr(mg, name))]
    for value in [*functions, mg.linalg.norm, mg.device("cpu")]:
        if not isinstance(value, mg.Primitive):
            assert pickle.loads(pickle.dumps(value)) == copy.deepcopy(value) == value


def test_no_name_is_both_defined_and_listed_as_missing():
    assert [name for name in missing.MODULE_EQUIVALENTS if hasattr(mg, name)] == []
    assert {name for name in missing.TENSOR_EQUIVALENTS if hasattr(mg, name)} == {"cuda"}


def test_star_import_does_not_replace_builtin_types():
    exec("from minigrad import *", namespace := {})
    assert namespace.keys().isdisjoint({"float", "int", "bool", "type"})


def test_set_grad_enabled_restores_the_mode_after_its_block():
    x = mg.ones(1, requires_grad=True)
    with mg.set_grad_enabled(False):
        assert not (2 * x).requires_grad
    assert (2 * x).requires_grad
