"""Compilation on first use, with the machine code cached on disk."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numba
from numba import types
from numba.extending import intrinsic, overload_method, register_jitable

from .host import JIT_ENABLED
from .numba_internals import compile_cfunc, enable_disk_cache
from .simd import Arguments, build_function

_KERNELS_DIRECTORY = Path(__file__).parent
_emitters: dict[int, Callable[[Arguments], None]] = {}


class Kernel(NamedTuple):
    """A C function `int64 kernel(int64 *arguments)` that returns 0 or an error status."""

    name: str
    address: int
    cfunc: Any  # owns the machine code at `address`


def njit_cached(function: Callable[..., Any]) -> Any:
    """`numba.njit` with the disk cache, reassociation of sums, and NumPy's division semantics.
    (Numba's default raises on division by zero, which prevents vectorisation.)

    `function` must not return an array inside a tuple: Numba then converts a KeyboardInterrupt
    into a SystemError.
    """
    options = {"error_model": "numpy", "fastmath": {"contract", "reassoc"}, "nogil": True}
    dispatcher = numba.njit(**options)(function)
    if JIT_ENABLED:
        enable_disk_cache(dispatcher, function)
    return dispatcher


def make_jitable[T](target: T) -> T:
    """Make a function, or the public methods of a NamedTuple class, callable from compiled code.

    Calls from Python still run as Python, and both versions round identically.
    """
    options = {"error_model": "numpy", "fastmath": False}
    if not isinstance(target, type):
        return register_jitable(**options)(target)

    def register_method(name: str, method: FunctionType) -> None:
        @overload_method(types.BaseNamedTuple, name, jit_options=options)
        @functools.wraps(method)
        def get_implementation(self: Any, *arguments: Any) -> FunctionType | None:
            return method if self.instance_class is target else None

    for name, method in vars(target).items():
        if isinstance(method, FunctionType) and not name.startswith("_"):
            register_method(name, method)
    return target


def njit_with_dependencies(*modules: ModuleType) -> Callable[[Callable[..., Any]], Any]:
    """`njit_cached` for a function that calls into `modules`.

    Numba invalidates its cache only if the function's own file changes, so the hash of `modules`
    becomes part of the cache name.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        function.__qualname__ += "_" + _hash_files(*[Path(str(x.__file__)) for x in modules])
        return njit_cached(function)

    return decorate


@functools.cache
def compile_kernel(emit: Callable[..., None], *constants: Any) -> Kernel:
    """Compile the code that the emitter `emit(args, *constants)` generates, or load it from disk.

    A kernel that involves user code is not cached on disk, because its dependencies are unknown.

    Raises:
        CodegenError: If `emit` uses an operation that `simd` cannot compile.
    """
    description = _describe((emit, constants))
    # Numba's cache is keyed by the function's name, so the name must cover all that the code
    # depends on. Otherwise two specialisations, or two versions of a helper, would collide.
    digest = _hash_text(description + _hash_kernel_sources())
    key = int(digest, 16)
    _emitters[key] = lambda args: emit(args, *constants)

    def entry_point(arguments: Any) -> int:
        return _call_emitted_function(key, arguments)

    name = emit.__name__.strip("_").removeprefix("emit_")
    entry_point.__name__ = entry_point.__qualname__ = f"{name}_{digest}"
    cfunc = compile_cfunc(entry_point, use_disk_cache="<user" not in description)
    return Kernel(name, cfunc.address, cfunc)


@intrinsic(prefer_literal=True)
def _call_emitted_function(typing_context: Any, key: Any, arguments: Any) -> Any:
    """Generate the function for `_emitters[key]`, where `key` is a literal, and call it."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name, emit = f"body_{key.literal_value}", _emitters[key.literal_value]
        return builder.call(build_function(builder.module, name, emit), [values[1]])

    return types.int64(key, arguments), generate


def _describe(constant: Any) -> str:
    """Return a string that identifies `constant` and its source. User code is marked "<user"."""
    if isinstance(constant, tuple):
        return f"({', '.join(map(_describe, constant))})"
    if dataclasses.is_dataclass(constant):
        fields = tuple(getattr(constant, field.name) for field in dataclasses.fields(constant))
        call_method = vars(type(constant)).get("__call__")
        return type(constant).__qualname__ + _describe((fields, call_method))
    if isinstance(constant, FunctionType):
        code, path = constant.__code__, Path(constant.__code__.co_filename)
        if not path.is_relative_to(_KERNELS_DIRECTORY.parent) or constant.__closure__:
            return f"<user function {id(constant)}>"
        # Two lambdas on one line can have equal bytecode, and differ only in their columns.
        position = f"{code.co_firstlineno} {code.co_linetable.hex()}"
        return f"{constant.__qualname__} {position} {code.co_code.hex()} {_hash_files(path)}"
    if callable(constant):
        is_numpy = type(constant).__module__.startswith("numpy")
        return constant.__name__ if is_numpy else f"<user object {id(constant)}>"
    return repr(constant)


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:15]  # 60 bits fit in an int64


@functools.cache
def _hash_files(*paths: Path) -> str:
    return _hash_text("".join(path.read_text("utf-8") for path in paths))


@functools.cache
def _hash_kernel_sources() -> str:
    return _hash_files(*sorted(_KERNELS_DIRECTORY.rglob("*.py")))
