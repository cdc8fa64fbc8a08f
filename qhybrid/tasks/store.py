"""Tasks, and the directory that stores their results."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any

from qhybrid.errors import CorruptFileError
from qhybrid.utils.durable_writes import write_atomically
from qhybrid.utils.saved_files import read_versioned_json

FORMAT_VERSION = 1


def compute_content_key(content: Any) -> str:
    """Return a 32-digit hexadecimal hash of the JSON data `content`, independent of key order."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True, eq=False)
class Task:
    """The call `function(*arguments)`, which returns JSON data.

    Attributes:
        content: JSON data that determines the result. Tasks with equal content are identical.
        function: An importable function.
        arguments: All inputs of `function`, since a worker may have no access to the driver's
            files.
    """

    content: Any
    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()

    @cached_property
    def key(self) -> str:
        """The hash of `content`."""
        return compute_content_key(self.content)


@dataclass(frozen=True)
class ResultStore:
    """The directory `path`, with a JSON file of content and result for each finished task."""

    path: Path

    def __contains__(self, task: Task) -> bool:
        if not self._get_result_path(task).exists():
            return False
        try:
            self.load(task)
        except CorruptFileError:  # The task is run again.
            return False
        return True

    def save(self, task: Task, result: Any) -> None:
        """Atomically write the JSON data `result` of `task`."""
        self.path.mkdir(parents=True, exist_ok=True)
        record = {"format": FORMAT_VERSION, "content": task.content, "result": result}
        write_atomically(self._get_result_path(task), json.dumps(record, indent=1) + "\n")

    def load(self, task: Task) -> Any:
        """Return the saved result of `task`.

        Raises:
            InputError: If the file is missing, corrupt or of a newer format.
        """
        return read_versioned_json(
            self._get_result_path(task), "result", FORMAT_VERSION, itemgetter("result")
        )

    def _get_result_path(self, task: Task) -> Path:
        return self.path / f"{task.key}.json"
