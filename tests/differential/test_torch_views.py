"""A write through a result that is a view in PyTorch reaches its source, or raises."""

import numpy as np
import pytest
from torch_expressions import evaluate

import minigrad as mg

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

VIEWS = [
    "z.T.diagonal()", "z.T.diagonal(1)", "z.diagonal(-1, 1, 0)", "z[1:].T.diagonal(-2)",
    "z.view(2, 2, 6).mT.diagonal(0, 1, 2)", "z.expand(1, 4, 6)", "z.broadcast_to((1, 4, 6))",
    "z.view(4, 6)", "z.T.view(2, 3, 4)", "z.T.unflatten(0, (2, 3))", "z.T.unsqueeze(1).squeeze()",
    "z.T.chunk(2)[1]", "z.unbind(1)[2]", "z.narrow(1, 1, 2)", "z.movedim(0, 1)", "z.flatten()",
    "torch.einsum('ii->i', z.view(-1)[:16].view(4, 4).T)", "z.T.detach()",
]  # fmt: skip
READ_ONLY_COPIES = [
    "z[:3, :3].diagonal()", "z.unfold(1, 2, 2)", "z.expand(2, 4, 6)[0]",
    "torch.broadcast_to(z, (2, 4, 6))[0]", "torch.broadcast_tensors(z[0], z)[0][0]",
    "torch.meshgrid(z[0], z[1], indexing='ij')[1][0]",
]  # fmt: skip
WRITABLE_COPIES = ["z.expand(2, 4, 6).contiguous()", "z.unfold(1, 2, 2).clone()", "reversed(z)"]


def write_through(library, source, write=".add_(100)", dtype=np.float64):
    z = library.tensor(np.arange(24, dtype=dtype).reshape(4, 6))
    return evaluate(f"w = {source}; w{write}; z", library, {"z": z}).tolist()


@pytest.mark.parametrize("source", VIEWS + WRITABLE_COPIES)
def test_write_changes_the_source_as_in_pytorch(source):
    assert write_through(mg, source) == write_through(torch, source)


@pytest.mark.parametrize("write", [".add_(100)", ".fill_(100)", "[...] = 100", " += 100"])
@pytest.mark.parametrize("source", READ_ONLY_COPIES)
def test_write_that_would_not_reach_the_source_raises(source, write):
    assert write_through(torch, source, write) != write_through(torch, "z.clone()")
    with pytest.raises(ValueError, match="read-only"):
        write_through(mg, source, write)


def test_write_through_a_view_call_that_copied_raises():
    with pytest.raises(ValueError, match="read-only"):
        write_through(mg, "z.T.view(-1)")


@pytest.mark.parametrize("name", ["round", "floor", "ceil", "trunc"])
def test_rounded_integers_are_a_copy(name):
    actual, expected = (write_through(x, f"z.{name}()", dtype=np.int64) for x in (mg, torch))
    assert actual == expected


@pytest.mark.parametrize("library", [mg, torch])
def test_view_of_the_same_shape_has_its_own_requires_grad(library):
    z = library.zeros(2)
    z.view(2).requires_grad_()
    assert not z.requires_grad
