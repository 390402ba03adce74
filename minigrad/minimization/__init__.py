"""`minimize`: run any optimizer on a plain function.

driver.py          the function and its argument validation
loop.py            the iteration: step, evaluate, test for termination
compiled_loop.py   many L-BFGS steps in one compiled call
variables.py       `x0` as one array, and back to its tree
objectives.py      the full and the mini-batch objectives of f
black_box.py       the objective for `jac=`
termination.py     the termination criterion and the statuses
gradient_check.py  the error for an f that depends on x outside the autodiff tape
methods.py         optimizer construction
observer.py        `record=`
multi_start.py     many runs from random starting points
interop.py         minigrad's derivatives as arrays, for SciPy's solvers
"""

from .driver import minimize
from .interop import numpy_function
from .multi_start import MultiStartResult, multi_start

__all__ = ["MultiStartResult", "minimize", "multi_start", "numpy_function"]
