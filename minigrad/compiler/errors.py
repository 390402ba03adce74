"""Why a function cannot be compiled, and at which line of the user's code."""

import os
import sysconfig
import traceback

import numpy as np


class CompilationError(ValueError):
    """Compiled code might not do what the function does when it runs in Python.

    Args:
        cause: What the function does, as a clause.
        line: "file:line" of the user's code; by default, the line that is running.
    """

    def __init__(self, cause: str, line: str | None = None) -> None:
        super().__init__(cause, line or find_user_line())

    @property
    def reason(self) -> str:
        """The file, the line and the cause."""
        return ": ".join(filter(None, reversed(self.args)))

    def __str__(self) -> str:
        return (
            f"cannot compile the function: {self.reason}. Change that, or run it in Python: "
            'pass compile="auto", or remove mg.jit.'
        )


_LIBRARY_PATHS = tuple(
    os.path.dirname(x) + os.sep for x in (np.__file__, os.path.dirname(__file__))
)
_STANDARD_PATH, _INSTALLATION_PATH = map(sysconfig.get_path, ("stdlib", "purelib"))


def is_user_file(path: str) -> bool:
    """Return False for the files of minigrad, NumPy and the standard library."""
    is_standard = path.startswith(_STANDARD_PATH) and not path.startswith(_INSTALLATION_PATH)
    return not (is_standard or path.startswith((*_LIBRARY_PATHS, "<frozen ")))


def find_user_line(error: BaseException | None = None) -> str | None:
    """Return "file:line" of the innermost frame of the user's code: of `error`, or running now."""
    stack = [*traceback.walk_tb(error.__traceback__)][::-1] if error else traceback.walk_stack(None)
    for frame, line in stack:  # a dataclass's methods have a module, but no file
        if is_user_file(frame.f_globals.get("__file__") or frame.f_code.co_filename):
            return f"{frame.f_code.co_filename}:{line}"
    return None
