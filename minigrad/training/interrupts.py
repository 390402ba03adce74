"""Ctrl-C handling that keeps the weights and the history consistent."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self


class SigintHandler:
    """Within its `with` block, SIGINT raises KeyboardInterrupt, except in `defer_interrupts`.

    `received` stays true even if the exception is swallowed, as it is in LLVM's callbacks. A
    handler that the program has installed is left in place.
    """

    def __init__(self) -> None:
        self.received = self._is_deferring = self._is_installed = False

    def __enter__(self) -> Self:
        self._is_installed = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if self._is_installed:
            signal.signal(signal.SIGINT, self._handle_signal)
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._is_installed and signal.getsignal(signal.SIGINT) == self._handle_signal:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def _handle_signal(self, *_: object) -> None:
        self.received = True
        if not self._is_deferring:
            raise KeyboardInterrupt

    @contextmanager
    def defer_interrupts(self) -> Iterator[None]:
        """Within this block, SIGINT only sets `received`."""
        was_deferring, self._is_deferring = self._is_deferring, True
        try:
            yield
        finally:
            self._is_deferring = was_deferring
