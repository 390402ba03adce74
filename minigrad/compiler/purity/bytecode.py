"""The names that a code object mentions. They bound the state that it can reach."""

import dis
import functools
from collections.abc import Iterable
from types import CodeType
from typing import NamedTuple

from ..errors import is_user_file

_GLOBAL_OPCODES = {"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME"}
_ATTRIBUTE_OPCODES = {"LOAD_ATTR", "STORE_ATTR", "DELETE_ATTR", "LOAD_SUPER_ATTR", "IMPORT_FROM"}
_CELL_OPCODES = {"LOAD_DEREF", "STORE_DEREF"}
_REFLECTIVE_NAMES = {"getattr", "setattr", "hasattr", "vars"}  # as in `map(getattr, ...)`
_STABLE_LOADS = {"LOAD_GLOBAL", "LOAD_DEREF"}


class NameUsage(NamedTuple):
    """What one code object mentions, apart from the code objects that are nested in it.

    values        the attributes that occur other than as the callee of a call; `global_values`,
                  the globals.
    lines         a line for each name: one that assigns it if there is any, and otherwise the last.
    fields        the attributes among those that it reads, each with the variable that holds their
                  owner, if that is a global, a closure variable or `self`.
    is_reflective whether it reads attributes that it does not name.
    """

    globals: set[str]
    attributes: set[str]
    imports: set[str]
    values: set[str]
    global_values: set[str]
    lines: dict[str, tuple[bool, int]]
    fields: set[tuple[str, str | None]]
    is_reflective: bool


@functools.lru_cache(1024)
def find_names(code: CodeType) -> NameUsage:
    usage = NameUsage(set(), set(), set(), set(), set(), {}, set(), False)
    instructions = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    for previous, current, following in zip(instructions, instructions[1:], instructions[2:]):
        opcode, name = current.opname, current.argval
        if opcode in _GLOBAL_OPCODES or opcode in _ATTRIBUTE_OPCODES:
            (usage.globals if opcode in _GLOBAL_OPCODES else usage.attributes).add(name)
            if "NULL" not in current.argrepr and following.opname != "PUSH_NULL":
                (usage.global_values if opcode in _GLOBAL_OPCODES else usage.values).add(name)
                if opcode == "LOAD_ATTR":
                    is_named = previous.opname in _STABLE_LOADS or previous.argval == "self"
                    usage.fields.add((name, previous.argval if is_named else None))
        elif opcode == "IMPORT_NAME":
            usage.imports.add(name)
        elif opcode not in _CELL_OPCODES:
            usage = usage._replace(is_reflective=True) if opcode == "MATCH_CLASS" else usage
            continue
        line = opcode.startswith("STORE"), current.line_number or code.co_firstlineno
        usage.lines[name] = max(line, usage.lines.get(name, line))
    if "__dict__" in usage.attributes or usage.global_values & _REFLECTIVE_NAMES:
        return usage._replace(is_reflective=True)
    return usage


def find_line(codes: Iterable[CodeType], name: str) -> str | None:
    """Return "file:line" of the user's code that mentions `name`, or else of the last code."""
    codes = [code for code in codes if is_user_file(code.co_filename)]
    found = [(x, code.co_filename) for code in codes if (x := find_names(code).lines.get(name))]
    if found:
        (_, line), path = max(found, key=lambda pair: pair[0][0])
        return f"{path}:{line}"
    return f"{codes[-1].co_filename}:{codes[-1].co_firstlineno}" if codes else None
