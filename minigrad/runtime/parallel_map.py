"""Runs independent jobs on all cores. Only the time that they spend in kernels overlaps."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from .thread_pool import get_thread_pool


def map_in_threads[T, R](
    function: Callable[[T], R], items: Sequence[T], thread_count: int, cancel: Callable[[], None]
) -> list[R]:
    """Return `function` of each item. Meanwhile each job runs its own shards, so that the pool's
    workers do not compete with the jobs for cores.

    After an exception such as KeyboardInterrupt, `cancel` must make the running jobs return.
    """
    lock = get_thread_pool()._lock
    is_reserved = lock.acquire(blocking=False)
    try:
        with ThreadPoolExecutor(thread_count, "minigrad") as executor:
            futures: list[Future[R]] = []
            try:
                futures += (executor.submit(function, item) for item in items)
                return [future.result() for future in futures]
            except BaseException:
                executor.shutdown(wait=False, cancel_futures=True)
                while running := [future for future in futures if not future.done()]:
                    cancel()  # repeatedly, since a job may be about to start
                    wait(running, timeout=0.05)
                raise
    finally:
        if is_reserved:
            lock.release()
