"""Selection of a run's classes, and of its training, validation and test samples."""

import math
from dataclasses import replace

import numpy as np
import torch

from qhybrid.data.samples import Dataset, LabeledSamples
from qhybrid.data.sampling import (
    choose_held_out_groups,
    choose_subset,
    group_identical_samples,
    has_random_collisions,
)
from qhybrid.data.splits import DATA_VERSION, SplitIndices, Splits
from qhybrid.errors import InputError
from qhybrid.recipe import DataConfig

_TEST_FRACTION = 0.15


def split_dataset(dataset: Dataset, config: DataConfig, data_version: int = DATA_VERSION) -> Splits:
    """Choose the splits that `config` specifies, and copy their samples from `dataset`.

    Predefined splits are preserved. A missing test or validation split is held out from the
    training samples. It contains every class, and identical samples are assigned to the same split,
    unless they are discrete features that collide randomly. `data_version` 1 reproduces the splits
    of format-1 runs, which had neither guarantee.

    Returns:
        The splits, with their indices and any warnings about overlap or missing classes.

    Raises:
        InputError: If `classes` or `train_size` does not fit the dataset, or a split is empty.
    """
    class_indices = _find_class_indices(dataset.classes, config.classes)
    predefined_splits = _get_predefined_splits(dataset)
    labels = _build_label_map(dataset, class_indices)[
        torch.cat([split.labels for split in predefined_splits.values()])
    ]
    groups = group_identical_samples(*(split.pixels for split in predefined_splits.values()))
    # Grouping such rows would remove entire categories from training and skew the other splits.
    is_discrete = has_random_collisions(dataset.train.pixels)
    split_groups = np.arange(len(groups)) if is_discrete else groups
    indices = _choose_indices(predefined_splits, labels.numpy(), split_groups, config, data_version)
    splits = select_splits(dataset, config, indices, data_version)

    counts = splits.train.labels.bincount(minlength=len(splits.classes))
    if counts.min() == 0:
        raise InputError(
            f"Too few samples ({len(splits.train):,}): class {splits.classes[counts.argmin()]!r} "
            "has no training sample. Increase --train-size, or exclude the class with --classes."
        )
    for name, split in (("validation", splits.validation), ("test", splits.test)):
        if len(split) == 0:
            raise InputError(
                f"The {name} split has no sample of the classes {', '.join(splits.classes)}. "
                "Increase --train-size, or add samples."
            )
    describe_overlap = _describe_collision_overlap if is_discrete else _describe_overlap
    warnings = (*describe_overlap(indices, groups), *_describe_missing_classes(splits))
    return replace(splits, warnings=warnings)


def select_splits(
    dataset: Dataset, config: DataConfig, indices: SplitIndices, data_version: int = DATA_VERSION
) -> Splits:
    """Copy the samples at `indices` from `dataset`, labeled by the classes of `config`.

    Returns:
        The splits, without warnings.

    Raises:
        IndexError: If `dataset` has no sample at one of the indices.
    """
    class_indices = _find_class_indices(dataset.classes, config.classes)
    label_map, predefined_splits = (
        _build_label_map(dataset, class_indices),
        _get_predefined_splits(dataset),
    )
    offsets = _get_offsets(predefined_splits)

    def select_samples(name: str, rows: np.ndarray) -> LabeledSamples:
        source = name if name in predefined_splits else "train"
        samples = predefined_splits[source][torch.from_numpy(rows - offsets[source])]
        return LabeledSamples(samples.pixels, label_map[samples.labels])

    train, validation, test = (
        select_samples(name, rows) for name, rows in indices._asdict().items()
    )
    classes = tuple(dataset.classes[index] for index in class_indices)
    return Splits(classes, train, validation, test, dataset.origin, indices, data_version)


def _get_predefined_splits(dataset: Dataset) -> dict[str, LabeledSamples]:
    predefined_splits = {name: getattr(dataset, name) for name in SplitIndices._fields}
    return {name: split for name, split in predefined_splits.items() if split is not None}


def _get_offsets(predefined_splits: dict[str, LabeledSamples]) -> dict[str, int]:
    return dict(
        zip(
            predefined_splits,
            np.cumsum([0, *map(len, predefined_splits.values())]).tolist(),
            strict=False,
        )
    )


def _choose_indices(
    predefined_splits: dict[str, LabeledSamples],
    labels: np.ndarray,
    groups: np.ndarray,
    config: DataConfig,
    data_version: int,
) -> SplitIndices:
    """Return the indices of each split.

    `labels` and `groups` span all `predefined_splits`. The label -1 excludes a sample.
    """
    indices = {
        name: offset + np.flatnonzero(labels[offset : offset + len(predefined_splits[name])] >= 0)
        for name, offset in _get_offsets(predefined_splits).items()
    }
    remaining_indices, is_current_version = indices["train"], data_version > 1
    # The training split, and the validation split unless the dataset has one.
    remaining_split_count = 1 if "validation" in predefined_splits else 2
    if is_current_version:
        groups = _ungroup_small_classes(
            groups, labels, remaining_indices, 4 - len(predefined_splits)
        )
    else:
        groups = np.arange(len(labels))

    def hold_out_split(name: str, fraction: float, seed: int, reserved_count: int) -> np.ndarray:
        mask = choose_held_out_groups(
            labels[remaining_indices],
            groups[remaining_indices],
            fraction,
            seed,
            class_minimum=is_current_version,
            reserved_count=reserved_count * is_current_version,
        )
        indices[name] = remaining_indices[mask]
        return remaining_indices[~mask]

    validation_fraction = config.validation_share
    if "test" not in predefined_splits:
        test_seed = config.seed if config.test_seed is None else config.test_seed
        remaining_indices = hold_out_split("test", _TEST_FRACTION, test_seed, remaining_split_count)
        validation_fraction /= 1 - _TEST_FRACTION
    if config.train_size is not None and config.train_size > len(remaining_indices):
        raise InputError(
            f"Invalid train_size: expected at most the {len(remaining_indices):,} samples outside "
            f"the test set; got {config.train_size:,}."
        )
    subset_size = math.ceil(
        (config.train_size or len(remaining_indices)) * config.train_share - 1e-9
    )
    remaining_indices = remaining_indices[
        choose_subset(
            labels[remaining_indices],
            subset_size,
            config.seed,
            remaining_split_count * is_current_version,
        )
    ]
    if "validation" not in predefined_splits and len(remaining_indices):
        remaining_indices = hold_out_split(
            "validation", validation_fraction, config.seed, reserved_count=1
        )
    return SplitIndices(
        remaining_indices, indices.get("validation", remaining_indices), indices["test"]
    )


def _ungroup_small_classes(
    groups: np.ndarray, labels: np.ndarray, train_indices: np.ndarray, split_count: int
) -> np.ndarray:
    """Use singleton groups in each class that has fewer distinct samples than `split_count`.

    Such a class cannot be in every split otherwise. `_describe_overlap` reports the result.
    """
    first_indices = train_indices[np.unique(groups[train_indices], return_index=True)[1]]
    distinct_counts = np.bincount(labels[first_indices], minlength=labels.max() + 1)
    is_small = distinct_counts[labels] < split_count
    return np.where(is_small, len(groups) + np.arange(len(groups)), groups)


def _describe_overlap(indices: SplitIndices, groups: np.ndarray) -> list[str]:
    train, validation, test = (groups[rows] for rows in indices)
    comparisons = (
        ("test", test, "training or validation", np.concatenate([train, validation])),
        ("validation", validation, "training", train),
    )
    return [
        f"{overlap_count:,} of the {len(held_out):,} {name} samples are identical to {other_name} "
        f"samples. This overlap can raise the {name} score by up to "
        f"{overlap_count / len(held_out):.1%}; remove the duplicates for an unbiased score."
        for name, held_out, other_name, other_groups in comparisons
        if (overlap_count := np.isin(held_out, other_groups).sum())
    ]


def _describe_collision_overlap(indices: SplitIndices, groups: np.ndarray) -> list[str]:
    overlap_count = np.isin(groups[indices.test], groups[indices.train]).sum()
    message = (
        f"{overlap_count:,} of the {len(indices.test):,} test samples are identical to training "
        "samples. The features have so few values that rows collide randomly, so each row is "
        "treated as an independent sample. If the rows are copies, remove them for an unbiased "
        "score."
    )
    return [message] if overlap_count else []


def _describe_missing_classes(splits: Splits) -> list[str]:
    messages = []
    for name, split in (("validation", splits.validation), ("test", splits.test)):
        counts = split.labels.bincount(minlength=len(splits.classes)).tolist()
        if missing_classes := [
            repr(class_name)
            for class_name, count in zip(splits.classes, counts, strict=True)
            if not count
        ]:
            joined_names = ", ".join(missing_classes[:10]) + ", ..." * (len(missing_classes) > 10)
            messages.append(
                f"The {name} split has no sample of {joined_names}, so {name} scores cover only "
                f"{len(counts) - len(missing_classes)} of the {len(counts)} classes."
            )
    return messages


def _build_label_map(dataset: Dataset, class_indices: list[int]) -> torch.Tensor:
    """Map each label of `dataset` to its index in `class_indices`, or to -1."""
    label_map = torch.full((len(dataset.classes),), -1)
    label_map[class_indices] = torch.arange(len(class_indices))
    return label_map


def _find_class_indices(
    classes: tuple[str, ...], requested_names: tuple[str, ...] | None
) -> list[int]:
    """Return the index of each of `requested_names`, or of all `classes` if it is None."""
    if requested_names is None:
        return list(range(len(classes)))
    indices = {name: index for index, name in enumerate(classes)}
    # Among classes named 1, 2 and 3, 0 is an invalid name and not an index.
    if classes[0] == "0" or not any(map(str.isdecimal, classes)):
        indices = {str(index): index for index in indices.values()} | indices
    for name in requested_names:
        if name not in indices:
            raise InputError(
                f"Invalid classes: expected names from {', '.join(classes)}, or for names "
                f"that are not numbers their indices from 0; got {name!r}."
            )
    selected_indices = [indices[name] for name in requested_names]
    if len(selected_indices) < 2 or len(set(selected_indices)) < len(selected_indices):
        raise InputError(
            f"Invalid classes: expected two or more, each once; got {','.join(requested_names)!r}."
        )
    return selected_indices
