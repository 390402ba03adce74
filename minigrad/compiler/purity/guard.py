"""Records of state, and `Guard`, which compares them with the present state."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from keyword import iskeyword
from operator import contains, getitem, is_
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from ..errors import CompilationError
from .bytecode import find_line, find_names

MISSING: Any = sentinel("MISSING")  # the value of a variable that does not exist
CHECKS_BEFORE_GENERATING = 32  # a fast test, which costs about as much as so many slow ones


class Variable(NamedTuple):
    """An attribute, an item or a closure cell, which held `value` when it was recorded.

    getter  `getattr`, or a function of (owner, key) that reads an item.
    name    the name in the source code by which it was reached.
    cls     the class whose attributes `owner` is a read-only mapping of, or None.
    """

    getter: Callable[[Any, Any], Any]
    owner: Any
    key: Any
    value: Any
    name: str
    cls: type | None = None

    def get_value(self) -> Any:
        try:
            return self.getter(self.owner, self.key)
        except LookupError, AttributeError, ValueError:  # an empty cell raises the last
            return MISSING

    def set_value(self, value: Any) -> None:
        if self.cls is not None:
            type.__setattr__(self.cls, self.key, value)
        elif self.getter is not getattr:
            if value is MISSING:
                del self.owner[self.key]
            else:
                self.owner[self.key] = value
        elif value is MISSING:
            object.__delattr__(self.owner, self.key)
        else:
            object.__setattr__(self.owner, self.key, value)

    def has_changed(self) -> bool:
        return not is_equivalent(self.get_value(), self.value)

    def restore(self) -> None:
        self.set_value(MISSING if self.getter is contains else self.value)


class Container(NamedTuple):
    """A collection, or the attributes of `owner`, with a shallow `copy` of its contents.

    Its items are `Variable`s. The guard checks its length, and its keys if `has_guarded_keys`.
    """

    contents: Any
    copy: Any
    owner: object
    has_guarded_keys: bool
    name: str

    def has_changed(self) -> bool:
        """Return whether items were added, removed or reordered."""
        if len(self.contents) != len(self.copy):
            return True
        return self.has_guarded_keys and not all(map(is_, self.contents, self.copy))

    def restore(self) -> None:
        if isinstance(self.owner, type):  # whose attributes are a read-only mapping
            for name in self.contents.keys() - self.copy.keys():
                type.__delattr__(self.owner, name)
            return
        self.contents.clear()
        if isinstance(self.contents, list | deque):
            self.contents.extend(self.copy)
        else:
            self.contents.update(self.copy)


class Memory(NamedTuple):
    """An array or another buffer, and a copy of its bytes."""

    buffer: Any
    shape: tuple[int, ...]
    data: bytes
    name: str

    def has_changed(self) -> bool:
        array = np.asarray(self.buffer)
        if array.shape != self.shape or array.nbytes != len(self.data):
            return True
        is_direct = (
            array.flags.c_contiguous and array.dtype.kind in "biuf"
        )  # then nothing is copied
        return not self.data.startswith(array.data if is_direct else array.tobytes())

    def restore(self) -> None:
        array = np.asarray(self.buffer)
        array[...] = np.frombuffer(self.data, array.dtype).reshape(self.shape)


type Record = Variable | Container | Memory


def is_equivalent(a: object, b: object) -> bool:
    """Return whether `a` and `b` are one object, or immutable values that no code tells apart."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(is_equivalent, a, b))
    if isinstance(a, float | np.floating):
        return bool(a == b) and math.copysign(1, a) == math.copysign(1, b)  # type: ignore[arg-type]
    return type(a) in (int, str, bytes, range) and a == b


class Guard:
    """A test that the recorded state is the present state.

    has_user_code  whether there are any `codes`: the code objects that ran, apart from the
    library's.
    names          the attribute names that they mention.
    """

    def __init__(self, records: Sequence[Record], codes: Sequence[CodeType] = ()) -> None:
        self._records, self._codes, self.has_user_code = records, codes, bool(codes)
        self.names = {name for code in codes for name in find_names(code).attributes}
        self.memories = [x for x in records if type(x) is Memory]
        self._is_identical: Callable[[], bool] = bool  # which is false, until it is generated
        self._check_count = 0

    def holds(self) -> bool:
        try:
            if self._is_identical():
                return True
        except LookupError, AttributeError, ValueError:
            return False
        if any(record.has_changed() for record in self._records):
            return False
        self._check_count += 1
        if self._check_count % CHECKS_BEFORE_GENERATING == 0:
            self._is_identical = _generate_test(self._records)
        return True

    def describe_change(self) -> str | None:
        """Return the file, the line and the name of a variable that has changed, or None."""
        for name in (record.name for record in self._records if record.has_changed()):
            cause = f"it reads `{name}`, which changes too often to trace it again each time"
            return CompilationError(cause, find_line(self._codes, name)).reason
        return None


def _generate_test(records: Sequence[Record]) -> Callable[[], bool]:
    """Return a test that every variable is still the object that it is now.

    It is one expression, such as `x0.weight is x1 and len(x2) == 3`, which Python's specializing
    interpreter runs five times as fast as a loop over the records.
    """
    namespace: dict[str, object] = {"is_": is_}

    def bind(value: object) -> str:
        namespace[name := f"x{len(namespace)}"] = value
        return name

    terms = ["True"]
    for x in records:
        if isinstance(x, Container):
            terms.append(f"len({(contents := bind(x.contents))}) == {len(x.copy)}")
            if x.has_guarded_keys and all(type(key) is str for key in x.copy):
                terms += [f"[*{contents}] == {bind(list(x.copy))}"] * bool(x.copy)
            elif x.has_guarded_keys:
                terms.append(f"all(map(is_, {contents}, {bind(x.copy)}))")
        elif isinstance(x, Memory) or type(x) is not Variable or x.value is MISSING:
            terms.append(f"not {bind(x)}.has_changed()")
        elif x.getter is getattr and x.key.isidentifier() and not iskeyword(x.key):
            terms.append(f"{bind(x.owner)}.{x.key} is {bind(x.get_value())}")
        elif x.getter is getitem:
            terms.append(f"{bind(x.owner)}[{bind(x.key)}] is {bind(x.get_value())}")
        else:
            terms.append(
                f"{bind(x.getter)}({bind(x.owner)}, {bind(x.key)}) is {bind(x.get_value())}"
            )
    return eval(f"lambda: {' and '.join(terms)}", namespace)
