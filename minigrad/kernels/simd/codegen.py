"""The LLVM function around an emitter: its arguments, status and floating-point mode."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from llvmlite import ir

from ..host import IS_X86
from .control_flow import for_range
from .memory import Matrix, Pointer, allocate_stack
from .values import FLOAT64, INT32, INT64, SimdValue, as_simd, codegen_context, emit_call

_MXCSR_FLUSH_TO_ZERO = 0x8000


class Arguments:
    """A sequential reader of an int64 array, such as the argument list of a task."""

    def __init__(self, start: Pointer) -> None:
        self.cursor = start

    def read_integer(self) -> SimdValue:
        x, self.cursor = self.cursor[0], self.cursor + 1
        return x

    def read_integers(self, count: int) -> list[SimdValue]:
        return [self.read_integer() for _ in range(count)]

    def read_pointer(self, dtype: np.dtype) -> Pointer:
        address = self.read_integer().register
        return Pointer(codegen_context.builder.inttoptr(address, ir.IntType(8).as_pointer()), dtype)

    def read_matrix(self, dtype: np.dtype) -> Matrix:
        return Matrix(self.read_pointer(dtype), *self.read_integers(2))

    def for_each_batch_item(self, dtypes: Sequence[np.dtype]) -> Iterator[list[Matrix]]:
        """Read a batch size, a table of offsets[item, matrix], and a matrix for each of `dtypes`.
        Emit a loop over the batch, and yield the matrices of one item."""
        batch_size, offsets = self.read_integer(), self.read_pointer(INT64)
        matrices = [self.read_matrix(dtype) for dtype in dtypes]
        for item in for_range(batch_size):
            starts = [x.pointer + offsets[item * len(dtypes) + i] for i, x in enumerate(matrices)]
            yield [x._replace(pointer=start) for x, start in zip(matrices, starts)]


def build_function(module: ir.Module, name: str, emit: Callable[[Arguments], None]) -> ir.Function:
    """Add the function `int64 name(int64 *arguments)` to `module`, with the body that `emit`
    generates. It returns 0 unless the body returns a status."""
    word = ir.IntType(64)
    function = ir.Function(module, ir.FunctionType(word, [word.as_pointer()]), name)
    function.attributes.add("noinline")  # otherwise each of Numba's wrappers compiles a copy
    function.linkage = "internal"
    entry_block, body = function.append_basic_block(), function.append_basic_block()
    builder = codegen_context.builder = ir.IRBuilder(entry_block)
    codegen_context.float_dtype = FLOAT64
    builder.branch(body)
    builder.position_at_end(body)
    emit(Arguments(Pointer(function.args[0], INT64)))
    builder.ret(as_simd(0).register)
    return function


@contextmanager
def flush_subnormals() -> Iterator[None]:
    """On x86, where subnormal arithmetic is slow, flush subnormal results to 0 in this block."""
    if not IS_X86:
        yield
        return
    mxcsr = allocate_stack(INT32, 2)  # the saved value, and the modified value

    def access_mxcsr(instruction: str, pointer: Pointer) -> None:
        emit_call(f"llvm.x86.sse.{instruction}", ir.VoidType(), pointer.bitcast(ir.IntType(8)))

    access_mxcsr("stmxcsr", mxcsr)
    mxcsr[1] = mxcsr[0] | _MXCSR_FLUSH_TO_ZERO
    access_mxcsr("ldmxcsr", mxcsr + 1)
    yield
    access_mxcsr("ldmxcsr", mxcsr)
