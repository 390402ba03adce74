"""A record of the state that some code can reach, taken before that code runs."""

import abc
import builtins
import copyreg
import datetime
import decimal
import functools
import gc
import re
import sys
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Buffer, Callable, Iterable
from operator import contains, getitem, itemgetter
from typing import Any

import numpy as np

from ...autodiff import Tensor
from ...autodiff.primitive import Primitive
from ...autodiff.symbol import Symbol
from ...nn import Module
from .allowlist import (
    Purity,
    classify_callable,
    classify_native_object,
    find_native_base,
    get_package,
    get_qualified_name,
    is_library_code,
)
from .bytecode import find_names
from .guard import MISSING, Container, Guard, Memory, Record, Variable

_SCALARS = frozenset([int, float, bool, str, bytes, complex, type(None)])
_IMMUTABLE_TYPES: Any = (
    *_SCALARS, range, slice, np.generic, np.dtype, np.finfo, decimal.Decimal, types.EllipsisType,
    types.NotImplementedType, types.CodeType, types.GenericAlias, types.UnionType,
    types.LazyImportType, types.MemberDescriptorType, types.GetSetDescriptorType,
    type(Variable.name), re.Pattern, sentinel, datetime.date, datetime.timedelta,
    type(vars(abc.ABC)["_abc_impl"]),
)  # fmt: skip
# Immutable objects whose behavior follows from the objects that they refer to.
_WRAPPER_TYPES: Any = (
    tuple, frozenset, frozendict, functools.partial, property, staticmethod, classmethod,
    itemgetter, np.ufunc, types.MappingProxyType, type({}.keys()), type({}.values()),
    type({}.items()),
)  # fmt: skip
_NATIVE_CALLABLE_TYPES = (
    types.BuiltinFunctionType, types.MethodWrapperType, types.MethodDescriptorType,
    types.WrapperDescriptorType, types.ClassMethodDescriptorType, type(np.sum),
)  # fmt: skip
_PURE_PACKAGES = ("minigrad", "numpy", "math", "operator")
_CACHE_TYPE: Any = type(functools.cache(print))
_LIBRARY_NAMES = ("forward", "training")  # which the library reads of any Module
_TRAVERSAL_NAMES = [
    "apply",
    *[x + y for x in ("", "named_") for y in ("parameters", "buffers", "modules", "children")],
]


class Snapshot:
    """Walks the objects that are reachable from some roots, and records their state.

    It follows all the items of a container, but only those attributes and globals that the running
    code names. So an attribute that the code never mentions, such as a log, costs nothing. Call
    `add_code` before each code object first runs.

    A class whose state the library changes lists the attributes that may be guarded in
    `guarded_attributes`. Code that names any other attribute of its instances is refused.

    tensors  those that were reached. Their values are not recorded: a graph reads them as inputs.
    """

    def __init__(self) -> None:
        self.records: list[Record] = []
        self.tensors: list[Tensor] = []
        self._reached: dict[int, object] = {}  # which also keeps the IDs valid
        self._queue: list[tuple[object, str]] = []
        self._names, self._value_names = set(_LIBRARY_NAMES), set[str]()
        self._is_reflective = False
        # Until code names them: by name, the attributes; and the impure callables that so far are
        # only called, which the monitor detects if it really happens.
        self._namespaces: dict[int, tuple[Any, set[str]]] = {}
        self._impure_callees: defaultdict[str, list[object]] = defaultdict(list)
        self._functions: defaultdict[int, list[Callable[[], None]]] = defaultdict(list)  # by code
        self._started: dict[int, types.CodeType] = {}
        self._globals: set[tuple[int, str]] = set()
        self._stateful: list[Any] = []

    # The monitor overrides these two.

    def watch_code(self, code: types.CodeType) -> None:
        """Arrange for `add_code` to be called if `code` runs."""

    def refuse(self, purity: Purity, cause: str, name: str) -> None:
        """Report that the variable `name` leads to something whose state cannot be recorded."""

    def create_guard(self) -> Guard:
        return Guard(self.records, list(self._started.values()))

    def find_changes(self) -> list[Record]:
        return [record for record in self.records if record.has_changed()]

    def restore(self) -> None:
        """Undo every change since the state was recorded."""
        for record in sorted(self.find_changes(), key=lambda x: type(x) is not Container):
            if record.has_changed():  # restoring a container restores its items
                record.restore()

    def add_object(self, value: object, name: str) -> None:
        """Record the state that is reachable from `value`."""
        self._queue.append((value, name))
        self._process_queue()

    def add_code(self, code: types.CodeType, global_variables: dict[str, Any]) -> None:
        """Record the state that `code` can reach, apart from its arguments."""
        usage = find_names(code)
        for name in usage.globals:
            if name in usage.global_values:  # earlier code may only have called it
                self._reach(global_variables.get(name, vars(builtins).get(name)), name)
            if (id(global_variables), name) not in self._globals:
                self._globals.add((id(global_variables), name))
                if name in global_variables or name not in vars(builtins):
                    self._add_variable(getitem, global_variables, name, name, usage.global_values)
                else:
                    self.records.append(Variable(contains, global_variables, name, False, name))
                    self._reach(vars(builtins)[name], name, usage.global_values)
        if id(code) not in self._started:
            self._started[id(code)] = code
            self._value_names |= usage.values
            for name in usage.values & self._impure_callees.keys():
                self._queue += [(x, name) for x in self._impure_callees.pop(name)]
            for name in usage.imports:
                if name not in sys.modules:
                    self.refuse(Purity.UNKNOWN, f"it imports {name}", name)
                self._queue += [(sys.modules.get(x), name) for x in (name, name.partition(".")[0])]
            self._is_reflective |= usage.is_reflective
            self._names |= usage.attributes
            for owner, pending in list(self._namespaces.values()):
                self._add_attributes(owner, pending & self._names)
                self._add_possible_members(owner)
                if usage.is_reflective:
                    self.add_all_attributes(owner)
            for add_function in self._functions.pop(id(code), ()):
                add_function()
            for value in self._stateful:
                self._add_stateful(value, self._names)
        self._process_queue()

    def add_all_attributes(self, owner: object) -> None:
        """Record the attributes of `owner` and its classes, if it was reached, named or not."""
        if isinstance(owner, types.ModuleType) and get_package(owner) in _PURE_PACKAGES:
            return
        if any(owner is x for x in self._stateful):
            self._add_stateful(owner, vars(owner))
        for x in (owner, *(owner if isinstance(owner, type) else type(owner)).__mro__):
            if id(x) in self._namespaces and not (isinstance(x, type) and is_library_code(x)):
                names = [n for n in self._namespaces[id(x)][1] if not n.startswith("__")]
                self._add_attributes(x, names)
        self._process_queue()

    # The walk. It uses a queue, since a linked structure can be deeper than Python's stack.

    def _process_queue(self) -> None:
        while self._queue:
            value, name = self._queue.pop()
            if type(value) not in _SCALARS and id(value) not in self._reached:
                self._reached[id(value)] = value
                self._visit(value, name)

    def _reach(self, value: object, name: str, value_names: set[str] | None = None) -> None:
        """`value_names` is given for a variable that the code accesses by its name."""
        if type(value) in _SCALARS or value is MISSING:
            return
        is_callee = value_names is not None and name not in value_names and is_routine(value)
        if is_callee and classify_callable(value) in (Purity.UNKNOWN, Purity.IMPURE):
            self._impure_callees[name].append(value)
        else:
            self._queue.append((value, name))

    def _add_variable(
        self, getter: Any, owner: object, key: object, name: str, value_names: Any = None
    ) -> None:
        try:
            value = getter(owner, key)
        except LookupError, AttributeError, ValueError:
            value = MISSING
        self.records.append(Variable(getter, owner, key, value, name))
        self._reach(value, name, value_names)

    def _visit(self, value: Any, name: str) -> None:
        cls = type(value)
        if issubclass(cls, Tensor):
            return self._add_tensor(value, name)
        if is_routine(value):
            return self._add_routine(value, name)
        if issubclass(cls, types.ModuleType):
            return self._add_namespace(value, name, is_library_code(value))
        if cls is Symbol or (issubclass(cls, Primitive) and value.is_builtin):
            return None
        if hasattr(cls, "guarded_attributes"):
            self._stateful.append(value)
            return self._add_stateful(value, {*self._names, "__wrapped__"})
        base = find_native_base(cls)
        self._add_native_state(value, base, name)
        if cls is not base or base is types.SimpleNamespace:
            self._add_instance(value, name)

    def _add_tensor(self, tensor: Tensor, name: str) -> None:
        self.tensors.append(tensor)
        self.records += (
            Variable(getattr, tensor, "array", tensor.array, name),
            Variable(getattr, tensor, "requires_grad", tensor.requires_grad, name),
        )
        if hasattr(tensor, "__dict__"):
            self._add_namespace(tensor, name)
            self._reach(type(tensor), name)

    def _add_native_state(self, value: Any, base: type, name: str) -> None:
        is_immutable = issubclass(base, _IMMUTABLE_TYPES) and base is not np.void
        if base is object or base is types.SimpleNamespace or is_immutable:
            return
        if issubclass(base, _WRAPPER_TYPES):
            self._queue += [(x, name) for x in _get_referents(value)]
        elif base in (dict, OrderedDict, defaultdict, list, deque, set):
            self._add_container(value, base, name)
        elif base is _CACHE_TYPE:
            self._add_cache(value, name)
        elif issubclass(base, Buffer) and not np.asarray(value).dtype.hasobject:
            array = np.asarray(value)
            self.records.append(Memory(value, array.shape, array.tobytes(), name))
        else:
            cause = f"it uses `{name}`, a {get_qualified_name(type(value))} with hidden state"
            self.refuse(classify_native_object(value), cause, name)

    def _add_container(self, value: Any, base: Any, name: str) -> None:
        is_mapping, is_sequence = issubclass(base, dict), base in (list, deque)
        copy: Any = dict(base.items(value)) if is_mapping else list(base.__iter__(value))
        copy = dict.fromkeys(copy) if base is set else copy
        self.records.append(Container(value, copy, None, not is_sequence, name))
        if not is_sequence:
            self._queue += [(key, name) for key in copy]
        if base is not set:
            getter = getitem if type(value) in (dict, list) else base.__getitem__
            for key in copy if is_mapping else range(len(copy)):
                self._add_variable(getter, value, key, name)
        if base is defaultdict:
            self._add_variable(getattr, value, "default_factory", name)

    def _add_cache(self, cache: Any, name: str) -> None:
        """`functools.cache`: the function, and the results, which the caller may modify."""
        self.records.append(_CachedResults(_get_results, cache, None, _get_results(cache), name))
        self._queue += (_get_results(cache), name), (cache.__wrapped__, name)

    def _add_routine(self, value: Any, name: str) -> None:
        if (purity := classify_callable(value)) in (Purity.UNKNOWN, Purity.IMPURE):
            self.refuse(purity, f"it uses {get_qualified_name(value)}", name)
        elif isinstance(value, type):
            self._add_class(value, name)
        elif isinstance(value, types.FunctionType):
            if purity is Purity.PURE:
                self._add_closure(value, name)
            else:
                self._add_namespace(value, name)
                self._when_started(value, lambda: self._add_closure(value, name))
        else:  # a method refers to its object
            parts = getattr(value, "__func__", None), getattr(value, "__self__", None)
            self._queue += [(x, name) for x in parts if not isinstance(x, types.ModuleType)]
            if hasattr(type(parts[1]), "guarded_attributes"):
                self._add_stateful(parts[1], [value.__name__])

    def _when_started(self, function: types.FunctionType, action: Callable[[], None]) -> None:
        if id(function.__code__) in self._started:
            return action()
        self._functions[id(function.__code__)].append(action)
        self.watch_code(function.__code__)

    def _add_closure(self, function: types.FunctionType, name: str) -> None:
        for variable, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            self._add_variable(getattr, cell, "cell_contents", variable)
        if not is_library_code(function):
            self.records.append(Variable(getattr, function, "__code__", function.__code__, name))
            for key in "__defaults__", "__kwdefaults__":
                if getattr(function, key):
                    self._add_variable(getattr, function, key, f"{function.__name__}.{key}")

    def _add_class(self, cls: type, name: str) -> None:
        """Python and the library call some methods without naming them. Each is recorded if it
        runs."""
        if find_native_base(cls) is cls:
            return
        self._queue += [(x, name) for x in (*cls.__bases__, type(cls))]
        self._add_namespace(cls, name, is_library := is_library_code(cls))
        if is_library:
            return
        has_library_base = _has_library_base(cls)
        for key in list(self._namespaces[id(cls)][1]):
            is_special, value = key.startswith("__"), vars(cls)[key]
            is_unnamed_call = is_special or has_library_base or key in vars(Module)
            if isinstance(value, types.FunctionType) and is_unnamed_call:
                if classify_callable(value) is Purity.OBSERVABLE:
                    self._when_started(value, functools.partial(self._add_attributes, cls, [key]))
                else:
                    self._add_attributes(cls, [key])
            elif _is_hook(value) if is_special else has_library_base:
                self._add_attributes(cls, [key])

    def _add_instance(self, value: object, name: str) -> None:
        cls = type(value)
        self._reach(cls, name)
        for slot in copyreg._slotnames(cls):  # type: ignore[attr-defined]
            self._add_variable(getattr, value, slot, slot)
        self.records.append(Variable(getattr, value, "__class__", cls, name))
        if not cls.__dictoffset__:
            return
        self.records.append(Variable(getattr, value, "__dict__", vars(value), name))
        self._add_namespace(value, name)
        pending = self._namespaces[id(value)][1]
        # A namespace's `==` and `repr` are compiled code that reads every attribute.
        if _has_library_base(cls) or isinstance(value, types.SimpleNamespace):
            self._add_attributes(value, pending)
        elif isinstance(value, Module):  # what `parameters()` and `train()` visit
            members = value._iterate_members(Module | Tensor)  # type: ignore[arg-type]
            self._add_attributes(value, {path.partition(".")[0] for path, _ in members})
            self._add_possible_members(value)

    def _add_possible_members(self, owner: object) -> None:
        """If the code traverses modules, an attribute that gains a layer changes its result."""
        if isinstance(owner, Module) and not self._names.isdisjoint(_TRAVERSAL_NAMES):
            items = vars(owner).items()
            self._add_attributes(owner, [k for k, x in items if isinstance(x, list | dict | None)])

    def _add_namespace(self, owner: Any, name: str, is_library: bool = False) -> None:
        """Record the named attributes of `owner` now, and the others once code names them."""
        contents = vars(owner)
        if not is_library:
            self.records.append(Container(contents, dict(contents), owner, False, name))
        self._namespaces[id(owner)] = owner, (pending := set(contents))
        self._add_attributes(owner, pending & self._names)
        if self._is_reflective:
            self.add_all_attributes(owner)

    def _add_attributes(self, owner: Any, names: Iterable[str]) -> None:
        pending, contents = self._namespaces[id(owner)][1], vars(owner)
        for name in pending.intersection(names):
            pending.remove(name)
            if isinstance(owner, type):
                self.records.append(Variable(getitem, contents, name, contents[name], name, owner))
                self._reach(contents[name], name, self._get_value_names(name))
            else:
                self._add_variable(getitem, contents, name, name, self._get_value_names(name))

    def _get_value_names(self, name: str) -> set[str] | None:
        is_named = name in self._names and name not in _LIBRARY_NAMES
        return self._value_names if is_named else None

    def _add_stateful(self, value: Any, names: Iterable[str]) -> None:
        allowed, cls = value.guarded_attributes, type(value).__name__
        for name in names:
            if name in allowed and (id(value), name) not in self._globals:
                self._globals.add((id(value), name))
                self._add_variable(getattr, value, name, name)
            elif name not in allowed and name not in _LIBRARY_NAMES and hasattr(value, name):
                cause = f"it reads `{name}` of the {cls}, which can change at any step"
                self.refuse(Purity.IMPURE, cause, name)


class _CachedResults(Variable):
    def restore(self) -> None:
        if not self.value:  # single entries cannot be removed
            self.owner.cache_clear()


def _get_results(cache: Any, key: None = None) -> tuple[object, ...]:
    """Return the keys and the results in a `functools.cache`, in a fixed order."""
    entries = []
    for x in _get_referents(cache) if cache.cache_info().currsize else ():
        if x is not vars(cache):
            entries += _get_referents(x) if type(x) is dict else [x]
    entries = [x for x in entries if type(x).__module__ != "functools" and not is_routine(x)]
    return tuple(sorted(entries, key=id))


def is_routine(value: object) -> bool:
    routine_types = (type, types.FunctionType, types.MethodType, *_NATIVE_CALLABLE_TYPES)
    return issubclass(type(value), routine_types) or "cython_function" in type(value).__name__


def _is_hook(value: object) -> bool:
    """Return whether a special attribute of a class is code, rather than data such as `__doc__`."""
    return (callable(value) and not isinstance(value, type)) or type(value) in (
        classmethod,
        property,
    )


def _has_library_base(cls: type) -> bool:
    """Return whether library code, whose names are not collected, may read any attribute."""
    return any(base is not Module and is_library_code(base) for base in cls.__mro__)


def _get_referents(value: object) -> list[Any]:
    """Return the objects that a compiled object refers to, apart from its class."""
    return [x for x in gc.get_referents(value) if x is not type(value)]
