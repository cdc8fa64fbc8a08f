"""A resumable parallel map: tasks are keyed by a content hash, and results are saved at once."""

from qhybrid.tasks.pool import TaskPool, create_executor
from qhybrid.tasks.processes import count_available_cores
from qhybrid.tasks.store import ResultStore, Task, compute_content_key

__all__ = [
    "ResultStore",
    "Task",
    "TaskPool",
    "compute_content_key",
    "count_available_cores",
    "create_executor",
]
