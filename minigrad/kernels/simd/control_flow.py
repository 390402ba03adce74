"""Loops, conditionals and mutable variables that exist at run time."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from .values import Index, Operand, SimdValue, as_simd, codegen_context


class Variable:
    """A value that a loop or a branch assigns. LLVM promotes its stack slot to a register."""

    def __init__(self, initial: SimdValue) -> None:
        self.dtype, self.lane_count = initial.dtype, initial.lane_count
        with codegen_context.builder.goto_entry_block():
            self.slot = codegen_context.builder.alloca(initial.register.type)
        self.set(initial)

    def get(self) -> SimdValue:
        return SimdValue(codegen_context.builder.load(self.slot), self.dtype)

    def set(self, x: Operand) -> None:
        codegen_context.builder.store(as_simd(x, self.dtype, self.lane_count).register, self.slot)


def for_range(stop: Index, step: Index = 1, start: Index = 0) -> Iterator[SimdValue]:
    """Emit a loop over `range(start, stop, step)`, for a positive `step`. Yield its index once."""
    builder, counter = codegen_context.builder, Variable(as_simd(start))
    header, body, exit_block = (builder.append_basic_block() for _ in range(3))
    builder.branch(header)
    builder.position_at_end(header)
    index = counter.get()
    builder.cbranch((index < stop).register, body, exit_block)
    builder.position_at_end(body)
    yield index
    counter.set(index + step)
    # The kernels are explicitly vectorised, and their trip counts are often small. LLVM's
    # unrolling would increase both the run time and the compile time.
    hints = [
        builder.module.add_metadata([f"llvm.loop.{hint}"])
        for hint in ("unroll.disable", "disable_nonforced")
    ]
    loop_id = ir.values.MDValue(builder.module, hints, name=str(len(builder.module.metadata)))
    loop_id.operands = (loop_id, *hints)
    builder.branch(header).set_metadata("llvm.loop", loop_id)
    builder.position_at_end(exit_block)


def for_each_vector(
    length: SimdValue, lane_count: int
) -> Iterator[tuple[SimdValue, SimdValue | None]]:
    """Emit a strip-mined loop over `length` elements.

    Yield (index, None) for the loop over full vectors, and then (index, count) for the remainder.
    """
    remainder_start = length & -lane_count
    for index in for_range(remainder_start, lane_count):
        yield index, None
    with if_then(remainder_start < length):
        yield remainder_start, length - remainder_start


@contextmanager
def if_then(condition: SimdValue) -> Iterator[None]:
    """Emit a block that runs only if the scalar `condition` is true."""
    with codegen_context.builder.if_then(condition.register):
        yield


def if_else(condition: SimdValue) -> Iterator[bool]:
    """Emit a two-way branch. Yield True in the `then` block, and False in the `else` block."""
    with codegen_context.builder.if_else(condition.register) as (then_block, else_block):
        with then_block:
            yield True
        with else_block:
            yield False


def return_status_if(condition: SimdValue, status: int) -> None:
    """Return `status` from the kernel if the scalar `condition` is true."""
    with codegen_context.builder.if_then(condition.register, likely=False):
        codegen_context.builder.ret(as_simd(status).register)
