"""A pool that runs each task once, and saves each result as soon as it is available."""

from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol, Self

from qhybrid.errors import InputError, QhybridError
from qhybrid.tasks.cluster import connect_dask_cluster
from qhybrid.tasks.processes import LocalProcessExecutor
from qhybrid.tasks.store import Task

_POLL_INTERVAL_SECONDS = 5  # `wait` does not return for a future that Dask cancels.


class TaskStore(Protocol):
    """Persistent storage for the results of tasks."""

    def __contains__(self, task: Task) -> bool: ...
    def save(self, task: Task, result: Any) -> None: ...
    def load(self, task: Task) -> Any: ...


def create_executor(
    worker_count: int, scheduler: str | None
) -> AbstractContextManager[Executor | None]:
    """Create a context manager that yields the executor for a `TaskPool`.

    Processes are spawned, so a script must guard its code with `if __name__ == "__main__":`.

    Args:
        worker_count: The number of local worker processes. With 1, the executor is None.
        scheduler: The address of a Dask scheduler to use instead, or None.

    Raises:
        InputError: If `worker_count` is below 1.
    """
    if worker_count < 1:
        raise InputError(f"Invalid workers: expected at least 1; got {worker_count}.")
    if scheduler:
        return connect_dask_cluster(scheduler)
    return LocalProcessExecutor(worker_count) if worker_count > 1 else nullcontext()


class TaskPool:
    """A context manager that runs the tasks whose results are not in `store`.

    Only the driver, the process that owns the pool, writes to `store`. Without an `executor`, a
    task runs in the driver when its result is requested.
    """

    def __init__(self, store: TaskStore, executor: Executor | None = None) -> None:
        self._store, self._executor = store, executor
        self._pending: dict[str, tuple[Task, Future[Any]]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._save_finished_results()

    def start(self, task: Task) -> None:
        """Queue `task` for the next idle worker, unless it is saved or started."""
        if self._executor and task.key not in self._pending and task not in self._store:
            self._pending[task.key] = task, self._executor.submit(task.function, *task.arguments)

    def wait_for_error(self, task: Task) -> BaseException | None:
        """Wait for `task`, and return its exception, or None if it succeeded.

        A failed task saves no result, and does not affect other tasks.

        Raises:
            QhybridError: If the executor or the store fails, which would affect every task.
        """
        self.start(task)
        while task.key in self._pending:
            future = self._pending[task.key][1]
            if _has_failed(future):
                del self._pending[task.key]
                if future.cancelled():
                    raise QhybridError(
                        "The connection to the Dask scheduler was lost. Finished tasks are "
                        "saved: run the same command again."
                    )
                if isinstance(error := future.exception(), BrokenExecutor):
                    raise QhybridError(
                        "A worker process could not start. A script must guard its code with "
                        '`if __name__ == "__main__":`. Otherwise, try --workers 1.'
                    )
                return error
            active_futures = [
                pending_future
                for _, pending_future in self._pending.values()
                if not _has_failed(pending_future)
            ]
            wait({future, *active_futures}, _POLL_INTERVAL_SECONDS, FIRST_COMPLETED)
            self._save_finished_results()
        if task not in self._store:
            try:
                result = task.function(*task.arguments)
            except Exception as task_error:
                return task_error
            self._store.save(task, result)
        return None

    def wait_for_result(self, task: Task) -> Any:
        """Wait for `task`, and return its result or raise its exception."""
        if error := self.wait_for_error(task):
            raise error
        # Load from the store, so that new and cached results have identical types.
        return self._store.load(task)

    def _save_finished_results(self) -> None:
        for task, future in list(self._pending.values()):
            if future.done() and not _has_failed(future):
                self._store.save(task, future.result())
                del self._pending[task.key]


def _has_failed(future: Future[Any]) -> bool:
    return future.cancelled() or (future.done() and future.exception() is not None)
