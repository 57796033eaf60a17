"""Delays `os.fork` until no other thread is inside onnxruntime.

A child process inherits onnxruntime's mutexes, and would block forever on one that is locked.
"""

import os
import threading
import time

_POLL_INTERVAL_S = 0.001


class _ForkGuard:
    """A context manager that any number of threads may be inside at once."""

    def __init__(self) -> None:
        self._reset_state()
        if hasattr(os, "register_at_fork"):  # Windows has no fork.
            os.register_at_fork(
                before=self._block_threads,
                after_in_parent=self._unblock_threads,
                after_in_child=self._reset_state,
            )

    def __enter__(self) -> None:
        with self._entry_lock:
            self._active_threads.add(threading.get_ident())

    def __exit__(self, *exception_info: object) -> None:
        self._active_threads.discard(threading.get_ident())

    def _reset_state(self) -> None:
        self._entry_lock = threading.RLock()
        self._active_threads: set[int] = set()

    def _block_threads(self) -> None:
        self._entry_lock.acquire()
        while self._active_threads - {threading.get_ident()}:
            time.sleep(_POLL_INTERVAL_S)

    def _unblock_threads(self) -> None:
        self._entry_lock.release()


FORK_GUARD = _ForkGuard()
