"""Devices and dtype names. The only device is the CPU."""

from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from ..tensor import Tensor

DTYPES = {
    name: np.dtype(dtype)
    for dtype, aliases in {
        "float32": ["float"], "float64": ["double"], "int64": ["long"], "int32": ["int"],
        "int16": ["short"], "int8": ["char"], "uint8": ["byte"], "bool": [],
    }.items()
    for name in (dtype, *aliases)
}  # fmt: skip
float32, float64, double = DTYPES["float32"], DTYPES["float64"], DTYPES["double"]
int8, int16, int32, int64 = DTYPES["int8"], DTYPES["int16"], DTYPES["int32"], DTYPES["int64"]
uint8, long, short = DTYPES["uint8"], DTYPES["long"], DTYPES["short"]
dtype, iinfo = np.dtype, np.iinfo


def finfo(dtype: Any = np.float64) -> SimpleNamespace:
    """Return the `bits`, `eps`, `min`, `max`, `tiny` and `resolution` of a floating `dtype`."""
    info = np.finfo(dtype)
    names = "eps", "min", "max", "tiny", "smallest_normal", "resolution"
    return SimpleNamespace({name: float(getattr(info, name)) for name in names}, bits=info.bits)


def check_device(name: object) -> None:
    """Raise ValueError unless `name` is the CPU."""
    if str(name) not in ("cpu", "cpu:0"):
        raise ValueError(
            f"device={name!r} is not available: minigrad runs on the CPU only. Write "
            'device="cpu", or "cuda" if mg.cuda.is_available() else "cpu".'
        )


class device(str):
    """The CPU. It equals the string "cpu".

    Raises:
        ValueError: `type` names another device.
    """

    __slots__ = ()
    type = "cpu"

    def __new__(cls, type: str) -> Self:
        check_device(type)
        return super().__new__(cls, "cpu")


CPU = device("cpu")
# Values of `memory_format`, which has no effect: every operation accepts any memory layout.
preserve_format, contiguous_format = "preserve_format", "contiguous_format"


def _ignore_call(*args: object) -> None:
    """Do nothing, as PyTorch does where there is no GPU."""


cuda = SimpleNamespace(
    is_available=lambda: False,
    device_count=lambda: 0,
    manual_seed=_ignore_call,
    manual_seed_all=_ignore_call,
    synchronize=_ignore_call,
    empty_cache=_ignore_call,
)
accelerator = SimpleNamespace(is_available=lambda: False, current_accelerator=lambda: None)
backends = SimpleNamespace(
    mps=SimpleNamespace(is_available=lambda: False),
    cudnn=SimpleNamespace(deterministic=True, benchmark=False),
)


def parse_conversion(
    *targets: Any, device: Any = None, dtype: Any = None, non_blocking: bool = False
) -> np.dtype | None:
    """Return the dtype that the arguments of PyTorch's `to` specify, or None for only a device.

    Raises:
        ValueError: an argument names a device other than the CPU.
    """
    if device is not None:
        check_device(device)
    for target in targets:
        if isinstance(target, Tensor):
            dtype = target.dtype
        elif isinstance(target, int) or (isinstance(target, str) and target not in np.sctypeDict):
            check_device(target)
        elif target is not None:
            dtype = target
    return None if dtype is None else np.dtype(dtype)


def to(x: Tensor, *targets: Any, copy: bool = False, **options: Any) -> Tensor:
    """Convert `x` to a dtype, to the dtype of another Tensor, or to the CPU, where it already is.

    Returns:
        `x` itself if it has that dtype, unless `copy` is true.
    """
    dtype = parse_conversion(*targets, **options)
    return x.astype(x.dtype if dtype is None else dtype, copy=copy)


def type(x: Tensor, dtype: Any) -> Tensor:
    """Cast `x` to a dtype such as `float32`, or to that of a constructor such as `FloatTensor`."""
    return to(x, dtype)


type_as = to


def is_floating_point(x: Tensor) -> bool:
    """Return whether the dtype of `x` is floating."""
    return x.dtype.kind == "f"


def is_tensor(x: object) -> bool:
    """Return whether `x` is a Tensor."""
    return isinstance(x, Tensor)
