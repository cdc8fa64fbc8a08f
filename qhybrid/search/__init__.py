"""Architecture search for HQCC's filter: controllers propose designs, and trials train them."""

from qhybrid.search.controllers import Controller
from qhybrid.search.directory import Search, load_search
from qhybrid.search.events import SearchStarted, TrialSaved
from qhybrid.search.exploration import explore_designs
from qhybrid.search.record import Trial
from qhybrid.search.schema import TrialSchema
from qhybrid.search.trial import count_two_qubit_gates
from qhybrid.search.workflow import run_search, search

__all__ = [
    "Controller",
    "Search",
    "SearchStarted",
    "Trial",
    "TrialSaved",
    "TrialSchema",
    "count_two_qubit_gates",
    "explore_designs",
    "load_search",
    "run_search",
    "search",
]
