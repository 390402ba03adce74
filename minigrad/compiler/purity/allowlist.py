"""What is known about code that the monitor does not observe: minigrad, NumPy, and compiled code.

Here "pure" code may still modify its arguments, as `list.append` does: the snapshot detects that.
"""

import enum
import re
import sys
import sysconfig
from types import BuiltinFunctionType, FunctionType, MethodType, MethodWrapperType, ModuleType

import numpy as np


class Purity(enum.Enum):
    PURE = enum.auto()
    OBSERVABLE = enum.auto()  # Python code, which the monitor checks as it runs
    UNKNOWN = enum.auto()  # another library; `compile=True` takes the user's word for it
    IMPURE = enum.auto()


_INSTALLATION_PATHS = tuple({sysconfig.get_path("purelib"), sysconfig.get_path("platlib")})
_LIBRARY_MODULES = re.compile(r"(minigrad|numpy|scipy\.(sparse|special|linalg))(\..*)?")
_PURE_MODULES = re.compile(
    r"(builtins|_?operator|c?math|itertools|_?functools|_?collections|_?heapq|_?bisect|_?abc|types"
    r"|_?typing|_?struct|_sre|re|_?decimal|_?statistics|array|numpy(?!\.random))(\..*)?"
    r"|scipy\.(sparse|special|linalg)(?!.*(construct|sketches|\.linalg)).*"
    r"|minigrad\.(?!datasets|serialization|training|minimization|fitting|lab|plot).*"
)
_IMPURE_NAMES = {
    "builtins": {
        "print", "input", "open", "id", "eval", "exec", "compile", "globals", "locals", "dir",
        "breakpoint", "help", "__import__",
    },
    "operator": {"attrgetter", "methodcaller"},  # they read attributes that no code names
    "numpy": {
        "load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "save", "savetxt",
        "savez", "savez_compressed", "tofile", "dump", "seterr", "set_printoptions", "datetime64",
    },
}  # fmt: skip
_RANDOM_NAMES = re.compile(r"random|\brand|rng|generator|rvs", re.IGNORECASE)

# They access any attribute of their first argument.
REFLECTIVE_FUNCTIONS = (
    getattr, setattr, delattr, hasattr, vars, object.__getattribute__, object.__setattr__,
    object.__reduce_ex__, object.__getstate__,
)  # fmt: skip


def get_package(value: object) -> str:
    """Return the top-level package that defines a function, a class or a module."""
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return (name or "").partition(".")[0]


def is_library_code(value: object) -> bool:
    """Return whether one of `_LIBRARY_MODULES` defines a function, a class or a module."""
    name = value.__name__ if isinstance(value, ModuleType) else _get_module_name(value)
    return bool(_LIBRARY_MODULES.fullmatch(name))


def find_native_base(cls: type) -> type:
    """Return the first base of `cls` that compiled code defines, which may be `object`."""
    for base in cls.__mro__:
        is_heap_type = base.__flags__ & (1 << 9)
        is_immutable_type = base.__flags__ & (1 << 8)
        has_native_constructor = isinstance(vars(base).get("__new__"), BuiltinFunctionType)
        if (is_immutable_type or not is_heap_type or has_native_constructor) and (
            base.__module__ != "typing"
        ):
            return base
    return object


def classify_callable(callee: object) -> Purity:
    """Return what is known about a call of a function, a method or a class."""
    if isinstance(callee, MethodType):
        return classify_callable(callee.__func__)
    if isinstance(callee, np.ufunc):
        return Purity.PURE
    if isinstance(callee, FunctionType) and not is_library_code(callee):
        return Purity.OBSERVABLE if _is_observable(callee) else _classify_unknown(callee)
    if isinstance(callee, type) and not is_library_code(callee):
        callee = find_native_base(callee)  # its Python methods are classified when they are reached
    module, name = _get_module_name(callee), getattr(callee, "__name__", "")
    package = module.partition(".")[0].lstrip("_")
    if _PURE_MODULES.fullmatch(module) and name not in _IMPURE_NAMES.get(package, ()):
        return Purity.PURE
    if package == "minigrad" and "<locals>" in getattr(callee, "__qualname__", ""):
        return Purity.PURE  # a driver's wrapper of the user's function
    if package in ("minigrad", "numpy") or module.partition(".")[0] in sys.stdlib_module_names:
        return Purity.IMPURE
    return _classify_unknown(callee)


def classify_native_object(value: object) -> Purity:
    """Return what is known about an object whose state the snapshot cannot record."""
    base = find_native_base(type(value))
    if hasattr(base, "__next__") or get_package(base) in (*sys.stdlib_module_names, "numpy"):
        return Purity.IMPURE
    return _classify_unknown(base)


def get_qualified_name(value: object) -> str:
    module = _get_module_name(value).lstrip("_").removeprefix("builtins")
    return f"{module}.{getattr(value, '__qualname__', type(value).__qualname__)}".lstrip(".")


def _get_module_name(callee: object) -> str:
    if isinstance(callee, FunctionType):  # `functools.wraps` changes its `__module__`
        return callee.__globals__.get("__name__", "")
    if isinstance(callee, type):
        return callee.__module__
    owner = getattr(callee, "__objclass__", None)
    if isinstance(callee, BuiltinFunctionType | MethodWrapperType) and owner is None:
        receiver = callee.__self__
        if receiver is not None and not isinstance(receiver, ModuleType):
            owner = find_native_base(receiver if isinstance(receiver, type) else type(receiver))
    return getattr(owner or callee, "__module__", None) or type(callee).__module__


def _is_observable(function: FunctionType) -> bool:
    """Return False for an installed library, such as pandas, unless it is built on minigrad. Its
    caches and locks would fail the check although its results are repeatable."""
    if not function.__code__.co_filename.startswith(_INSTALLATION_PATHS):
        return True
    modules_and_types = (ModuleType, type, FunctionType)
    values = [x for x in function.__globals__.values() if isinstance(x, modules_and_types)]
    return any(get_package(x) == "minigrad" for x in values)


def _classify_unknown(value: object) -> Purity:
    return Purity.IMPURE if _RANDOM_NAMES.search(get_qualified_name(value)) else Purity.UNKNOWN
