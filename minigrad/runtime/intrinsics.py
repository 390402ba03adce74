"""Raw memory, function pointers and atomic operations, as Numba intrinsics."""

import sys
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WORD = ir.IntType(64)


def _declare_intrinsic(emit: Callable[[IRBuilder, Value, Value], Value]) -> Any:
    """Return an intrinsic (int64, int64) -> int64 whose instruction `emit` builds."""

    def resolve_types(typing_context: Any, a: Any, b: Any) -> Any:
        signature = types.int64(types.int64, types.int64)
        return signature, lambda context, builder, _, values: emit(builder, *values)

    resolve_types.__name__, resolve_types.__doc__ = emit.__name__, emit.__doc__
    return intrinsic(resolve_types)


def _cast_to_pointer(builder: IRBuilder, address: Value) -> Value:
    return builder.inttoptr(address, _WORD.as_pointer())


@_declare_intrinsic
def load_acquire(builder: IRBuilder, address: Value, index: Value) -> Value:
    """Load word number `index` at `address`, with acquire ordering."""
    return builder.load_atomic(
        builder.gep(_cast_to_pointer(builder, address), [index]), "acquire", 8
    )


@_declare_intrinsic
def store_release(builder: IRBuilder, address: Value, word: Value) -> Value:
    """Store `word` at `address`, with release ordering."""
    builder.store_atomic(word, _cast_to_pointer(builder, address), "release", 8)
    return word


@_declare_intrinsic
def atomic_max(builder: IRBuilder, address: Value, word: Value) -> Value:
    """Atomically replace the word at `address` by its maximum with `word`; return the old one."""
    return builder.atomic_rmw("max", _cast_to_pointer(builder, address), word, "acq_rel")


@_declare_intrinsic
def atomic_add(builder: IRBuilder, address: Value, word: Value) -> Value:
    """Atomically add `word` to the word at `address`; return the old one."""
    return builder.atomic_rmw("add", _cast_to_pointer(builder, address), word, "acq_rel")


@_declare_intrinsic
def call_kernel(builder: IRBuilder, kernel: Value, block: Value) -> Value:
    """Call the function at address `kernel` on the argument block at address `block`."""
    return builder.call(
        builder.inttoptr(kernel, ir.FunctionType(_WORD, [_WORD]).as_pointer()), [block]
    )


@intrinsic
def yield_thread(typing_context: Any) -> Any:
    """Let the system run another thread on this core, if one is waiting."""

    def generate(context: Any, builder: IRBuilder, signature: Any, values: Any) -> Any:
        name = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
        function_type = ir.FunctionType(ir.IntType(32), [])
        return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), [])

    return types.int32(), generate
