import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from idx_files import compress_idx_files, generate_idx_arrays, write_idx_files
from sklearn.datasets import load_digits

from qhybrid import InputError
from qhybrid.data import (
    Dataset,
    LabeledSamples,
    choose_stratified_subset,
    load_splits,
    select_splits,
    split_dataset,
)
from qhybrid.recipe import Recipe


def list_samples(*splits):
    return sorted(
        (pixels.numpy().tobytes(), int(label))
        for samples in splits
        for pixels, label in zip(samples.pixels, samples.labels, strict=True)
    )


@given(
    counts=st.lists(st.integers(1, 40), min_size=1, max_size=4),
    size=st.integers(1, 170),
    seed=st.integers(0, 2**32 - 1),
)
def test_stratified_subset_is_proportional_and_nested(counts, size, seed):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    subset = choose_stratified_subset(labels, size, seed).tolist()
    assert subset == sorted(set(subset))
    assert len(subset) == min(size, len(labels))
    expected_counts = np.array(counts) * len(subset) / len(labels)
    assert np.abs(np.bincount(labels[subset], minlength=len(counts)) - expected_counts).max() <= 1.5
    assert set(subset) <= set(choose_stratified_subset(labels, size + 1, seed).tolist())


def test_digits_are_partitioned_70_15_15():
    splits = load_splits(Recipe().data_config)
    assert (len(splits.train), len(splits.validation), len(splits.test)) == (1258, 269, 270)
    assert set(splits.test.labels.bincount().tolist()) <= {26, 27, 28}
    digits = load_digits()
    assert list_samples(splits.train, splits.validation, splits.test) == sorted(
        (image.astype(np.uint8).tobytes(), label)
        for image, label in zip(digits.images, digits.target, strict=True)
    )


def test_split_hash_is_stable_for_seed():
    """Format-1 runs rebuild their splits from the seed, and check them against this hash."""
    assert load_splits(Recipe(seed=42).data_config).compute_sha256().startswith("eaf333b08d316db1")
    assert (
        load_splits(Recipe(seed=43).data_config).compute_sha256()
        != load_splits(Recipe(seed=42).data_config).compute_sha256()
    )


def test_predefined_test_split_is_preserved_and_train_size_includes_validation(tmp_path):
    write_idx_files(tmp_path, compress_idx_files(idx_arrays := generate_idx_arrays()))
    splits = load_splits(Recipe(dataset="mnist", data_dir=tmp_path, train_size=100).data_config)
    assert (len(splits.train), len(splits.validation)) == (85, 15)
    np.testing.assert_array_equal(splits.test.pixels[:, 0], idx_arrays[2])


def test_classes_are_relabeled_in_requested_order(tmp_path):
    write_idx_files(
        tmp_path, compress_idx_files(idx_arrays := generate_idx_arrays()), "FashionMNIST"
    )
    splits = load_splits(
        Recipe(dataset="fashion-mnist", data_dir=tmp_path, classes="Bag,1").data_config
    )
    assert splits.classes == ("Bag", "Trouser")
    bag_images = splits.test.pixels[splits.test.labels == 0, 0]
    np.testing.assert_array_equal(bag_images, idx_arrays[2][idx_arrays[3] == 8])
    assert len(splits.train) + len(splits.validation) == 40


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"classes": "0,10"}, "0, 1, .* 9.*got '10'"),
        ({"classes": "3"}, "two or more"),
        ({"classes": "3,3"}, "each once"),
        ({"train_size": 1528}, "at most the 1,527 samples"),
        ({"train_size": 9}, "has no training sample"),
    ],
)
def test_invalid_subset_is_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        load_splits(Recipe(**settings).data_config)


def build_samples(values, labels):
    return LabeledSamples(torch.tensor(values, dtype=torch.float32)[:, None], torch.tensor(labels))


def list_splits(splits):
    return splits.train, splits.validation, splits.test


@given(
    copy_counts=st.lists(
        st.lists(st.integers(1, 6), min_size=3, max_size=30), min_size=2, max_size=4
    ),
    seed=st.integers(0, 2**32 - 1),
    validation_share=st.sampled_from([0.01, 0.15, 0.5]),
)
def test_duplicates_share_one_split_and_every_class_is_in_every_split(
    copy_counts, seed, validation_share
):
    pairs = [
        (100 * label + index, label)
        for label, counts in enumerate(copy_counts)
        for index, count in enumerate(counts)
        for _ in range(count)
    ]
    dataset = Dataset(tuple("abcd"[: len(copy_counts)]), build_samples(*zip(*pairs, strict=True)))
    splits = split_dataset(
        dataset, Recipe(seed=seed, validation_share=validation_share).data_config
    )

    values = [set(split.pixels.flatten().tolist()) for split in list_splits(splits)]
    assert sum(map(len, values)) == len(set.union(*values)) == sum(map(len, copy_counts))
    assert sorted(np.concatenate(splits.indices)) == list(range(len(pairs)))
    assert all(len(split.labels.unique()) == len(copy_counts) for split in list_splits(splits))
    assert splits.warnings == ()


def test_duplicates_with_different_labels_or_signed_zeros_share_one_split():
    values = [*range(1, 41), *range(1, 21), 0.0, -0.0]
    dataset = Dataset(("a", "b"), build_samples(values, [0, 1] * 20 + [1, 0] * 11))
    for seed in range(20):
        values_by_split = [
            set(split.pixels.flatten().tolist())
            for split in list_splits(split_dataset(dataset, Recipe(seed=seed).data_config))
        ]
        assert sum(map(len, values_by_split)) == 41


def test_rare_class_is_in_every_split_of_a_subset():
    dataset = Dataset(("a", "b"), build_samples(range(303), [0] * 300 + [1] * 3))
    splits = split_dataset(dataset, Recipe(train_size=40).data_config)
    assert [split.labels.sum().item() for split in list_splits(splits)] == [1, 1, 1]
    assert len(splits.train) + len(splits.validation) == 40


def test_predefined_splits_are_preserved_with_overlap_and_missing_class_warnings():
    train = build_samples(range(30), [0, 1, 2] * 10)
    validation, test = (
        build_samples([0, 41, 42], [0, 1, 2]),
        build_samples([1, 41, 50, 51], [1, 1, 0, 0]),
    )
    dataset = Dataset(("a", "b", "c"), train, test, validation)
    splits = split_dataset(dataset, Recipe().data_config)
    assert [rows.tolist() for rows in splits.indices] == [
        [*range(30)],
        [30, 31, 32],
        [33, 34, 35, 36],
    ]
    assert [message.split(".")[0] for message in splits.warnings] == [
        "2 of the 4 test samples are identical to training or validation samples",
        "1 of the 3 validation samples are identical to training samples",
        "The test split has no sample of 'c', so test scores cover only 2 of the 3 classes",
    ]
    assert (
        select_splits(dataset, Recipe().data_config, splits.indices).compute_sha256()
        == splits.compute_sha256()
    )


def test_class_of_one_repeated_sample_is_split_and_the_overlap_is_reported():
    dataset = Dataset(("a", "b"), build_samples([*range(20), *[99] * 20], [0] * 20 + [1] * 20))
    assert (
        split_dataset(dataset, Recipe().data_config)
        .warnings[0]
        .startswith("3 of the 6 test samples are identical")
    )


@pytest.mark.parametrize("seed", range(4))
def test_randomly_colliding_discrete_rows_are_split_independently(seed):
    features = np.random.default_rng(seed).integers(0, 2, (400, 4)).astype(np.float64)
    labels = features.sum(1).astype(np.int64) % 2
    splits = split_dataset(
        Dataset(("even", "odd"), LabeledSamples.from_numpy(features, labels)),
        Recipe(seed=seed).data_config,
    )

    assert [len(split) for split in list_splits(splits)] == [280, 60, 60]
    assert splits.test.labels.sum().item() == pytest.approx(60 * labels.mean(), abs=1)
    assert len(splits.train.pixels.unique(dim=0)) == 16
    (warning,) = splits.warnings
    assert warning.startswith("60 of the 60 test samples") and "collide randomly" in warning


@pytest.mark.parametrize(("value_count", "column_count"), [(2, 12), (10, 4), (1000, 2)])
def test_duplicates_of_varied_discrete_rows_share_one_split(value_count, column_count):
    distinct_rows = np.random.default_rng(0).integers(0, value_count, (40, column_count))
    samples = LabeledSamples.from_numpy(
        distinct_rows.astype(np.float64).repeat(10, 0), np.arange(400) // 200
    )
    splits = split_dataset(Dataset(("a", "b"), samples), Recipe().data_config)

    counts = [len(split.pixels.unique(dim=0)) for split in list_splits(splits)]
    assert sum(counts) == len(samples.pixels.unique(dim=0))


def test_test_seed_fixes_only_the_test_split():
    first_indices, second_indices = (
        load_splits(Recipe(seed=seed, test_seed=7).data_config).indices for seed in (1, 2)
    )
    assert (
        first_indices.test.tolist()
        == second_indices.test.tolist()
        == load_splits(Recipe(seed=7).data_config).indices.test.tolist()
    )
    assert first_indices.validation.tolist() != second_indices.validation.tolist()
