"""PyTorch's spellings, as thin layers over `ops`. No derivative is declared here.

Those in `__all__` are also `minigrad.<name>`, where they replace the operation of the same name.
`torch_methods.py` makes Tensor methods of these functions. NumPy's functions lead to `ops`, so they
always have NumPy's meaning.
"""

# ruff: noqa: F403, F405
# mypy: disable-error-code="assignment, no-redef"
from math import e, inf, nan, pi

from ..ops import *
from ..size import Size
from .ambiguous import max, min, std, var
from .creation import *
from .devices import *
from .elementwise import *
from .grad_modes import *
from .in_place import *
from .indexing import *
from .keywords import *
from .ordering import *
from .products import *
from .sampling import *
from .shapes import *

from .creation import as_tensor, tensor  # isort: skip  # other modules import the plain ones

__all__ = [
    "BoolTensor", "ByteTensor", "DoubleTensor", "FloatTensor", "IntTensor", "LongTensor", "Size",
    "absolute", "accelerator", "acos", "acosh", "add", "addcdiv", "addcmul", "addmm", "all",
    "allclose", "amax", "amin", "any", "arange", "argmax", "argmin", "argsort", "argwhere",
    "as_tensor", "asarray", "asin", "asinh", "atan", "atan2", "atanh", "backends", "baddbmm",
    "bernoulli", "bincount", "bmm", "broadcast_shapes", "broadcast_tensors", "broadcast_to",
    "bucketize", "cat", "cdist", "chunk", "clamp", "clamp_max", "clamp_min", "clone", "concat",
    "concatenate", "contiguous_format", "corrcoef", "count_nonzero", "cov", "cross", "cuda",
    "cumprod", "cumsum", "deg2rad", "det", "detach", "device", "diag", "diag_embed", "diagonal",
    "diff", "digamma", "dist", "div", "double", "dtype", "e", "einsum", "empty", "empty_like", "eq",
    "erfc", "erfinv", "eye", "finfo", "flatten", "flip", "fliplr", "flipud", "float32", "float64",
    "fmod", "frac", "from_numpy", "full", "full_like", "gather", "ge", "gt", "iinfo", "index_add",
    "index_copy", "index_fill", "index_select", "inf", "inference_mode", "int8", "int16", "int32",
    "int64", "inverse", "is_floating_point", "is_grad_enabled", "is_tensor", "isclose", "isinf",
    "kron", "kthvalue", "le", "lerp", "lgamma", "linspace", "log_softmax", "logdet", "logit",
    "logspace", "logsumexp", "long", "lt", "masked_fill", "masked_select", "matrix_power", "max",
    "mean", "median", "meshgrid", "min", "mm", "movedim", "mul", "multinomial", "mv", "nan",
    "nan_to_num", "nanmean", "nansum", "narrow", "ne", "neg", "no_grad", "nonzero", "norm",
    "normal", "numel", "ones", "ones_like", "permute", "pi", "pinverse", "pow", "preserve_format",
    "prod", "quantile", "rad2deg", "rand", "rand_like", "randint", "randint_like", "randn",
    "randn_like", "randperm", "repeat_interleave", "roll", "round", "rsqrt", "scatter",
    "scatter_add", "searchsorted", "select", "set_grad_enabled", "short", "slogdet", "softmax",
    "sort", "split", "squeeze", "stack", "std", "std_mean", "sub", "sum", "swapdims", "t",
    "take_along_dim", "tensor", "tensor_split", "tensordot", "tile", "topk", "transpose",
    "trapezoid", "trapz", "tril", "triu", "true_divide", "trunc", "uint8", "unbind", "unflatten",
    "unique", "unsqueeze", "var", "var_mean", "where", "xlogy", "zeros", "zeros_like",
]  # fmt: skip

# A function that a factory made is pickled by its name here, not by that of the one that it wraps.
for _name in __all__:
    if getattr(_function := globals()[_name], "__closure__", None):
        _function.__module__, _function.__name__, _function.__qualname__ = __name__, _name, _name
