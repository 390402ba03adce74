"""Copies of the state that training changes, for early stopping and for checkpoints."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

from ..autodiff import Tensor
from ..nn import Module
from ..optim import Optimizer


def create_snapshot(model: Module, optimizer: Optimizer) -> dict[str, Any]:
    """Return a copy of the model's state, the optimizer's state and the extra parameters."""
    return {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "extra_parameters": [p.array.copy() for p in get_extra_parameters(model, optimizer)],
    }


def restore_snapshot(
    model: Module, optimizer: Optimizer, saved: dict[str, Any], strict: bool = False
) -> None:
    """Load the snapshot `saved`.

    With `strict`, a mismatch raises ValueError and changes nothing. Without it, an optimizer that
    a callback has replaced or extended since the snapshot keeps its state.
    """
    previous_state = model.state_dict() if strict else {}
    model.load_state_dict(saved["model"], strict)
    try:
        optimizer.load_state_dict(saved["optimizer"])
    except ValueError:
        if strict:
            model.load_state_dict(previous_state)
            raise
        return
    for p, values in zip(get_extra_parameters(model, optimizer), saved["extra_parameters"]):
        p.array[...] = values
        p.increment_version()


def get_mutable_attributes(model: Module) -> dict[str, Any]:
    """Return each module's numeric attributes and mode, and each parameter's `requires_grad`."""
    return {path: getattr(owner, name) for path, owner, name in _find_mutable_attributes(model)}


def set_mutable_attributes(model: Module, values: dict[str, Any]) -> None:
    """Assign `values`, which is a subset of a result of `get_mutable_attributes`."""
    for path, owner, name in list(_find_mutable_attributes(model)):
        if path in values:
            setattr(owner, name, values[path])


def _find_mutable_attributes(model: Module) -> Iterator[tuple[str, Module | Tensor, str]]:
    for prefix, module in model.named_modules():
        for name, value in {"training": True, **vars(module)}.items():
            if isinstance(value, Real):
                yield f"{prefix}.{name}".lstrip("."), module, name
    for prefix, p in model.named_parameters():
        yield f"{prefix}.requires_grad", p, "requires_grad"


def get_extra_parameters(model: Module, optimizer: Optimizer) -> list[Tensor]:
    """Return the optimizer's parameters that are not in the model, such as a physical constant."""
    model_params = set(model.parameters())
    return [p for p in optimizer.params if p not in model_params]
