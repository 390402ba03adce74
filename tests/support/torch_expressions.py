"""The expressions of torch_expressions.txt, which are evaluated with either library as `torch`.

The variables are those of `create_variables`. A line may begin with statements, separated by `;`.
"""

import math
from pathlib import Path

import numpy as np

FLOAT_SHAPES = {"x": (2, 3, 4), "y": (2, 3, 4), "m": (3, 4), "s": (4, 4), "v": (4,), "u": (4,)}


def create_variables(torch, dtype=np.float64, seed=0):
    """The floating Tensors of `FLOAT_SHAPES`, which require gradients, and three constants."""
    rng = np.random.default_rng(seed)
    variables = {
        name: torch.tensor(rng.normal(size=shape).astype(dtype), requires_grad=True)
        for name, shape in FLOAT_SHAPES.items()
    }
    return variables | {
        "labels": torch.tensor([2, 0, 2]),
        "index": torch.tensor([[2, 0], [1, 1], [3, 2]]),
        "mask": torch.tensor([[True, False, False, True], [False] * 4, [True, True, False, True]]),
    }


def define_function(source, torch, variables):
    """Return a function without arguments that returns the last expression in `source`."""
    *statements, expression = source.split("; ")
    namespace = {"torch": torch, "D": torch.distributions, "math": math, "np": np, **variables}
    exec("def function(): " + "; ".join([*statements, f"return {expression}"]), namespace)
    return namespace["function"]


def evaluate(source, torch, variables):
    return define_function(source, torch, variables)()


def reduce_result(result, torch):
    """Return a number that depends nonlinearly on each entry of the Tensors in `result`."""
    if isinstance(result, tuple | list):
        return sum((i + 1) * reduce_result(part, torch) for i, part in enumerate(result))
    if not torch.is_tensor(result):
        return 0
    weights = torch.linspace(1, 2, result.numel(), dtype=torch.float64)
    return (torch.sin(result.double().flatten()) * weights).sum()


def read_sections():
    paragraphs = Path(__file__).with_suffix(".txt").read_text("utf-8").split("\n\n")
    return {title.removeprefix("# "): lines for title, *lines in map(str.splitlines, paragraphs)}


_sections = read_sections()
VALUE_DEPENDENT = _sections.pop("value_dependent")  # in their shapes, or read into Python
WRITES = _sections.pop("writes")
RANDOM = _sections.pop("random")  # the libraries agree only in the shape and the dtype
# Each raises an error that contains the text after the arrow.
UNSUPPORTED = dict(line.split(" → ") for line in _sections.pop("unsupported"))
# Each has another meaning, under the entry of docs/from-pytorch.md after the arrow.
CONVENTIONS = dict(line.split(" → ") for line in _sections.pop("conventions"))
TRACEABLE = [line for lines in _sections.values() for line in lines]
