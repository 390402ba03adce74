"""`PurityMonitor`: observes a trace with `sys.monitoring`, and refuses what it cannot prove."""

import re
import sys
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from types import CodeType, FrameType, FunctionType, MethodType
from typing import TYPE_CHECKING, NoReturn, Self

import numpy as np

from ...autodiff import Tensor
from ...autodiff.symbol import Symbol
from ...runtime.locks import create_lock
from ..errors import CompilationError, find_user_line
from .allowlist import REFLECTIVE_FUNCTIONS, Purity, classify_callable, get_qualified_name
from .bytecode import find_line, find_names
from .guard import Guard, Record
from .snapshot import Snapshot, is_routine

if TYPE_CHECKING:
    from ..tracing import TracedFunction

type Roots = Mapping[str, object]

_CACHE_METHODS = {"cache_info", "cache_clear"}
_ATTRIBUTE_FIELD = re.compile(r"\{[^}:]*\.")  # as in "{0.rate}"


class InitializationError(CompilationError):
    """The function changed state in this call but would not in the next, as when it fills a cache.
    This call must run in Python, and the next one can be traced."""


class PurityMonitor(Snapshot):
    """Within a `with` block, checks each call by the code that is reachable from `roots`.

    Only that code is instrumented, and only within the block, so the library runs at full speed.
    An impure call is refused before it happens, so `restore` can undo the whole block.

    Args:
        roots: The user's objects that the block uses, by name.
        is_required: Accept the calls that cannot be checked, as `compile=True` does.
    """

    untraced_fields = frozenset(["array", "arrays", "sequence_number", "grad"])  # of a Tensor

    def __init__(self, roots: Roots, is_required: bool) -> None:
        super().__init__()
        self._roots, self._is_required = roots, is_required
        self._watched: dict[int, CodeType] = {}
        self._error: CompilationError | None = None
        self._numpy_random_state: object = None

    def __enter__(self) -> Self:
        self._token = _active_monitors.set((*_active_monitors.get(), self))
        try:
            for name, value in self._roots.items():
                self.add_object(value, name)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception_info: object) -> None:
        _active_monitors.reset(self._token)
        _instrumentation.release(list(self._watched.values()))
        if self._error is not None:  # even if the user's code caught it
            raise self._error
        if (state := self._numpy_random_state) and state != _describe_numpy_random_state():
            raise CompilationError("it draws from NumPy's random generator", self._find_line(""))

    def watch_code(self, code: CodeType) -> None:
        if id(code) not in self._watched:
            if not self._watched and not _instrumentation.is_working():
                self._raise(CompilationError("a debugger keeps sys.monitoring from observing it"))
            self._watched[id(code)] = code
            _instrumentation.acquire(code)
            for constant in code.co_consts:  # lambdas, generators and inner functions
                if isinstance(constant, CodeType):
                    self.watch_code(constant)

    def refuse(self, purity: Purity, cause: str, name: str | None) -> None:
        if purity is Purity.IMPURE:
            self._raise(CompilationError(cause, self._find_line(name)))
        if not self._is_required:
            cause += ", which cannot be checked (compile=True takes your word for it)"
            self._raise(CompilationError(cause, self._find_line(name)))
        # Libraries such as scipy.stats draw from that generator.
        self._numpy_random_state = self._numpy_random_state or _describe_numpy_random_state()

    def create_change_error(
        self, change: Record, error_type: type[CompilationError] = CompilationError
    ) -> CompilationError:
        return error_type(f"it changes `{change.name}`", self._find_line(change.name))

    def _find_line(self, name: str | None) -> str | None:
        return find_user_line() if name is None else find_line(self._started.values(), name)

    def _raise(self, error: CompilationError) -> NoReturn:
        self._error = self._error or error
        raise error

    def _check_start(self, frame: FrameType) -> None:
        self.add_code(frame.f_code, frame.f_globals)
        usage = find_names(frame.f_code)
        names = usage.attributes & _CACHE_METHODS
        for name, variable in usage.fields:
            if name in self.untraced_fields:
                owner = frame.f_locals.get(variable or "", frame.f_globals.get(variable or ""))
                if owner is None or isinstance(owner, Tensor):
                    names.add(name)
        for name in names:
            self.refuse(Purity.IMPURE, f"it uses `.{name}`, which a trace cannot follow", name)

    def _check_call(self, callee: object, first_argument: object) -> None:
        if not is_routine(callee):  # a callable object was checked when it was reached
            return
        if callee in REFLECTIVE_FUNCTIONS:
            self.add_all_attributes(first_argument)
        elif callee is type and type(first_argument) is Symbol:
            self._raise(
                CompilationError("it takes the `type` of a number that may vary: use isinstance")
            )
        elif callee is hash and type(first_argument).__hash__ is object.__hash__:
            self._raise(CompilationError("it hashes an object by its address"))
        elif callee in (str.format, str.format_map) and _ATTRIBUTE_FIELD.search(
            str(first_argument)
        ):
            self._raise(CompilationError("it reads an attribute through a format string"))
        else:
            purity = classify_callable(callee)
            if purity is Purity.OBSERVABLE:
                function = callee.__func__ if isinstance(callee, MethodType) else callee
                assert isinstance(function, FunctionType)
                self.watch_code(function.__code__)
            elif purity is not Purity.PURE:
                self.refuse(purity, f"it calls {get_qualified_name(callee)}", None)


def trace_pure(
    trace: Callable[[], TracedFunction], roots: Roots, is_required: bool
) -> TracedFunction:
    """Return `trace()` with the guard under which it stands for every call. No state is changed.

    Args:
        trace: Traces a function that calls the user's code.
        roots: The user's objects that it uses, by name.
        is_required: Whether to accept the calls that cannot be checked.

    Raises:
        InitializationError: Only the first call changes state.
        CompilationError: The function is not proven pure.
    """
    monitors = [PurityMonitor(roots, is_required) for _ in range(2)]
    try:
        with monitors[0] as first:
            traced = trace()
        if not (changes := first.find_changes()):
            check_aliases(guard := first.create_guard(), traced.written)
            return traced._replace(guard=guard)
        with monitors[1] as second:
            trace()
        for change in second.find_changes():
            raise second.create_change_error(change)
        raise first.create_change_error(changes[0], InitializationError)
    except BaseException as error:
        for monitor in reversed(monitors):
            monitor.restore()
        if is_required or isinstance(error, CompilationError) or not isinstance(error, Exception):
            raise
        # If the function itself is at fault, it raises the error again when it runs in Python.
        cause = f"tracing it raises {type(error).__name__}: {error}"
        raise CompilationError(cause, find_user_line(error)) from error


def check_aliases(guard: Guard, written: Sequence[np.ndarray]) -> None:
    """Raise if the code holds, as a NumPy array, memory that the graph writes."""
    for memory in guard.memories:
        if any(np.may_share_memory(memory.buffer, array) for array in written):
            raise CompilationError(f"it uses the array `{memory.name}`, which each step modifies")


def _describe_numpy_random_state() -> object:
    _, key, *position = np.random.get_state()
    return key.tobytes(), position  # type: ignore[union-attr]


_active_monitors: ContextVar[tuple[PurityMonitor, ...]] = ContextVar("active_monitors", default=())


class _Instrumentation:
    """The process's one `sys.monitoring` tool. Events of all threads arrive at it, and are passed
    to the monitors of their own thread."""

    def __init__(self) -> None:
        self._lock, self._counts = create_lock(), Counter[int]()
        self._tool: int | None = None
        self._probed = threading.local()

    def is_working(self) -> bool:
        """Return whether events arrive. They do not within another tool's callback, such as at a
        debugger's prompt."""
        monitoring = sys.monitoring
        with self._lock:
            free_tools = (
                i for i in (3, 4) if monitoring.get_tool(i) is None
            )  # 0 to 2, 5: reserved
            if self._tool is None and (tool := next(free_tools, None)) is not None:
                monitoring.use_tool_id(tool, "minigrad")
                monitoring.register_callback(tool, monitoring.events.PY_START, self._on_start)
                monitoring.register_callback(tool, monitoring.events.CALL, self._on_call)
                monitoring.set_local_events(tool, _probe.__code__, monitoring.events.PY_START)
                self._tool = tool
        self._probed.has_arrived = False
        _probe()
        return self._probed.has_arrived

    def acquire(self, code: CodeType) -> None:
        self._update(code, 1)

    def release(self, codes: Sequence[CodeType]) -> None:
        for code in codes:
            self._update(code, -1)

    def _update(self, code: CodeType, increment: int) -> None:
        assert self._tool is not None
        events = sys.monitoring.events.PY_START | sys.monitoring.events.CALL
        with self._lock:
            if count := self._counts.pop(id(code), 0) + increment:
                self._counts[id(code)] = count
            sys.monitoring.set_local_events(self._tool, code, events if count else 0)

    def _on_start(self, code: CodeType, offset: int) -> None:
        if code is _probe.__code__:
            self._probed.has_arrived = True
        for monitor in _active_monitors.get():
            if id(code) in monitor._watched:
                monitor._check_start(sys._getframe(1))

    def _on_call(self, code: CodeType, offset: int, callee: object, first_argument: object) -> None:
        for monitor in _active_monitors.get():
            if id(code) in monitor._watched:
                monitor._check_call(callee, first_argument)


def _probe() -> None:
    pass


_instrumentation = _Instrumentation()
