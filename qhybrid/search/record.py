"""The in-memory description of a search. `qhybrid.search.schema` converts it to and from JSON."""

from dataclasses import dataclass

from qhybrid.recipe import SearchRecipe
from qhybrid.training import DataRecord


@dataclass(frozen=True, kw_only=True)
class Trial:
    """The result of training one design.

    Attributes:
        number: The 1-based index of the trial in its search.
        reward: The negative validation loss, minus the gate penalty if the search has a `target`.
        validation_loss: The mean cross-entropy on the validation split, in the best epoch.
        validation_accuracy: The fraction of that split that is classified correctly.
        two_qubit_gates: The two-qubit gate count, after routing if the search has a `target`.
        design: The design as text, which `Design.parse` accepts.
    """

    number: int
    reward: float
    validation_loss: float
    validation_accuracy: float
    two_qubit_gates: int
    design: str


@dataclass(frozen=True, kw_only=True)
class SearchRecord:
    """The description of a search.

    Attributes:
        recipe: The settings.
        data: The data that every trial uses.
        trials: The finished trials, in order.
    """

    recipe: SearchRecipe
    data: DataRecord
    trials: tuple[Trial, ...] = ()
