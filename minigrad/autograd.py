"""Gradients of Tensors that have already been computed, as in `torch.autograd`."""

from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Any

from .autodiff import Tensor, ops
from .autodiff.context import override_context
from .autodiff.linearization import collect_seeds
from .autodiff.missing import define_module_getattr
from .autodiff.tape import create_seed_gradient, run_reverse_pass
from .autodiff.tensor import GradientError

__all__ = ["grad"]


def grad(
    outputs: Tensor | Iterable[Tensor],
    inputs: Tensor | Iterable[Tensor] | Mapping[str, Tensor],
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool = False,
    *,
    materialize_grads: bool = False,
    only_inputs: bool = True,
) -> Any:
    """Return Σ Jᵀ g over the `outputs`, for each of the `inputs`. No `.grad` changes.

    Args:
        outputs: The Tensors to differentiate.
        inputs: The Tensors to differentiate by: leaves, or intermediate results.
        grad_outputs: The vector g for each output. None stands for 1 at an output of one element.
        retain_graph: Ignored; the tape lives as long as the outputs do.
        create_graph: Whether the gradients are recorded, so that they can be differentiated.
        allow_unused: Whether an input on which no output depends gets None instead of raising.
        materialize_grads: Whether such an input gets zeros.
        only_inputs: Ignored, as in PyTorch.

    Returns:
        A tuple with a gradient for each input, or a dict if `inputs` is one.

    Raises:
        GradientError: An output or an input requires no gradient, an input is unused, or an output
            of several elements has no vector.
        ValueError: `grad_outputs` does not match `outputs` in length or in shape.

    >>> x = Tensor([1.0, 2.0], requires_grad=True)
    >>> grad((x**2).sum(), x)
    (tensor([2., 4.]),)
    """
    ys, xs = _list_tensors(outputs, "outputs"), _list_tensors(inputs, "inputs")
    vectors = [None] * len(ys) if grad_outputs is None else grad_outputs
    if not isinstance(vectors, list | tuple):
        vectors = [vectors]
    if len(vectors) != len(ys):
        raise ValueError(f"grad_outputs has {len(vectors)} entries, but outputs has {len(ys)}")
    for i, (y, g) in enumerate(zip(ys, vectors)):
        if g is None and y.size != 1:
            raise GradientError(
                f"outputs[{i}] has shape {y.shape}, so it needs a vector in grad_outputs. "
                "mg.ones_like(output) gives the gradient of its sum."
            )
    with override_context(grad_enabled=bool(create_graph)):
        pairs = [(y, create_seed_gradient(y) if g is None else g) for y, g in zip(ys, vectors)]
        totals = _compute_total_gradients(collect_seeds(pairs), xs)
        gradients: list[Tensor | None] = []
        for i, x in enumerate(xs):
            if x in totals:
                gradients.append(ops.copy(totals[x]))  # never a vector of `grad_outputs` itself
            elif allow_unused or materialize_grads:
                gradients.append(ops.zeros_like(x) if materialize_grads else None)
            else:
                raise GradientError(
                    f"no output depends on inputs[{i}], of shape {x.shape}. Pass allow_unused=True "
                    "to get None for it."
                )
    return dict(zip(inputs, gradients)) if isinstance(inputs, Mapping) else tuple(gradients)


def _compute_total_gradients(
    seeds: dict[Tensor, Tensor], inputs: list[Tensor]
) -> dict[Tensor, Tensor]:
    """Return the gradient of each input that has one.

    A reverse pass stops at each input, but one input may be computed from another. So further
    passes continue from the computed inputs, the latest first, when their gradients are complete.
    """
    pending = sorted(set(inputs), key=attrgetter("sequence_number"))
    totals: dict[Tensor, Tensor] = {}
    while pending:
        for x, g in zip(pending, run_reverse_pass(seeds, pending) if seeds else ()):
            if g is not None:
                totals[x] = totals[x] + g if x in totals else g
        latest = pending.pop()
        seeds = {latest: totals[latest]} if latest.op is not None and latest in totals else {}
    return totals


def _list_tensors(tensors: Any, name: str) -> list[Tensor]:
    if isinstance(tensors, Mapping):
        tensors = tensors.values()
    is_single = isinstance(tensors, Tensor) or not isinstance(tensors, Iterable)
    if not (items := [tensors] if is_single else list(tensors)):
        raise ValueError(f"{name} is empty")
    for i, x in enumerate(items):
        if not isinstance(x, Tensor):
            raise TypeError(
                f"{name}[{i}] is a {type(x).__name__}, not a Tensor. To differentiate a function, "
                "use mg.grad(f)(x)."
            )
        if not x.requires_grad:
            raise GradientError(
                f"{name}[{i}], of shape {x.shape}, does not require a gradient. Call "
                "requires_grad_() on the inputs before computing the outputs, outside no_grad; and "
                "pass create_graph=True for a gradient that is differentiated again."
            )
    return items


__getattr__ = define_module_getattr(
    __name__,
    {
        "Variable": "use the Tensor itself, or x.requires_grad_()",
        "Function": "declare an mg.Primitive",
        "functional": "use mg.jacobian, mg.hessian, mg.jvp, mg.vjp or mg.hvp",
        "gradcheck": "use mg.gradcheck",
        "backward": "use loss.backward()",
        "set_detect_anomaly": 'use np.errstate(invalid="raise") to find NaN in the forward pass',
    },
)
