"""Seeded stratified orderings of samples, from which subsets and held-out splits are taken."""

import hashlib

import numpy as np
import torch
from torch import Tensor

_MAX_CATEGORY_COUNT = 20
_MIN_EXPECTED_MATCH_COUNT = 5


def choose_stratified_subset(labels: Tensor, size: int | None, seed: int) -> Tensor:
    """Choose `size` random samples, with each class in its proportion of `labels`.

    Under one seed, a subset contains every smaller one.

    Args:
        labels: The class index of each sample, shape (sample_count,).
        size: The number of samples to choose. None, or at least `sample_count`, chooses all.
        seed: The random seed.

    Returns:
        Ascending int64 indices into `labels`.
    """
    return torch.from_numpy(choose_subset(labels.numpy(), size, seed, class_minimum=0))


def choose_subset(
    labels: np.ndarray, size: int | None, seed: int, class_minimum: int
) -> np.ndarray:
    """As `choose_stratified_subset`, but start with `class_minimum` samples of each class."""
    shuffled_indices = _shuffle_indices(len(labels), seed)
    weights = np.ones(len(labels))
    priorities = _compute_priorities(
        labels[shuffled_indices], weights, class_minimum, reserved_count=0
    )
    return np.sort(shuffled_indices[np.argsort(priorities, kind="stable")[:size]])


def choose_held_out_groups(
    labels: np.ndarray,
    groups: np.ndarray,
    fraction: float,
    seed: int,
    *,
    class_minimum: int,
    reserved_count: int,
) -> np.ndarray:
    """Choose entire groups that contain about `fraction` of the samples of each class.

    Args:
        labels: The class index of each sample. A group has the class of its first sample.
        groups: A group identifier for each sample.
        fraction: The fraction to hold out. The minimum is one sample, unless all are reserved.
        seed: The random seed.
        class_minimum: The minimum number of groups of each class to hold out.
        reserved_count: The number of groups of each class never to hold out, which takes
            precedence over `class_minimum`.

    Returns:
        A boolean mask of the held-out samples.
    """
    _, first_indices, group_indices, group_sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    shuffled_indices = _shuffle_indices(len(labels), seed)
    representatives = shuffled_indices[
        first_indices[group_indices[shuffled_indices]] == shuffled_indices
    ]
    sizes = group_sizes[group_indices[representatives]]
    priorities = _compute_priorities(labels[representatives], sizes, class_minimum, reserved_count)
    order = np.argsort(priorities, kind="stable")
    target_size = max(1, round(fraction * len(labels)))
    group_count = np.abs(sizes[order].cumsum() - target_size).argmin() + 1
    group_count = np.clip(group_count, (priorities < 0).sum(), np.isfinite(priorities).sum())
    return np.isin(groups, groups[representatives[order[:group_count]]])


def group_identical_samples(*splits: Tensor) -> np.ndarray:
    """Return, for each sample of the concatenated `splits`, the index of its first occurrence."""
    first_indices: dict[bytes, int] = {}
    groups: list[int] = []
    for split in splits:
        for chunk in split.flatten(1).split(4096):
            # Adding zero turns -0.0 into 0.0.
            rows = (chunk + 0.0 if chunk.is_floating_point() else chunk).contiguous().numpy()
            for row in rows:
                groups.append(first_indices.setdefault(hashlib.sha256(row).digest(), len(groups)))
    return np.array(groups)


def has_random_collisions(samples: Tensor) -> bool:
    """Whether `samples` are discrete features with so few values that independent rows repeat.

    That is true if independent columns with the same value frequencies would make the average row
    equal to at least `_MIN_EXPECTED_MATCH_COUNT` rows. The result is False for duplicates of a few
    distinct rows, and for a single non-constant column, whose frequencies fit any duplicates.
    """
    if samples.ndim != 2 or (samples != samples[:1]).any(0).sum() < 2:
        return False
    match_count = float(len(samples))
    for column in samples.numpy().T:
        values, counts = np.unique(column, return_counts=True)
        match_count *= np.square(counts / len(samples)).sum()
        is_discrete = len(values) <= _MAX_CATEGORY_COUNT or np.array_equal(values, values.round())
        if match_count < _MIN_EXPECTED_MATCH_COUNT or not is_discrete:
            return False
    return True


def _shuffle_indices(sample_count: int, seed: int) -> np.ndarray:
    # NumPy guarantees that the stream of RandomState never changes. Format-1 runs and the sample
    # subsets of submissions are rebuilt from their seed, so this order must not change either.
    return np.random.RandomState(seed).permutation(sample_count)


def _compute_priorities(
    labels: np.ndarray, weights: np.ndarray, class_minimum: int, reserved_count: int
) -> np.ndarray:
    """Return priorities evenly spaced in (0, 1) per class, so any sorted prefix is stratified.

    The first `class_minimum` items of a class get negative priorities, and the last
    `reserved_count` infinite ones.
    """
    priorities = np.empty(len(labels))
    indices_by_class = np.argsort(labels, kind="stable")
    for class_members in np.split(
        indices_by_class, np.flatnonzero(np.diff(labels[indices_by_class])) + 1
    ):
        cumulative_weights = weights[class_members].cumsum()
        priorities[class_members] = (
            cumulative_weights - weights[class_members] / 2
        ) / cumulative_weights[-1:]
        required_members = class_members[:class_minimum]
        priorities[required_members] = np.arange(len(required_members)) - class_minimum
        priorities[class_members[::-1][:reserved_count]] = np.inf
    return priorities
