"""Parallel, order-preserving inference over many files."""

import gc
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from edgeser.errors import AudioError, EdgeserError
from edgeser.recognizer import Recognizer

T = TypeVar("T")
Item = TypeVar("Item")  # a path, or anything else that names audio
Task = Callable[[Recognizer, Item], T]

_MAX_FILES_PER_JOB = 16
_MAX_WINDOWS_WORKERS = 61  # ProcessPoolExecutor's limit.
_worker_recognizer: Recognizer


def count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def map_files(
    task: Task[Item, T], recognizer: Recognizer, paths: Sequence[Item]
) -> Iterator[T | AudioError]:
    """Yield `task(recognizer, path)` for each path, or the `AudioError` that it raised.

    Decoding holds the GIL, so the workers are processes and `task` must be picklable: a
    module-level function, or a `functools.partial` of one. A file object cannot be sent to a
    worker, so if `paths` has one, every task runs in this process.
    """
    worker_count = min(count_usable_cores(), len(paths))
    if sys.platform == "win32":
        worker_count = min(worker_count, _MAX_WINDOWS_WORKERS)
    if worker_count < 2 or any(hasattr(path, "read") for path in paths):
        return (_run_task(task, recognizer, path) for path in paths)

    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

    # Pickled explicitly, so that forked workers too load their own onnxruntime session.
    pool = ProcessPoolExecutor(
        worker_count, initializer=_initialize_worker, initargs=(pickle.dumps(recognizer),)
    )
    files_per_job = max(1, min(_MAX_FILES_PER_JOB, len(paths) // (8 * worker_count)))
    # Fork the workers now, before the caller's progress display starts a thread.
    results = pool.map(partial(_run_task_in_worker, task), paths, chunksize=files_per_job)

    def collect_results() -> Iterator[T | AudioError]:
        try:
            yield from results
        except BrokenExecutor as error:
            raise EdgeserError(
                "a worker process terminated unexpectedly; check available memory, and retry"
            ) from error
        finally:
            pool.shutdown(cancel_futures=True)

    return collect_results()


def _run_task(task: Task[Item, T], recognizer: Recognizer, path: Item) -> T | AudioError:
    try:
        return task(recognizer, path)
    except AudioError as error:
        return error


def _initialize_worker(pickled_recognizer: bytes) -> None:
    global _worker_recognizer
    gc.freeze()  # Finalizing inherited objects could join threads that do not exist after fork.
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # SIGINT terminates a worker without a traceback.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _worker_recognizer = pickle.loads(pickled_recognizer)


def _exit_with_parent() -> None:
    """Terminate this worker when its parent does. An orphan would keep standard output open."""
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)


def _run_task_in_worker(task: Task[Item, T], path: Item) -> T | AudioError:
    return _run_task(task, _worker_recognizer, path)
