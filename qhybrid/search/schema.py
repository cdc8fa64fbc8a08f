"""The keys of `search.json`, and their conversion to and from the classes in `record`.

The field names in this module are the file format. Later releases must read every file that this
one writes: give a new field a default, and increment `FORMAT` if an older release could misread
the new file.
"""

from typing import Self

from pydantic import BaseModel

from qhybrid.recipe import SearchRecipe
from qhybrid.search.record import SearchRecord, Trial
from qhybrid.training import DataSchema

FORMAT = 2


class TrialSchema(BaseModel):
    """A trial in `search.json`, `trials.csv` and `--json` output. `Trial` describes its keys."""

    number: int
    reward: float
    validation_loss: float
    validation_accuracy: float
    two_qubit_gates: int
    design: str

    @classmethod
    def from_record(cls, trial: Trial) -> Self:
        """Return the saved form of `trial`."""
        return cls(
            number=trial.number,
            reward=trial.reward,
            validation_loss=trial.validation_loss,
            validation_accuracy=trial.validation_accuracy,
            two_qubit_gates=trial.two_qubit_gates,
            design=trial.design,
        )

    def to_record(self) -> Trial:
        """Return the in-memory form of this object."""
        return Trial(
            number=self.number,
            reward=self.reward,
            validation_loss=self.validation_loss,
            validation_accuracy=self.validation_accuracy,
            two_qubit_gates=self.two_qubit_gates,
            design=self.design,
        )


class SearchSchema(BaseModel):
    """The content of `search.json`, in format 1 or 2. `SearchRecord` describes its keys."""

    format: int = FORMAT
    recipe: SearchRecipe
    data: DataSchema
    trials: tuple[TrialSchema, ...] = ()

    @classmethod
    def from_record(cls, record: SearchRecord) -> Self:
        """Return the saved form of `record`, in the current format."""
        return cls(
            recipe=record.recipe,
            data=DataSchema.from_record(record.data),
            trials=tuple(map(TrialSchema.from_record, record.trials)),
        )

    def to_record(self) -> SearchRecord:
        """Return the in-memory form of this file."""
        return SearchRecord(
            recipe=self.recipe,
            data=self.data.to_record(),
            trials=tuple(trial.to_record() for trial in self.trials),
        )
