"""A module as a function of its parameters, to which the transforms apply."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..autodiff import Tensor, as_tensor, ops
from ..autodiff.context import context, override_context
from ..autodiff.tree import flatten_tree, unflatten_tree
from ..runtime.locks import create_lock
from .module import Buffer, Module, Parameter

# Without it, one thread could save another's replacements as the model's own Tensors.
_replacement_lock = create_lock()


def functional_call(
    model: Module,
    parameters: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    /,
    *inputs: Any,
    **kwargs: Any,
) -> Any:
    """Return `model(*inputs, **kwargs)`, computed with `parameters` instead of the model's own.

    The model's parameters and buffers are unchanged afterwards. BatchNorm updates its running
    statistics only if they are passed in `parameters`, and then in place.

    Args:
        model: The module to call. Other threads must not call it directly in the meantime.
        parameters: Tensors or arrays under the names of `model.state_dict()`, or a tuple of such
            dicts. An omitted name keeps the model's value. A shared parameter needs one name only.
        inputs: The arguments of `forward`. As in PyTorch, they may be packed in one tuple.

    Raises:
        ValueError: A name is not in the model, a shape differs from the model's, or two names of
            one shared parameter have different values.
    """
    if not isinstance(model, Module):
        raise TypeError(f"model must be an nn.Module, not a {type(model).__name__}")
    if len(inputs) == 1 and type(inputs[0]) is tuple and _accepts_arguments(model, inputs[0]):
        inputs = inputs[0]
    with _replacement_lock:
        tensors = dict(model._iterate_tensors(Tensor))
        replacements = _match_names(tensors, parameters)
        buffers = [x for x in tensors.values() if isinstance(x, Buffer)]
        update_buffers = context.update_buffers and any(x in replacements for x in buffers)
        for buffer in buffers:
            if buffer not in replacements:
                replacements[buffer] = _set_class(ops.copy(buffer), Buffer)
        with _replace_tensors(model, replacements), override_context(update_buffers=update_buffers):
            return model(*inputs, **kwargs)


def _accepts_arguments(model: Module, arguments: tuple[Any, ...]) -> bool:
    try:
        inspect.signature(model.forward).bind_partial(*arguments)
    except TypeError:
        return False
    return True


def _match_names(tensors: Mapping[str, Tensor], parameters: Any) -> dict[Tensor, Tensor]:
    """Return the replacement for each of the model's `tensors` that `parameters` names."""
    groups = parameters if isinstance(parameters, tuple | list) else [parameters]
    if not all(isinstance(group, Mapping) for group in groups):
        raise TypeError(
            "parameters must be a dict by name, such as dict(model.named_parameters()), not a "
            f"{type(parameters).__name__}"
        )
    replacements: dict[Tensor, Tensor] = {}
    for name, value in (item for group in groups for item in group.items()):
        if (old := tensors.get(name)) is None:
            raise ValueError(f"parameters has {name!r}, but the model has only {list(tensors)}")
        new = as_tensor(value)
        if new.shape != old.shape:
            raise ValueError(f"{name} has shape {new.shape}, but the model's has {old.shape}")
        if isinstance(old, Parameter) and not isinstance(new, Parameter):
            # `self.parameters()` must find it within `forward`.
            new = _set_class(ops.identity(new if new.dtype.kind == "f" else new.astype(old.dtype)))
        first = replacements.setdefault(old, new)
        if first is not new and not np.array_equal(first.array, new.array, equal_nan=True):
            raise ValueError(f"{name} is shared, and parameters has two different values for it")
    return replacements


def _set_class(x: Tensor, tensor_class: type[Tensor] = Parameter) -> Tensor:
    x.__class__ = tensor_class
    return x


@contextmanager
def _replace_tensors(model: Module, replacements: Mapping[Tensor, Tensor]) -> Iterator[None]:
    """Replace Tensors in the attributes of the model's modules for the duration of the block."""
    saved = []
    try:
        for attributes in map(vars, model.modules()):
            for name, value in list(attributes.items()):
                leaves, structure = flatten_tree(value)
                if any(isinstance(x, Tensor) and x in replacements for x in leaves):
                    leaves = [
                        replacements.get(x, x) if isinstance(x, Tensor) else x for x in leaves
                    ]
                    saved.append((attributes, name, value))
                    attributes[name] = unflatten_tree(structure, leaves)
        yield
    finally:
        for attributes, name, value in saved:
            attributes[name] = value
