"""The operations on Tensors. Those in `__all__` are also `minigrad.<name>`, and NumPy's functions
of the same name lead to them."""

# ruff: noqa: F403, F405
from . import dispatch as dispatch
from . import linalg as linalg
from . import special as special
from .activations import *
from .arithmetic import *
from .contractions import *
from .convolution import *
from .creation import *
from .euclidean import *
from .indexing import *
from .joining import *
from .piecewise import *
from .products import *
from .reductions import *
from .samples import *
from .shape import *
from .sliding import *
from .softmax import *
from .sorting import *
from .summation import *
from .transcendental import *

__all__ = [
    "abs", "add", "all", "any", "append", "arccos", "arccosh", "arcsin", "arcsinh", "arctan",
    "arctan2", "arctanh", "argmax", "argmin", "astype", "atleast_1d", "atleast_2d",
    "broadcast_arrays", "broadcast_to", "ceil", "clip", "column_stack", "concatenate", "convolve",
    "copy", "cos", "cosh", "cumprod", "cumsum", "diag", "diagonal", "diff", "divide", "dot",
    "einsum", "elu", "equal", "erf", "exp", "exp2", "expand_dims", "expm1", "flip", "floor",
    "floor_divide", "full_like", "gelu", "greater", "greater_equal", "hstack", "hypot", "identity",
    "inner", "interp", "isfinite", "isnan", "leaky_relu", "less", "less_equal", "log", "log1p",
    "log2", "log10", "log_sigmoid", "log_softmax", "logaddexp", "logical_and", "logical_not",
    "logical_or", "logical_xor", "logsumexp", "matmul", "max", "maximum", "mean", "median", "min",
    "minimum", "moveaxis", "multiply", "nanmean", "nansum", "negative", "norm", "not_equal", "ones",
    "ones_like", "outer", "pad", "polyval", "power", "prod", "ravel", "reciprocal", "relu",
    "remainder", "repeat", "reshape", "rint", "roll", "round", "sigmoid", "sign", "silu", "sin",
    "sinh", "softmax", "softplus", "sort", "split", "sqrt", "square", "squeeze", "stack", "std",
    "subtract", "sum", "swapaxes", "take", "take_along_axis", "tan", "tanh", "tensordot", "tile",
    "trace", "transpose", "trapezoid", "tril", "triu", "var", "vdot", "vstack", "where", "zeros",
    "zeros_like",
]  # fmt: skip
