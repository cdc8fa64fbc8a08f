"""Events by which library code reports progress, since only the command line prints.

A long-running function takes an `observer`: a callable that receives each event. Packages define
further events in the modules that emit them, and an observer ignores unrecognized types.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass


class Event:
    """Base class of everything that an observer receives."""


type EventCallback = Callable[[Event], None]


@dataclass(frozen=True)
class Progress(Event):
    """`completed` of the `total` steps of the computation named `label` have finished."""

    label: str
    completed: int
    total: int


@dataclass(frozen=True)
class DownloadProgress(Event):
    """Part of a dataset file was received. `total_bytes` is None if the server sent no size."""

    file_name: str
    received_bytes: int
    total_bytes: int | None


@dataclass(frozen=True)
class StatusMessage(Event):
    """A message for the user that requires no action."""

    message: str


@dataclass(frozen=True)
class WarningMessage(Event):
    """A reason why a result may be misleading."""

    message: str


def ignore_event(event: Event) -> None:
    """Discard `event`. This is the observer that reports nothing."""


def emit_warnings(event: Event) -> None:
    """Emit a `WarningMessage` as a Python warning, and discard any other `event`."""
    if isinstance(event, WarningMessage):
        warnings.warn(event.message, stacklevel=3)
