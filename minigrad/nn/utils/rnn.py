"""Batches of sequences that differ in length."""

from collections.abc import Iterable

from ...autodiff import Tensor, as_tensor, missing, ops
from ...autodiff.promotion import Operand
from ...checks import check_choice
from .. import equivalents


def pad_sequence(
    sequences: Iterable[Operand],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Pad `sequences`, each of shape (length, ...), to the longest, and stack them.

    Args:
        sequences: N sequences, whose steps have one shape.
        batch_first: Whether the result has shape (N, T, ...) instead of (T, N, ...).
        padding_value: The value of the added steps.
        padding_side: "right" or "left".

    Raises:
        ValueError: There is no sequence, or the steps differ in shape.
    """
    check_choice("padding_side", padding_side, ("right", "left"))
    tensors = list(map(as_tensor, sequences))
    if len({x.shape[1:] for x in tensors}) != 1 or not all(x.ndim for x in tensors):
        raise ValueError(
            "sequences must be one or more Tensors whose shapes differ only along axis 0, not "
            f"{sorted({x.shape for x in tensors})}"
        )
    max_length, padded = max(map(len, tensors)), []
    for x in tensors:
        widths = (0, max_length - len(x)) if padding_side == "right" else (max_length - len(x), 0)
        padded.append(ops.pad(x, [widths, *[(0, 0)] * (x.ndim - 1)], constant_values=padding_value))
    return ops.stack(padded, 0 if batch_first else 1)


__getattr__ = missing.define_module_getattr(__name__, equivalents.SEQUENCE_EQUIVALENTS)
