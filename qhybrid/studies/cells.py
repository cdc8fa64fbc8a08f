"""Study cells as tasks, whose arguments include the dataset and whose result is a run's files."""

import hashlib
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qhybrid.circuits import CircuitFunction, load_searched_design
from qhybrid.data import Dataset, load_dataset, split_dataset
from qhybrid.errors import InputError
from qhybrid.models import choose_circuit
from qhybrid.recipe import DatasetSource, Recipe
from qhybrid.recipe.backend import normalize_setting
from qhybrid.tasks import Task, compute_content_key
from qhybrid.training import RunDirectory, single_threaded_context, start_run
from qhybrid.utils.events import EventCallback, ignore_event

# Excluded from the cache key, which hashes file contents instead of paths.
_LOCATION_SETTINGS = {"dataset", "data_dir", "circuit", "device"}


class CellPlanner:
    """Creates the tasks of cells. Each dataset is loaded once, by the readers of `data_version`."""

    def __init__(self, store: RunStore, observer: EventCallback, data_version: int) -> None:
        self._store = store
        self.data_version = data_version
        self._observer = observer
        self._datasets: dict[DatasetSource, tuple[Dataset, str] | InputError] = {}

    def create_task(self, recipe: Recipe) -> Task:
        """Return the task that trains `recipe`. Raises `InputError` if it is invalid."""
        if self.data_version > 1:
            recipe.require_consistent()
        dataset, _ = self._load_dataset(recipe)
        function = None
        circuit_key = str(load_searched_design()) if recipe.ansatz == "searched" else None
        if recipe.circuit:
            function = choose_circuit(recipe.architecture_config)
            circuit_key = hashlib.sha256(recipe.circuit.read_bytes()).hexdigest()
        arguments = (recipe, dataset, function, self.data_version)
        task = Task([self.compute_key(recipe), circuit_key], train_cell, arguments)
        # Format 1 accepted some settings that it ignored. Its finished cells remain valid.
        if self.data_version == 1 and task not in self._store:
            recipe.require_consistent()
        return task

    def drop_unused_test_seed[R: Recipe](self, recipe: R) -> R:
        """Clear `test_seed` for a dataset with a test split, so that it does not affect the key."""
        has_test_split = self._load_dataset(recipe)[0].test is not None
        return recipe.model_copy(update={"test_seed": None}) if has_test_split else recipe

    def require_unseen_test_split(self, recipe: Recipe, search_recipe: Recipe) -> None:
        """Raise `InputError` if `search_recipe` trains or validates on `recipe`'s test split."""
        dataset, sha256 = self._load_dataset(recipe)
        if self.data_version == 1 or dataset.test or self._load_dataset(search_recipe)[1] != sha256:
            return
        row_indices = split_dataset(dataset, recipe.data_config).indices
        search_indices = split_dataset(dataset, search_recipe.data_config).indices
        assert row_indices is not None and search_indices is not None
        used_indices = np.concatenate([search_indices.train, search_indices.validation])
        if leaked_count := np.isin(row_indices.test, used_indices).sum():
            raise InputError(
                f"The search would use {leaked_count:,} test samples of its row. Set classes in "
                "[search] to those of the row."
            )

    def compute_key(self, recipe: Recipe) -> str:
        """Return a hash of the settings of a run or a search, and of the content of its dataset."""
        dataset, sha256 = self._load_dataset(recipe)
        # Defaults are omitted, so that a setting added in a later release invalidates no key.
        defaults = type(recipe)(model=recipe.model, encoder=recipe.encoder).model_dump(mode="json")
        settings = recipe.model_dump(mode="json", exclude=_LOCATION_SETTINGS)
        changed_settings = {
            name: value
            for name, value in settings.items()
            if normalize_setting(name, value) != normalize_setting(name, defaults.get(name))
        }
        return compute_content_key(
            [recipe.model, recipe.encoder, changed_settings, sha256, dataset.classes]
        )

    def _load_dataset(self, recipe: Recipe) -> tuple[Dataset, str]:
        """Return the dataset of `recipe` and its hash. Both results and errors are cached."""
        source = recipe.data_config.source
        if source not in self._datasets:
            try:
                dataset = load_dataset(source, self._observer, self.data_version)
                self._datasets[source] = dataset, dataset.compute_sha256()
            except InputError as error:
                self._datasets[source] = error
        if isinstance(dataset_or_error := self._datasets[source], InputError):
            raise dataset_or_error
        return dataset_or_error


def train_cell(
    recipe: Recipe, dataset: Dataset, function: CircuitFunction | None, data_version: int
) -> dict[str, bytes]:
    """Train a run in a temporary directory, and return the contents of its files by name."""
    with single_threaded_context(), tempfile.TemporaryDirectory() as temporary_directory:
        run_directory = RunDirectory(Path(temporary_directory))
        start_run(
            run_directory,
            recipe,
            split_dataset(dataset, recipe.data_config, data_version),
            ignore_event,
            function=function,
        )
        return run_directory.read_files()


@dataclass(frozen=True)
class RunStore:
    """The task store of a study, which has a run directory for each finished cell."""

    path: Path

    def __contains__(self, task: Task) -> bool:
        return self.load(task).is_complete()

    def save(self, task: Task, result: Mapping[str, bytes]) -> None:
        self.load(task).write_files(result)

    def load(self, task: Task) -> RunDirectory:
        return RunDirectory(self.path / task.key)
