"""An executor that submits tasks to a running Dask cluster."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from typing import Any

from qhybrid.errors import InputError, QhybridError

_CONNECT_TIMEOUT_SECONDS = 10


def _return_argument(value: Any) -> Any:
    return value


class _DaskExecutor(Executor):
    """Uploads each argument that has `nbytes`, such as a dataset, once for all its tasks.

    The upload is a separate task, so that the scheduler can recompute it if its worker terminates.
    """

    def __init__(self, client: Any) -> None:
        self._client, self._executor = client, client.get_executor(pure=False)
        self._uploads: dict[int, tuple[Any, Any]] = {}

    def submit(
        self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any
    ) -> Future[Any]:
        return self._executor.submit(function, *map(self._upload_argument, arguments), **keywords)

    def _upload_argument(self, argument: Any) -> Any:
        if not hasattr(argument, "nbytes"):
            return argument
        if id(argument) not in self._uploads:  # The stored reference prevents reuse of the id.
            self._uploads[id(argument)] = (
                argument,
                self._client.submit(_return_argument, argument, pure=False),
            )
        return self._uploads[id(argument)][1]


@contextmanager
def connect_dask_cluster(address: str) -> Iterator[Executor]:
    """Yield an executor for the scheduler at `address`.

    On exit, pending tasks are canceled and the cluster is not shut down.

    Raises:
        InputError: If Dask is not installed, or `address` is invalid.
        QhybridError: If the scheduler does not respond.
    """
    try:
        import dask
        import distributed
    except ImportError:
        raise InputError(
            "--scheduler needs Dask. Install qhybrid with its cluster extra, on workers too."
        ) from None
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
        try:
            client = distributed.Client(
                address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
        except ValueError as error:
            raise InputError(
                f"Invalid scheduler: expected tcp://HOST:PORT; got {address!r}."
            ) from error
        except OSError as error:
            raise QhybridError(f"No Dask scheduler responded at {address}.") from error
        with client:
            yield _DaskExecutor(client)
