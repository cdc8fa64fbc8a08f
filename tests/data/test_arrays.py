"""Arrays in memory and in .npz archives."""

import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_digits, load_iris, load_wine

from qhybrid import InputError
from qhybrid.data import build_array_dataset, load_splits, npz_archive
from qhybrid.data.arrays import read_npz, reshape_samples
from qhybrid.data.inputs import read_inputs
from qhybrid.data.samples import infer_white_level
from qhybrid.recipe import Recipe

PIXELS = np.random.default_rng(0).integers(256, size=(12, 10, 12, 3), dtype=np.uint8)
LABELS = np.arange(12) % 2
DIGITS = np.rint(load_digits().images[:60] * 255 / 16).astype(np.uint8)


def build_dataset(train, test=None, **options):
    split_inputs = {"train": train} | ({} if test is None else {"test": test})
    return build_array_dataset(
        {name: (x, np.arange(len(x)) % 2) for name, x in split_inputs.items()}, **options
    )


def test_medmnist_and_keras_splits_are_preserved(tmp_path):
    split_slices = {"train": slice(6), "val": slice(6, 8), "test": slice(8, 12)}
    medmnist_arrays = {f"{name}_images": PIXELS[rows] for name, rows in split_slices.items()}
    medmnist_arrays |= {f"{name}_labels": LABELS[rows, None] for name, rows in split_slices.items()}
    np.savez_compressed(tmp_path / "med.npz", **medmnist_arrays)
    splits = load_splits(Recipe(dataset=tmp_path / "med.npz").data_config)
    for split, rows in zip(
        (splits.train, splits.validation, splits.test), split_slices.values(), strict=True
    ):
        np.testing.assert_array_equal(split.pixels, PIXELS[rows].transpose(0, 3, 1, 2))
        np.testing.assert_array_equal(split.labels, LABELS[rows])

    grayscale, one_hot = PIXELS[..., 0] / 255, np.eye(2)[LABELS]
    np.savez(
        tmp_path / "keras.npz",
        X_train=grayscale[:8],
        y_train=one_hot[:8],
        X_test=grayscale[8:],
        y_test=one_hot[8:],
    )
    splits = load_splits(Recipe(dataset=tmp_path / "keras.npz").data_config)
    np.testing.assert_allclose(splits.test.pixels[:, 0], grayscale[8:], rtol=1e-6)
    assert (splits.test.labels.tolist(), splits.origin.white_level) == ([0, 1, 0, 1], 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"x_train": PIXELS.astype(object), "y_train": LABELS}, "contains pickled objects"),
        ({"x_train": PIXELS, "y_train": LABELS[1:]}, "one label for each of 12"),
        ({"x_train": PIXELS, "y_train": np.ones((12, 3))}, "one label for each of 12"),
        ({"x_train": PIXELS * np.nan, "y_train": LABELS}, r"sample 0 \(0-based\) contains NaN"),
        ({"x_train": PIXELS, "y_train": LABELS, "x_test": PIXELS}, "only one of x_test and y_test"),
        ({"images": PIXELS}, "got images"),
    ],
)
def test_invalid_archive_error_names_the_file(tmp_path, content, message):
    np.savez(path := tmp_path / "data.npz", **content)
    with pytest.raises(InputError, match=message) as error_info:
        load_splits(Recipe(dataset=path).data_config)
    assert str(path) in str(error_info.value)


def test_archive_size_is_checked_before_unpacking(tmp_path, monkeypatch):
    monkeypatch.setattr(npz_archive, "MAX_UNPACKED_BYTES", 10**5)
    with zipfile.ZipFile(path := tmp_path / "big.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x_train.npy", bytes(10**6))
    with pytest.raises(InputError, match="which is the limit"):
        load_splits(Recipe(dataset=path).data_config)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="corrupt"):
        load_splits(Recipe(dataset=path).data_config)


def test_header_with_oversized_shape_is_rejected(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "data.npz", "w") as archive:
        for name in ("x_train.npy", "y_train.npy"):
            with archive.open(name, "w") as file:
                header = {"descr": "|u1", "fortran_order": False, "shape": (10**9, 28, 28)}
                np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match=r"declares uint8 of \(1000000000, 28, 28\), but has"):
        read_npz(path, None)


def test_image_size_that_exceeds_memory_is_rejected():
    with pytest.raises(InputError, match=r"60 images of 1000000×1000000 would need .* TiB"):
        build_dataset(DIGITS, side=10**6)


@pytest.mark.parametrize(
    "pixels",
    [
        DIGITS,
        DIGITS // 20,
        DIGITS.astype(np.int64),
        DIGITS / 255,
        DIGITS / 127.5 - 1,
        (DIGITS - DIGITS.mean()) / DIGITS.std(),
        DIGITS.astype(np.uint16) * 16,
    ],
    ids=["uint8", "low-intensity", "int64", "unit", "signed", "standardized", "12-bit"],
)
def test_png_of_training_image_is_read_with_training_values(tmp_path, pixels):
    dataset = build_dataset(pixels)
    original = pixels if pixels.dtype == np.uint8 else DIGITS
    Image.fromarray(original[0]).save(path := tmp_path / "image.png")
    inputs = read_inputs([path], (1, 8, 8), dataset.origin)
    np.testing.assert_allclose(inputs.samples[0, 0], pixels[0], atol=1e-5)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(black_level=st.floats(-100, 100), span=st.floats(1, 1000))
def test_any_affine_map_of_eight_bit_images_is_recovered(black_level, span):
    origin = build_dataset((black_level + DIGITS / 255 * span).astype(np.float32), side=4).origin
    assert (origin.black_level, origin.white_level) == pytest.approx(
        (black_level, black_level + span), abs=1e-3
    )


def test_unknown_scale_rejects_png_and_accepts_float_tiff(tmp_path):
    pixels = np.random.default_rng(0).normal(size=(12, 8, 8)).astype(np.float32)
    origin = build_dataset(pixels).origin
    Image.fromarray(pixels[0]).save(tmp_path / "image.tif")
    Image.fromarray(DIGITS[0]).save(tmp_path / "image.png")
    inputs = read_inputs([tmp_path / "image.tif"], (1, 8, 8), origin)
    np.testing.assert_array_equal(inputs.samples[0, 0], pixels[0])
    with pytest.raises(InputError, match="black and white are unknown"):
        read_inputs([tmp_path / "image.png"], (1, 8, 8), origin)


@pytest.mark.parametrize(
    ("minimum", "maximum", "expected"),
    [(0, 1, 1), (0, 16, 16), (0, 250, 255), (9, 4000, 4095), (0, 5.5, None), (-1, 1, None)],
)
def test_white_level_is_inferred_only_for_a_standard_scale(minimum, maximum, expected):
    assert infer_white_level(np.array([[minimum, maximum]], np.float32)) == expected


@pytest.mark.parametrize(
    ("train", "test"),
    [(DIGITS / 255, DIGITS), (DIGITS, DIGITS / 255), (DIGITS / 127.5 - 1, DIGITS / 255)],
)
def test_split_with_different_known_scale_is_converted(train, test):
    dataset = build_dataset(train, test)
    torch.testing.assert_close(dataset.test.pixels, dataset.train.pixels)
    assert "Converted the test images" in dataset.origin.notes[0]


def test_split_with_different_unknown_scale_is_rejected():
    pairs = [(np.random.default_rng(0).normal(size=DIGITS.shape), DIGITS)]
    pairs.append((DIGITS.reshape(60, -1) / 255, DIGITS.reshape(60, -1)))
    pairs += [((x - x.mean(0)) / x.std(0), x) for x in (load_wine().data, load_iris().data)]
    for train, test in pairs:
        with pytest.raises(InputError, match="test split has a different scale"):
            build_dataset(train, test)
    with pytest.raises(InputError, match="test split has a different scale"):
        build_dataset(DIGITS / 255, DIGITS, preserve_shape=True)


def test_small_distribution_shifts_between_splits_are_accepted():
    iris = load_iris().data
    chronological = np.c_[1.7e9 + np.arange(150), np.arange(150), iris[:, :2]]
    for train, test in (
        (DIGITS, DIGITS[:1] // 8),
        (iris, iris[:50]),
        (chronological[:120], chronological[120:]),
    ):
        np.testing.assert_array_equal(build_dataset(train, test).test.pixels.ravel(), test.ravel())


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((3, 8, 6), (3, 8, 6)),
        ((8, 6, 3), (3, 8, 6)),
        ((2, 2, 3), (3, 2, 2)),
        ((4, 3, 3), (4, 3, 3)),
        ((4, 4, 1), (1, 4, 4)),
        ((4, 4), (1, 4, 4)),
        ((784, 1), (784,)),
    ],
)
def test_channel_axis_is_inferred(shape, expected):
    assert reshape_samples(np.zeros((2, *shape)), "X").shape == (2, *expected)


def test_ambiguous_channel_axis_is_rejected():
    with pytest.raises(InputError, match="either axis 1 or axis 3"):
        reshape_samples(np.zeros((2, 3, 3, 3)), "X")


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.int32])
def test_large_feature_values_preserve_precision(tmp_path, dtype):
    features = (1_700_000_000 + np.arange(24).reshape(12, 2)).astype(dtype)
    dataset = build_dataset(features)
    assert dataset.train.pixels.tolist() == features.tolist()
    np.savetxt(path := tmp_path / "new.csv", features, "%d", ",")
    assert read_inputs([path], (2,), dataset.origin).samples.tolist() == features.tolist()


def test_spellings_of_one_label_are_one_class_across_splits():
    train_labels = ["0.000e+00", "1.000e+00"] * 6
    dataset = build_array_dataset({"train": (PIXELS, train_labels), "test": (PIXELS, LABELS)})
    assert (dataset.classes, dataset.test.labels.tolist()) == (("0", "1"), LABELS.tolist())
