"""The worker threads. After a run they spin briefly, in case another follows, and then sleep."""

import functools
import os
import threading
from contextlib import suppress
from queue import SimpleQueue
from time import perf_counter

import numpy as np

from ..kernels.host import MAX_THREADS, get_thread_count
from .dispatch_loop import (
    IS_ACTIVE,
    JOB_STATUS,
    SPIN_COUNT_BEFORE_SLEEP,
    run_steps,
    run_worker_loop,
)
from .memory import CACHE_LINE_BYTES, allocate_aligned, get_address

MIN_CYCLES_TO_WAKE = 150_000  # of parallel work in one run: waking a thread takes 50 µs
MAX_IDLE_SECONDS = 300e-6  # runs that follow each other this closely keep the workers awake


class ThreadPool:
    """`get_thread_count() - 1` workers, which serve one calling thread at a time."""

    def __init__(self) -> None:
        self.is_awake = [False] * (get_thread_count() - 1)
        self._job_memory = allocate_aligned([(1 + MAX_THREADS) * CACHE_LINE_BYTES // 8], np.int64)
        self._job_state = get_address(self._job_memory)
        self._wake_requests: SimpleQueue[int | None] = SimpleQueue()
        self._workers: list[threading.Thread] = []
        self._lock, self._last_run_time = threading.Lock(), 0.0
        run_worker_loop(self._job_memory, 1, 0)  # compile here, where an error reaches the caller

    def run_steps(
        self,
        buffer_addresses: int,
        step: int,
        end_step: int,
        command: int,
        task_count: int,
        cycles: float,
    ) -> int:
        """Call `dispatch_loop.run_steps`, with the workers unless another thread is using them."""
        if not self._lock.acquire(blocking=False):
            return run_steps(buffer_addresses, step, end_step, command, 0)
        try:
            self._job_memory[IS_ACTIVE] = 1
            if (
                cycles >= MIN_CYCLES_TO_WAKE
                or perf_counter() - self._last_run_time < MAX_IDLE_SECONDS
            ):
                for index, is_awake in enumerate(self.is_awake[: task_count - 1]):
                    if not is_awake:
                        self._wake_worker(index)
            return run_steps(buffer_addresses, step, end_step, command, self._job_state)
        finally:
            self._job_memory[JOB_STATUS] = self._job_memory[IS_ACTIVE] = 0
            self._last_run_time = perf_counter()
            self._lock.release()

    def stop_workers(self) -> None:
        """Join the worker threads. The next run starts new ones."""
        with self._lock:
            workers = [worker for worker in self._workers if worker.is_alive()]
            for _ in workers:
                self._wake_requests.put(None)
            for worker in workers:
                worker.join()

    def _wake_worker(self, index: int) -> None:
        # Daemon threads neither delay Python's exit nor end while another thread still trains. If
        # the system refuses a thread, the calling thread runs its tasks.
        self._workers = [worker for worker in self._workers if worker.is_alive()]
        with suppress(RuntimeError):
            while len(self._workers) <= index:
                worker = threading.Thread(target=self._run_worker, name="minigrad", daemon=True)
                self._workers.append(worker)
                worker.start()
            self.is_awake[index] = True
            self._wake_requests.put(index)

    def _run_worker(self) -> None:
        while (index := self._wake_requests.get()) is not None:
            run_worker_loop(self._job_memory, index + 1, SPIN_COUNT_BEFORE_SLEEP)
            while self._job_memory[IS_ACTIVE]:  # a run began while this thread waited for the GIL
                run_worker_loop(self._job_memory, index + 1, SPIN_COUNT_BEFORE_SLEEP)
            self.is_awake[index] = False


get_thread_pool = functools.cache(ThreadPool)


def _stop_workers_before_fork() -> None:
    """Forking a multi-threaded process is unsafe, and Python warns of it."""
    if get_thread_pool.cache_info().currsize:
        get_thread_pool().stop_workers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_stop_workers_before_fork, after_in_child=get_thread_pool.cache_clear
    )
