"""The events of a search."""

from dataclasses import dataclass

from qhybrid.search.directory import Search
from qhybrid.utils.events import Event


@dataclass(frozen=True)
class SearchStarted(Event):
    """The search directory exists, and the search can be resumed."""

    search: Search


@dataclass(frozen=True)
class TrialSaved(Event):
    """A trial has finished and been saved. It is the last of `search.record.trials`."""

    search: Search
