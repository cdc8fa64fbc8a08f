"""Loading of a dataset by name or by path, and restoring of saved splits."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from qhybrid.data.arrays import read_npz
from qhybrid.data.format1.images import read_format1_directory, read_format1_npz
from qhybrid.data.format1.tables import read_format1_table
from qhybrid.data.images.reader import read_image_directory
from qhybrid.data.named_datasets import load_named_dataset
from qhybrid.data.samples import Dataset
from qhybrid.data.splits import DATA_VERSION, SplitIndices, Splits
from qhybrid.data.splitting import select_splits, split_dataset
from qhybrid.data.tables.reader import TABLE_SUFFIXES, read_table
from qhybrid.errors import InputError
from qhybrid.recipe import NAMED_DATASETS, DataConfig, DatasetSource
from qhybrid.utils.events import EventCallback, emit_warnings

_TABLE_SETTINGS = ("label_column", "ignore_columns", "feature_columns")


def locate_dataset(config: DataConfig, data_dir: Path | None = None) -> DataConfig:
    """Return `config` with the current location of its dataset.

    Args:
        config: The stored configuration. Its `data_dir` is searched if its dataset has moved.
        data_dir: A directory that contains the dataset, or the dataset itself.

    Raises:
        InputError: If the dataset has moved, and no `data_dir` is known.
    """
    return replace(config, source=_locate_source(config.source, data_dir))


def _locate_source(source: DatasetSource, data_dir: Path | None) -> DatasetSource:
    if source.is_named:
        return replace(source, data_dir=Path(data_dir)) if data_dir else source
    if data_dir is None and Path(source.dataset).exists():
        return source
    if (directory := data_dir or source.data_dir) is None:
        raise InputError(
            f"Dataset {source.dataset} does not exist. Set --data-dir to its new location."
        )
    directory = Path(directory).expanduser().resolve()
    child = directory / Path(source.dataset).name
    return replace(source, dataset=str(child if child.exists() else directory))


def load_dataset(
    source: DatasetSource, observer: EventCallback = emit_warnings, data_version: int = DATA_VERSION
) -> Dataset:
    """Read the dataset of `source`, downloading a named dataset if necessary.

    Args:
        source: The dataset's name or path, and the reader's options.
        observer: Receives `DownloadProgress` events.
        data_version: The version of the readers. A saved run passes its stored version.

    Returns:
        All samples, as features (n, columns) or images (n, channels, height, width).

    Raises:
        InputError: If the dataset is missing or invalid, or an option does not apply to it.
    """
    path, is_named = Path(source.dataset), source.is_named
    if not is_named and not path.exists():
        raise InputError(
            f"There is no file or directory {path}. Expected a path, or one of the datasets "
            f"{', '.join(NAMED_DATASETS)}."
        )
    is_table = not is_named and path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()
    if not is_table:
        _reject_settings(source, _TABLE_SETTINGS, "to data that is not a table")
    if is_table or is_named:
        _reject_settings(source, ["image_size"], "to a table or a named dataset")
    if is_named:
        return load_named_dataset(source.dataset, source.data_dir, observer)
    is_format1, ignore_columns = data_version == 1, source.ignore_columns or ()
    try:
        if is_table and is_format1:
            return read_format1_table(path, source.label_column, ignore_columns)
        if is_table:
            feature_columns = source.feature_columns or ()
            return read_table(
                path, source.label_column, ignore_columns, feature_columns=feature_columns
            )
        if path.is_dir():
            return (read_format1_directory if is_format1 else read_image_directory)(
                path, source.image_size
            )
        if path.suffix.lower() == ".npz":
            return (read_format1_npz if is_format1 else read_npz)(path, source.image_size)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
    raise InputError(
        f"Cannot train on {path}. Expected a directory of class directories, or an .npz, .csv or "
        ".tsv file."
    )


def _reject_settings(source: DatasetSource, names: Iterable[str], context: str) -> None:
    for name in names:
        if (value := getattr(source, name)) is not None:
            raise InputError(f"{name} = {value} does not apply {context}. Remove the setting.")


def load_splits(
    config: DataConfig, observer: EventCallback = emit_warnings, data_version: int = DATA_VERSION
) -> Splits:
    """Return the splits that `config` specifies, by `load_dataset` and `split_dataset`.

    Raises:
        InputError: If the dataset is missing or invalid, or cannot be split as specified.
    """
    return split_dataset(load_dataset(config.source, observer, data_version), config, data_version)


def restore_splits(
    config: DataConfig,
    data_version: int,
    sha256: str,
    indices: SplitIndices | None = None,
    observer: EventCallback = emit_warnings,
) -> Splits:
    """Reload the splits of a saved run, search or study, and verify them.

    Args:
        config: The stored configuration, after `locate_dataset`.
        data_version: The stored version of the readers and the splitter.
        sha256: The stored hash of the splits.
        indices: The stored sample indices, or None to recompute them from the seed.
        observer: Receives `DownloadProgress` events.

    Returns:
        Splits whose hash is `sha256`.

    Raises:
        InputError: If the dataset is missing, or its samples have a different hash.
    """

    def select_matching_splits(dataset: Dataset) -> Splits | None:
        try:
            if indices is None:
                splits = split_dataset(dataset, config, data_version)
            else:
                splits = select_splits(dataset, config, indices, data_version)
        except IndexError:
            return None
        return splits if splits.compute_sha256() == sha256 else None

    source, root = config.source, Path(config.source.dataset)
    splits = select_matching_splits(load_dataset(source, observer, data_version))
    if splits is None and data_version == 1 and not source.is_named and root.is_dir():
        # Format 1 read the figures of a report inside the dataset as samples.
        with suppress(InputError):
            splits = select_matching_splits(
                read_format1_directory(root, source.image_size, skip_output=False)
            )
    if splits is None:
        raise build_mismatch_error(source)
    return splits


def build_mismatch_error(source: DatasetSource) -> InputError:
    """Return the error for a dataset whose samples differ from those of a saved run."""
    hint = (
        "Set --data-dir to the directory that it was trained with."
        if source.is_named
        else "Restore the original dataset."
    )
    return InputError(
        f"The samples of {source.dataset} differ from those that this run used. {hint}"
    )
