"""Locks that a forked process can use.

Only the forking thread survives a fork. A lock that another thread held would stay locked in the
child, so the child resets it, as the standard library does with its own locks.
"""

import os
import threading
import weakref
from typing import Any

_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def create_lock() -> threading.RLock:
    """Return a reentrant lock that is never held by a dead thread after a fork."""
    _locks.add(lock := threading.RLock())
    return lock


def _reset_locks() -> None:
    for lock in _locks:
        if not lock._is_owned():
            lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_locks)
