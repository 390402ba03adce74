"""Each PyTorch expression gives PyTorch's result, raises with the equivalent, or is in the
manual."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch_expressions as table
from torch_expressions import FLOAT_SHAPES, create_variables, evaluate

import minigrad as mg

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore::UserWarning")]
TOLERANCE = {np.float64: 1e-9, np.float32: 1e-4}


def convert_result(result):
    """Return the flat list of the arrays and the plain values in `result`."""
    if isinstance(result, tuple | list):
        return [leaf for part in result for leaf in convert_result(part)]
    return [result.detach().numpy() if hasattr(result, "detach") else result]


def assert_same_result(actual, expected, tolerance):
    for a, b in zip(convert_result(actual), convert_result(expected), strict=True):
        if isinstance(b, np.ndarray) and b.dtype.kind == "f":
            rtol = max(tolerance, TOLERANCE[b.dtype.type])
            atol = rtol * np.abs(b[np.isfinite(b)]).max(initial=1)
            np.testing.assert_allclose(a, b, rtol=rtol, atol=atol, strict=True)
        elif isinstance(b, np.ndarray):
            np.testing.assert_array_equal(a, b, strict=True)
        else:
            assert a == b


def evaluate_in_both(source, dtype=np.float64):
    return [evaluate(source, library, create_variables(library, dtype)) for library in (mg, torch)]


def differentiate_twice(result, inputs, library):
    """Return the gradient of a nonlinear function of `result`, and a Hessian-vector product."""
    loss = table.reduce_result(result, library)
    loss = loss + sum((x**3).sum() for x in inputs)  # so that every input has two derivatives
    gradient = library.autograd.grad(loss, inputs, create_graph=True)
    slope = sum((g * x.detach().cos()).sum() for g, x in zip(gradient, inputs))
    return gradient, library.autograd.grad(slope, inputs)


def compute_derivatives(source, library):
    variables = create_variables(library)
    inputs = [variables[name] for name in FLOAT_SHAPES]
    return differentiate_twice(evaluate(source, library, variables), inputs, library)


@pytest.mark.parametrize("source", [*table.TRACEABLE, *table.VALUE_DEPENDENT, *table.WRITES])
def test_expression_gives_pytorch_result(source):
    for dtype in np.float64, np.float32:
        assert_same_result(*evaluate_in_both(source, dtype), TOLERANCE[dtype])


# PyTorch has no second derivative of cdist.
@pytest.mark.parametrize("source", [s for s in table.TRACEABLE if "cdist" not in s])
def test_expression_has_pytorch_derivatives(source):
    tolerance = TOLERANCE[np.float32 if re.search(r"float\(\)|float32", source) else np.float64]
    assert_same_result(*[compute_derivatives(source, x) for x in (mg, torch)], tolerance)


@pytest.mark.parametrize("source", table.RANDOM)
def test_random_expression_has_pytorch_shape_and_dtype(source):
    (actual,), (expected,) = map(convert_result, evaluate_in_both(source))
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)


@pytest.mark.parametrize(("source", "equivalent"), table.UNSUPPORTED.items())
def test_unsupported_expression_raises_with_equivalent(source, equivalent):
    evaluate(source, torch, create_variables(torch))  # it is valid PyTorch
    with pytest.raises((AttributeError, TypeError, mg.GradientError), match=re.escape(equivalent)):
        evaluate(source, mg, create_variables(mg))


@pytest.mark.parametrize(("source", "entry"), table.CONVENTIONS.items())
def test_differing_convention_is_in_manual(source, entry):
    with pytest.raises((AssertionError, ValueError)):
        assert_same_result(*evaluate_in_both(source), 1e-6)
    manual = (Path(__file__).parents[2] / "docs" / "from-pytorch.md").read_text("utf-8")
    assert entry in manual.split("## The same name with another meaning")[1]


def sample_expressions(rng):
    """Return a random shape for `x` and `y`, and expressions with random settings for it."""
    shape = rng.integers(1, 6, rng.integers(1, 5)).tolist()
    dim = int(rng.integers(-len(shape), len(shape)))
    length, keepdim, flag = shape[dim], *(rng.random(2) < 0.5).tolist()
    count, step = rng.integers(1, length + 1, 2).tolist()
    index_shape = [int(rng.integers(1, n + 1)) for n in shape]
    index_shape[dim] = int(rng.integers(1, 8))
    index = f"torch.tensor({rng.integers(length, size=index_shape).tolist()})"
    rows = f"torch.tensor({rng.integers(length, size=4).tolist()})"
    return shape, [
        f"x.gather({dim}, {index})",
        f"x.scatter({dim}, {index}, 1.5)",
        f"x.scatter({dim}, y.argsort({dim}), y)",
        f"x.scatter_add({dim}, {index}, y.gather({dim}, {index}))",
        f"x.index_add({dim}, {rows}, y.index_select({dim}, {rows}))",
        f"x.index_fill({dim}, {rows}, 2.0)",
        f"x.topk({count}, {dim}, {flag})",
        f"x.sort({dim}, {flag})",
        f"x.kthvalue({count}, {dim}, {keepdim})",
        f"x.median({dim}, {keepdim})",
        f"x.quantile({rng.random()}, {dim}, {keepdim})",
        f"x.max(dim={dim}, keepdim={keepdim})",
        f"x.norm({rng.choice([1, 2, 3])}, {dim}, {keepdim})",
        f"x.cumprod({dim})",
        f"x.split({count}, {dim})",
        f"x.chunk({count + 1}, {dim})",
        f"x.tensor_split({count + 1}, {dim})",
        f"x.unfold({dim}, {count}, {step})",
        f"x.narrow({dim}, {length - count}, {count})",
        f"x.repeat({rng.integers(1, 3, len(shape) + flag).tolist()})",
        f"x.repeat_interleave({count}, {dim})",
        f"x.squeeze({dim}).unsqueeze(0).transpose(0, -1)",
        f"x[None].diagonal({count - step}, {dim % len(shape) + 1}, 0)",
    ]


@pytest.mark.parametrize("seed", range(12))
def test_expressions_match_pytorch_on_random_shapes(seed):
    rng = np.random.default_rng(seed)
    shape, sources = sample_expressions(rng)
    arrays = rng.normal(size=(2, *shape))
    for source in sources:
        results = []
        for library in mg, torch:
            x, y = (library.tensor(array, requires_grad=True) for array in arrays)
            result = evaluate(source, library, {"x": x, "y": y})
            results.append([result, differentiate_twice(result, [x, y], library)])
        assert_same_result(*results, TOLERANCE[np.float64])
