"""The in-memory description of a study. `qhybrid.studies.schema` converts it to and from JSON."""

from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass(kw_only=True)
class StudyCell:
    """One run of a study, or one evaluation of a run under noise.

    Attributes:
        seed: The seed of the run.
        key: The cache key, which is also the name of the run directory. None if planning failed.
        error: The error message, if planning or training failed.
        run_key: For an evaluation, the key of the cell that it scores. It has no run directory.
    """

    seed: int
    key: str | None
    error: str | None = None
    run_key: str | None = None


@dataclass(kw_only=True)
class StudyRow:
    """One point of a study's grid, with its runs for all seeds.

    Attributes:
        table_name: The name of the table that contains the row.
        settings: The formatted value of each setting that the study's recipe specifies.
        cells: The model's cell for each seed.
        controls: The cells for the same seeds under each control, keyed by control name.
        search_key: The cache key of the search that designed the row's circuit, if any.
        noiseless_cells: In a noise study, the cells that train the row's model without noise.
        evaluations: In a noise study, the cells whose test scores are under the row's noise, for
            "trained without noise" and for "trained under noise".
    """

    table_name: str
    settings: dict[str, str]
    cells: list[StudyCell]
    controls: dict[str, list[StudyCell]] = field(default_factory=dict)
    search_key: str | None = None
    noiseless_cells: list[StudyCell] = field(default_factory=list)
    evaluations: dict[str, list[StudyCell]] = field(default_factory=dict)

    def iterate_cells(self) -> Iterator[tuple[str | None, StudyCell]]:
        """Yield each training cell with its control's name, starting with None for the model's."""
        cell_groups = [(None, self.cells), *self.controls.items()]
        for control, cells in [*cell_groups, ("without noise", self.noiseless_cells)]:
            for cell in cells:
                yield control, cell

    def iterate_evaluations(self) -> Iterator[tuple[str | None, StudyCell]]:
        """Yield each cell that scores another one, with its key in `evaluations`."""
        for training_condition, cells in self.evaluations.items():
            yield from ((training_condition, cell) for cell in cells if cell.run_key)


@dataclass(kw_only=True)
class StudyRecord:
    """The description of a study.

    Attributes:
        data_version: The version of the readers and the splitter. It is fixed when the study is
            created, so that later cells are paired with earlier ones on the same samples.
        title: The stem of the recipe's file name.
        rows: The rows of the latest call to `study`.
    """

    data_version: int
    title: str
    rows: list[StudyRow]
