"""Local worker processes that exit with their parent process, even if it is killed."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from multiprocessing.connection import Connection, wait
from typing import Any

from qhybrid.errors import QhybridError

_MAX_ATTEMPTS = 2


def count_available_cores() -> int:
    """Return the number of logical CPUs that this process may use."""
    return os.process_cpu_count() or 1


class LocalProcessExecutor(Executor):
    """Single-threaded workers, started on demand. `shutdown` terminates even busy workers.

    A crashed process breaks its `ProcessPoolExecutor`, so each worker has a separate one.
    """

    def __init__(self, worker_count: int) -> None:
        # A forked child would inherit thread pools without their threads.
        self._context = multiprocessing.get_context("spawn")
        self._shutdown_reader, self._shutdown_writer = self._context.Pipe(duplex=False)
        self._dispatch_threads = ThreadPoolExecutor(worker_count)
        self._workers: dict[int, ProcessPoolExecutor] = {}

    def submit(
        self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any
    ) -> Future[Any]:
        return self._dispatch_threads.submit(self._run_with_retry, function, *arguments, **keywords)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        self._shutdown_writer.close()
        self._dispatch_threads.shutdown(cancel_futures=True)
        for worker in self._workers.values():
            worker.shutdown()
        self._shutdown_reader.close()

    def _run_with_retry(
        self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any
    ) -> Any:
        for _ in range(_MAX_ATTEMPTS):
            worker = self._ensure_worker()
            try:
                return worker.submit(function, *arguments, **keywords).result()
            except BrokenExecutor:
                self._workers.pop(threading.get_ident()).shutdown()
        raise QhybridError(
            "The task's worker process crashed twice, possibly out of memory. Try fewer --workers."
        )

    def _ensure_worker(self) -> ProcessPoolExecutor:
        """Return the current thread's worker, starting it if necessary.

        Raises:
            BrokenExecutor: If the worker cannot start, or the executor is shut down.
        """
        if self._shutdown_writer.closed:
            raise BrokenExecutor
        if (thread_id := threading.get_ident()) not in self._workers:
            worker = ProcessPoolExecutor(
                1, self._context, _initialize_worker, (self._shutdown_reader,)
            )
            try:
                worker.submit(os.getpid).result()
            except (RuntimeError, OSError) as error:
                worker.shutdown()
                raise BrokenExecutor from error
            self._workers[thread_id] = worker
        return self._workers[thread_id]


def _initialize_worker(shutdown_reader: Connection) -> None:
    # Ctrl-C signals the entire process group, and only the driver handles it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", RAYON_NUM_THREADS="1")

    def exit_with_driver() -> None:
        wait([shutdown_reader])  # Nothing is sent, so this returns when the writer is closed.
        os._exit(0)

    threading.Thread(target=exit_with_driver, daemon=True).start()
