"""A keyword of PyTorch that minigrad lacks raises an error with its equivalent."""

import re

import pytest
from torch_expressions import create_variables, evaluate

import minigrad as mg

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

EQUIVALENTS = {
    "torch.optim.SGD([v], maximize=True)": "maximize=: negate the loss",
    "torch.optim.AdamW([{'params': [v], 'maximize': True}])": "maximize=: negate the loss",
    "torch.optim.SGD([v], momentum=0.9, dampening=0.1)": "dampening=: multiply lr",
    "torch.optim.RMSprop([v], alpha=0.9)": "alpha=: pass it as rho",
    "torch.optim.RMSprop([v], centered=True)": "centered=: write the update",
    "torch.optim.Adagrad([v], lr_decay=0.1)": "InverseTime",
    "torch.optim.Adadelta([v], differentiable=True)": "functional_call",
    "torch.optim.Adam([v], decoupled_weight_decay=True)": "use AdamW",
    "torch.nn.Embedding(3, 2, max_norm=1.0)": "max_norm=: after each step",
    "torch.nn.MaxPool2d(2, return_indices=True)": "return_indices=: reshape",
    "torch.nn.functional.max_pool1d(x, 2, return_indices=True)": "return_indices=: reshape",
    "torch.nn.functional.softmax(x, 1, dtype=torch.float32)": "x.to(dtype)",
    "torch.nn.functional.pad(input=x, pad=(1, 1))": "input=: pass that Tensor by position",
    "torch.sum(input=x)": "input=: pass that Tensor by position",
    "x.matmul(other=v)": "other=: pass that Tensor by position",
    "torch.stack([labels], out=labels[None].clone())": "out.copy_(result)",
}


@pytest.mark.parametrize(("source", "equivalent"), EQUIVALENTS.items())
def test_unsupported_keyword_raises_with_equivalent(source, equivalent):
    evaluate(source, torch, create_variables(torch))  # it is valid PyTorch
    with pytest.raises(TypeError, match=re.escape(equivalent)):
        evaluate(source, mg, create_variables(mg))
