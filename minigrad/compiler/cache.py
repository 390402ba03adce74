"""The one cache of executables, and `CompiledFunction`, which guards their use."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from ..kernels import host
from ..runtime.locks import create_lock
from .errors import CompilationError
from .executable import Executable, KernelExecutable
from .pipeline import CompileOptions, compile_graph
from .purity import Guard, InitializationError
from .tracing import TracedFunction

MAX_CACHED_EXECUTABLES, MAX_CACHED_BYTES = 64, 64 * 2**20
MAX_VARIANTS = 8  # of one function at a time, such as its batch sizes; each has an arena
MAX_INITIALIZATIONS = 4  # calls of one function that fill a cache or the like, and so run in Python


class _Compiled(NamedTuple):
    executable: Executable
    coefficients: bytes


class ExecutableCache:
    """Least recently used executables, by signature.

    Nothing is bound to them, so they hold no data apart from constants, and every client runs a
    clone. A hit saves time and changes no result.
    """

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, _Compiled] = OrderedDict()
        self._lock = create_lock()

    def get_or_compile(self, key: Hashable, compile: Callable[[], _Compiled]) -> _Compiled:
        with self._lock:
            if (compiled := self._entries.pop(key, None)) is not None:
                return self._entries.setdefault(key, compiled)
        compiled = compile()
        with self._lock:
            self._entries[key] = compiled
            while (
                len(self._entries) > MAX_CACHED_EXECUTABLES
                or sum(x.executable.byte_count for x in self._entries.values()) > MAX_CACHED_BYTES
            ):
                self._entries.popitem(last=False)
        return compiled

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()


executable_cache = ExecutableCache()


class ForwardSignature(NamedTuple):
    """The signature and the captured arrays of a function, which determine its derivatives' graphs.

    With it, a derivative that is in the cache is not even traced. The derivatives' coefficients
    follow from the function's, so those are part of this signature.
    """

    signature: Hashable
    captured: Sequence[np.ndarray]
    guard: Guard | None = None


@dataclass
class _Entry[E: Executable]:
    key: Hashable
    executable: E
    guard: Guard | None
    is_valid: bool = True


class CompiledFunction[E: Executable = KernelExecutable]:
    """The executables of one function's variants, such as its gradient or each batch size.

    An executable stays valid until `check_guards` finds that the state it depends on has changed,
    or `invalidate` is called. The function is then traced again, and if its signature is the same,
    the executable is only bound anew.

    is_required      raise `CompilationError` if a variant cannot be compiled. Otherwise the
    function
                     falls back to Python until `reset` is called.
    fallback_reason  the file, the line and the cause of that fallback, or None.
    """

    def __init__(self, *, is_required: bool = False) -> None:
        self.is_required = is_required
        self._entries: dict[Hashable, _Entry[E]] = {}
        self.reset()

    def __reduce__(self) -> tuple[object, ...]:
        return CompiledFunction, (), {"is_required": self.is_required}

    @property
    def executables(self) -> list[E]:
        return [entry.executable for entry in self._entries.values() if entry.is_valid]

    @property
    def guards(self) -> list[Guard]:
        return [x.guard for x in self._entries.values() if x.is_valid and x.guard is not None]

    def reset(self) -> None:
        """Try again to compile a function that has fallen back to Python."""
        self.fallback_reason: str | None = None
        self._initialization_count = 0

    def check_guards(self) -> bool:
        """Invalidate each executable whose guard fails, and return whether all guards hold. Call
        this after any of the user's code has run."""
        all_hold = True
        for entry in self._entries.values():
            if entry.is_valid and entry.guard is not None and not entry.guard.holds():
                entry.is_valid = all_hold = False
        return all_hold

    def invalidate(self) -> None:
        for entry in self._entries.values():
            entry.is_valid = False

    def release(self) -> None:
        """Return the executables to the cache. Nothing else may still refer to them."""
        while self._entries:
            self._entries.popitem()[1].executable.release()

    def find_executable(self, variant: Hashable) -> E | None:
        """Return the executable of `variant` if it is known to be valid, and otherwise None."""
        entry = self._entries.get(variant)
        return entry.executable if entry is not None and entry.is_valid else None

    def get_guard(self, variant: Hashable) -> Guard | None:
        return self._entries[variant].guard

    def get_executable(
        self,
        variant: Hashable,
        trace: Callable[[], TracedFunction],
        options: CompileOptions,
        get_forward_signature: Callable[[], ForwardSignature | None] = lambda: None,
    ) -> E | None:
        """Return the bound executable of `variant`, or None if this call must run in Python."""
        if executable := self.find_executable(variant):
            return executable
        if not (host.JIT_ENABLED or options.interpret):
            return None
        entry = self.attempt(
            lambda: self._create_entry(variant, trace, options, get_forward_signature())
        )
        if entry is None:
            return None
        if variant not in self._entries and len(self._entries) == MAX_VARIANTS:
            del self._entries[next(iter(self._entries))]
        self._entries[variant] = entry
        return entry.executable

    def attempt[T](self, compile: Callable[[], T]) -> T | None:
        """Return `compile()`, which traces the function; or None, if it must run in Python."""
        try:
            return None if self.fallback_reason else compile()
        except CompilationError as error:
            self._initialization_count += 1
            if type(error) is InitializationError and (
                self._initialization_count <= MAX_INITIALIZATIONS
            ):
                return None
            if self.is_required:
                raise
            self.fallback_reason, self._entries = error.reason, {}
            return None

    def _create_entry(
        self,
        variant: Hashable,
        trace: Callable[[], TracedFunction],
        options: CompileOptions,
        forward_signature: ForwardSignature | None,
    ) -> _Entry[E]:
        source, previous = forward_signature or trace(), self._entries.get(variant)
        if isinstance(source, TracedFunction):
            key, compiled = _get_key(source, options), _get_or_compile(source, options)
        else:
            key = source.signature, variant, options, host.get_thread_count()
            compiled = executable_cache.get_or_compile(
                key, lambda: _get_or_compile(trace(), options)
            )
        is_reusable = previous is not None and previous.key == key
        executable = previous.executable if previous and is_reusable else compiled[0].acquire()
        executable.bind_captured(source.captured)
        executable.bind_coefficients(compiled.coefficients)
        return _Entry(key, cast(E, executable), source.guard)


def _get_key(traced: TracedFunction, options: CompileOptions) -> Hashable:
    return traced.signature, options, host.get_thread_count()


def _get_or_compile(traced: TracedFunction, options: CompileOptions) -> _Compiled:
    def compile() -> _Compiled:
        return _Compiled(compile_graph(traced.graph, options), b"")

    cached = executable_cache.get_or_compile(_get_key(traced, options), compile)
    return cached._replace(coefficients=traced.coefficients)
