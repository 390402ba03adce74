"""The programs of `pytorch_programs` run unedited, compile, and give PyTorch's numbers."""

import builtins
import functools
import re
from pathlib import Path

import numpy as np
import pytest
from torch_comparison import assert_close, torch

import minigrad as mg

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore::UserWarning")]

SOURCE_PATH = Path(__file__).parents[1] / "support" / "pytorch_programs.py"
N = 6  # rows in a batch
TOLERANCE = 1e-6  # PyTorch's gradient clipping adds that much to the norm

BATCH_SAMPLERS = {
    "cnn": lambda rng: (rng.normal(size=(N, 1, 6, 6)), rng.integers(3, size=N)),
    "vae": lambda rng: (rng.random((N, 4, 4)), rng.normal(size=(N, 2))),
    "gpt": lambda rng: tuple(rng.integers(7, size=(2, N, 5))),
    "dcgan": lambda rng: (rng.normal(size=(N, 1, 4, 4)), rng.normal(size=(N, 3, 1, 1))),
    "forecaster": lambda rng: (rng.normal(size=(N, 5)),),
    "dqn": lambda rng: (
        rng.normal(size=(N, 4)), rng.integers(3, size=N), rng.normal(size=N),
        rng.normal(size=(N, 4)), rng.random(N) < 0.3,
    ),
    "reinforce": lambda rng: (rng.normal(size=(N, 4)), rng.integers(3, size=N), rng.random(N)),
    "gcn": lambda rng: (rng.normal(size=(N, 4)), rng.integers(3, size=N)),
    "tabular_model": lambda rng: (
        rng.integers((3, 5), size=(N, 2)), rng.normal(size=(N, 4)), rng.integers(2, size=N),
    ),
    "pinn": lambda rng: (rng.random((N, 2)),),
}  # fmt: skip


@functools.cache
def load_programs(library):
    """Run the source with `library` in place of `torch` in its import statements."""

    def import_module(name, *args):
        return __import__(name.replace("torch", library.__name__), *args)

    namespace = {
        "__name__": "programs",
        "__builtins__": vars(builtins) | {"__import__": import_module},
    }
    exec(compile(SOURCE_PATH.read_text("utf-8"), SOURCE_PATH, "exec"), namespace)
    return namespace


def create_programs(name):
    """Return the program in both libraries, in float64, with the same weights."""
    torch.manual_seed(0)
    actual, reference = (load_programs(library)[f"create_{name}"]() for library in (mg, torch))
    actual[0].double().load_state_dict(reference[0].double().state_dict())
    return actual, reference


def assert_same_state(model, reference):
    for key, value in model.state_dict().items():
        assert_close(value, reference.state_dict()[key], TOLERANCE)


@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "jit"])
@pytest.mark.parametrize("name", BATCH_SAMPLERS)
def test_training_step_matches_pytorch(name, is_compiled):
    (model, _, step), (reference, _, reference_step) = create_programs(name)
    step, rng = mg.jit(step) if is_compiled else step, np.random.default_rng(0)
    for _ in range(3):
        batch = BATCH_SAMPLERS[name](rng)
        expected_loss = reference_step(*map(torch.tensor, batch))
        assert_close(step(*map(mg.tensor, batch)), expected_loss, TOLERANCE)
        for p, expected in zip(model.parameters(), reference.parameters(), strict=True):
            assert (p.grad is None) == (expected.grad is None)
            if p.grad is not None:
                assert_close(p.grad, expected.grad, TOLERANCE)
    assert_same_state(model, reference)


@pytest.mark.parametrize("name", BATCH_SAMPLERS)
def test_trainer_compiles_the_loss_by_default_and_matches_pytorch(name):
    (model, compute_loss, _), (reference, compute_reference_loss, _) = create_programs(name)
    batch = BATCH_SAMPLERS[name](np.random.default_rng(0))
    sgd = mg.optim.SGD(model.parameters(), lr=0.1)
    trainer = mg.Trainer(model, sgd, objective=lambda model, *batch: compute_loss(*batch))
    history = trainer.fit(batch, epochs=3)
    assert history.fallback_reason is None
    assert history.compiled
    assert not re.search("callback|in Python", trainer.program)  # as a graph or as kernel calls

    reference_sgd = torch.optim.SGD(reference.parameters(), lr=0.1)
    for _ in range(3):
        reference_sgd.zero_grad()
        compute_reference_loss(*map(torch.tensor, batch)).backward()
        reference_sgd.step()
    assert_same_state(model, reference)
