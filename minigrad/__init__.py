"""minigrad: autodiff and optimizers on NumPy and Numba."""

from typing import Any

from .autodiff import Tensor, enable_grad  # isort: skip
from . import (
    autograd,
    curvature,
    datasets,
    distributions,
    linalg,
    migration,
    nn,
    optim,
    problems,
    schedules,
    special,
    utils,
)
from .autodiff import missing
from .autodiff.batching import BatchingError, vmap
from .autodiff.gradcheck import gradcheck
from .autodiff.multi_output import MultiOutputPrimitive
from .autodiff.ops import *  # noqa: F403
from .autodiff.ops import sparse
from .autodiff.ops.sparse import mm as spmm
from .autodiff.ops.sparse import sparse_coo_tensor
from .autodiff.primitive import Elementwise, Primitive
from .autodiff.random import Generator, manual_seed
from .autodiff.scan import scan
from .autodiff.spellings import *  # type: ignore[assignment]  # noqa: F403
from .autodiff.spellings import DTYPES
from .autodiff.tensor import GradientError
from .autodiff.transforms import *  # noqa: F403
from .compiler import CompilationError
from .fitting import FitError, FitWarning, LeastSquaresResult, curve_fit, least_squares
from .lab import compare, probe_rates
from .minimization import minimize, multi_start, numpy_function
from .serialization import load, save
from .staging import jit
from .training import History, ReduceOnPlateau, Trainer, TrainingWarning
lazy from . import plot  # Matplotlib is slow to import

__version__ = "0.1.0"
_raise_missing_name = missing.define_module_getattr(__name__, missing.MODULE_EQUIVALENTS)


def __getattr__(name: str) -> Any:
    if name in ("float", "int", "bool"):  # as globals, they would hide the builtins in `import *`
        return DTYPES[name]
    return _raise_missing_name(name)
