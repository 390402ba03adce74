"""An embedded language for SIMD kernels, which generates LLVM IR.

An emitter is a Python function that runs once, at compile time. Python control flow in it is
therefore metaprogramming: `for r in range(4)` unrolls, and a list of Variables is a set of
registers. Run-time control flow has the prefix `simd`: `for i in simd.for_range(n)` and
`with simd.if_then(condition)`.

    values         `SimdValue`, a scalar or vector register that supports NumPy's functions
    functions      exp, log, tanh, erf and the other transcendental functions
    control_flow   loops, conditionals and mutable variables
    memory         pointers, strided matrices, partial loads and stores, and stack memory
    predication    converts a Python `if` on a vector into lane-wise selects
    codegen        wraps an emitter in an LLVM function, and reads its arguments
"""

from . import functions  # importing it registers its functions in `values.NUMPY_FUNCTIONS`
from .codegen import Arguments, build_function, flush_subnormals
from .control_flow import Variable, for_each_vector, for_range, if_else, if_then, return_status_if
from .memory import Matrix, Pointer, allocate_stack, make_prefix_mask
from .predication import predicate_branches
from .values import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    CodegenError,
    Index,
    SimdValue,
    as_simd,
    codegen_context,
)
