"""Pointers and strided matrices, with loads and stores of scalars, full vectors and partial
vectors."""

from typing import NamedTuple

import numpy as np
from llvmlite import ir

from ..host import HAS_MASKS
from .control_flow import Variable, if_else, if_then
from .values import (
    BOOL,
    INT32,
    LLVM_INT32,
    Index,
    Operand,
    SimdValue,
    as_simd,
    codegen_context,
    emit_call,
    get_llvm_type,
    get_type_suffix,
)


class Pointer:
    """The address of elements of `dtype`. As in C, pointer arithmetic is in elements."""

    def __init__(self, register: ir.Value, dtype: np.dtype) -> None:
        self.dtype = dtype
        self.storage_dtype = np.dtype(np.uint8) if dtype == BOOL else dtype
        pointer_type = get_llvm_type(self.storage_dtype).as_pointer()
        self.register = codegen_context.builder.bitcast(register, pointer_type)

    def __add__(self, offset: Index) -> Pointer:
        register = codegen_context.builder.gep(self.register, [as_simd(offset).register])
        return Pointer(register, self.dtype)

    def __getitem__(self, index: Index) -> SimdValue:
        return (self + index).load()

    def __setitem__(self, index: Index, x: Operand) -> None:
        (self + index).store(as_simd(x, self.dtype))

    @staticmethod
    def select(condition: SimdValue, if_true: Pointer, if_false: Pointer) -> Pointer:
        """Choose between two pointers of one dtype, without a branch."""
        registers = condition.register, if_true.register, if_false.register
        return Pointer(codegen_context.builder.select(*registers), if_false.dtype)

    def bitcast(self, pointee_type: ir.Type) -> ir.Value:
        return codegen_context.builder.bitcast(self.register, pointee_type.as_pointer())

    def load(self, lane_count: int = 0, count: SimdValue | None = None) -> SimdValue:
        """Load a scalar or a vector. If `count` is given, lanes from `count` on are 0, not read."""
        dtype = self.storage_dtype
        llvm_type = get_llvm_type(dtype, lane_count)
        if count is None:
            register = codegen_context.builder.load(self.bitcast(llvm_type), align=1)
            return SimdValue(register, dtype).astype(self.dtype)
        if HAS_MASKS:
            name = f"llvm.masked.load.{get_type_suffix(dtype, lane_count)}.p0"
            mask, source = make_prefix_mask(count, lane_count).register, self.bitcast(llvm_type)
            register = emit_call(name, llvm_type, source, LLVM_INT32(1), mask, llvm_type(None))
            return SimdValue(register, dtype).astype(self.dtype)
        result, raw = Variable(as_simd(0, dtype, lane_count)), Pointer(self.register, dtype)
        for is_full in if_else(count >= lane_count):
            result.set(raw.load(lane_count) if is_full else raw._load_partial(lane_count, count))
        return result.get().astype(self.dtype)

    def store(self, x: SimdValue, count: SimdValue | None = None) -> None:
        """Store a scalar or a vector. If `count` is given, only that many lanes are written."""
        x = x.astype(self.dtype).astype(self.storage_dtype)
        target, raw = self.bitcast(x.register.type), Pointer(self.register, self.storage_dtype)
        if count is None:
            codegen_context.builder.store(x.register, target, align=1)
        elif HAS_MASKS:
            name = f"llvm.masked.store.{get_type_suffix(x.dtype, x.lane_count)}.p0"
            mask = make_prefix_mask(count, x.lane_count).register
            emit_call(name, ir.VoidType(), x.register, target, LLVM_INT32(1), mask)
        else:
            for is_full in if_else(count >= x.lane_count):
                raw.store(x) if is_full else raw._store_partial(x, count)

    # Without masked instructions there is one access for each set bit of `count`: 7 lanes are
    # 4 + 2 + 1. The last access is a scalar, because one-lane vectors crash LLVM's optimiser.

    def _load_partial(self, lane_count: int, count: SimdValue) -> SimdValue:
        half, all_lanes = lane_count // 2, range(lane_count)
        if half == 1:
            result = Variable(zeros := as_simd(0, self.dtype, 2))
            with if_then((count & 1) != 0):
                result.set(as_simd(self[0], self.dtype, 2).shuffle(zeros, [0, 2]))
            return result.get()
        remainder = (self + (count & half))._load_partial(half, count)
        result = Variable(remainder.shuffle(as_simd(0, self.dtype, half), all_lanes))
        with if_then((count & half) != 0):
            result.set(self.load(half).shuffle(remainder, all_lanes))
        return result.get()

    def _store_partial(self, x: SimdValue, count: SimdValue) -> None:
        half, (low, high) = x.lane_count // 2, x.split_halves()
        remainder = Variable(low)
        with if_then((count & half) != 0):
            self.store(low)
            remainder.set(high)
        if half > 1:
            (self + (count & half))._store_partial(remainder.get(), count)

    def prefetch(self) -> None:
        """Prefetch this address for reading. An invalid address does not fault."""
        options = map(LLVM_INT32, (0, 3, 1))  # read access, maximum locality, data cache
        emit_call("llvm.prefetch.p0", ir.VoidType(), self.bitcast(ir.IntType(8)), *options)


class Matrix(NamedTuple):
    """A strided matrix view. The strides are in elements."""

    pointer: Pointer
    row_stride: SimdValue
    column_stride: SimdValue

    @classmethod
    def select(cls, condition: SimdValue, if_true: Matrix, if_false: Matrix) -> Matrix:
        strides = [np.where(condition, a, b) for a, b in zip(if_true[1:], if_false[1:])]
        return cls(Pointer.select(condition, if_true.pointer, if_false.pointer), *strides)

    def get_pointer(self, row: Index, column: Index) -> Pointer:
        return self.pointer + (row * self.row_stride + column * self.column_stride)

    def get_submatrix(self, row: Index, column: Index) -> Matrix:
        """Return the view whose first element is at (row, column)."""
        return self._replace(pointer=self.get_pointer(row, column))

    def transpose(self) -> Matrix:
        return Matrix(self.pointer, self.column_stride, self.row_stride)


def allocate_stack(dtype: np.dtype, length: int) -> Pointer:
    """Allocate a few elements on the stack, aligned to a cache line. See also `calls.Workspace`."""
    byte_array = ir.ArrayType(ir.IntType(8), length * dtype.itemsize)
    with codegen_context.builder.goto_entry_block():
        slot = codegen_context.builder.alloca(byte_array)
    slot.align = 64
    return Pointer(slot, dtype)


def make_prefix_mask(count: SimdValue, lane_count: int) -> SimdValue:
    """Return a mask of `lane_count` lanes in which the first `count` are set."""
    indices = ir.Constant(get_llvm_type(INT32, lane_count), list(range(lane_count)))
    return SimdValue(indices, INT32) < np.minimum(count, lane_count)
