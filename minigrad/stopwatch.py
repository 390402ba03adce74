"""Elapsed time, excluding compilation."""

import threading
from time import perf_counter
from typing import Self

from numba.core import event


class Stopwatch(event.Listener):
    """Runs within a `with` block, and pauses while Numba compiles or loads code for this thread."""

    def __enter__(self) -> Self:
        self.thread_id, self.lock_depth, self.start_time = threading.get_ident(), 0, perf_counter()
        event.register("numba:compiler_lock", self)
        return self

    def __exit__(self, *exception_info: object) -> None:
        event.unregister("numba:compiler_lock", self)

    def get_elapsed_seconds(self) -> float:
        return perf_counter() - self.start_time

    def on_start(self, _: event.Event) -> None:
        if threading.get_ident() == self.thread_id:
            if self.lock_depth == 0:
                self.pause_time = perf_counter()
            self.lock_depth += 1

    def on_end(self, _: event.Event) -> None:
        if threading.get_ident() == self.thread_id:
            self.lock_depth -= 1
            if self.lock_depth == 0:
                self.start_time += perf_counter() - self.pause_time
