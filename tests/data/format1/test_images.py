"""The expected values are those that release 0.1.0 returns for the same files."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from qhybrid.data import SourceFormat
from qhybrid.data.format1.images import read_format1_directory, read_format1_npz
from qhybrid.data.inputs import read_inputs

RUN_RECORD = Path(__file__).parents[2] / "saved" / "format-1" / "run" / "run.json"


def write_images(directory, values, dtype=np.uint8):
    directory.mkdir(parents=True)
    for index, value in enumerate(values):
        Image.fromarray(np.full((2, 2), value, dtype)).save(directory / f"{index}.tif")


def list_first_pixels(images):
    return images.pixels[:, 0, 0, 0].tolist()


def test_high_bit_depth_files_are_reduced_to_eight_bits(tmp_path):
    write_images(tmp_path / "a", [120, 4095, 65535], np.uint16)
    write_images(tmp_path / "b", [0.1, 0.5, 1], np.float32)
    dataset = read_format1_directory(tmp_path, None)
    assert (dataset.train.pixels.dtype, dataset.origin) == (
        torch.uint8,
        SourceFormat(white_level=255),
    )
    assert list_first_pixels(dataset.train) == [0, 16, 255, 26, 128, 255]
    inputs = read_inputs([tmp_path / "a"], (1, 2, 2), SourceFormat(white_level=16))
    expected = np.float32([0, 16, 255]).repeat(4) * np.float32(16 / 255)
    assert inputs.samples.numpy().tobytes() == expected.tobytes()


def test_unrecognized_splits_are_classes_and_linked_files_are_repeated(tmp_path):
    write_images(tmp_path / "TrainImages/cat", [1, 2, 3])
    write_images(tmp_path / "TestImages/cat", [4, 5])
    write_images(tmp_path / "TestImages/masks", [6])
    (tmp_path / "TrainImages/link").symlink_to("cat")
    dataset = read_format1_directory(tmp_path, None)
    assert (dataset.classes, dataset.test) == (("TestImages", "TrainImages"), None)
    assert list_first_pixels(dataset.train) == [4, 5, 6, 1, 2, 3, 1, 2, 3]
    assert len(read_inputs([tmp_path], (1, 2, 2), dataset.origin).samples) == 9


def test_runs_inside_dataset_are_skipped_by_default(tmp_path):
    write_images(tmp_path / "a", [1, 2, 3])
    write_images(tmp_path / "b", [4, 5, 6])
    write_images(tmp_path / "runs/first/figures", [7, 8, 9])
    shutil.copy(RUN_RECORD, tmp_path / "runs/first")
    assert list_first_pixels(read_format1_directory(tmp_path, None).train) == [1, 2, 3, 4, 5, 6]
    assert read_format1_directory(tmp_path, None, skip_output=False).classes == ("a", "b", "runs")


@pytest.mark.parametrize(
    ("samples", "shape", "white_level"),
    [
        (1_700_000_000 + np.arange(12).reshape(6, 2), (6, 2), None),
        (np.linspace(-2, 3, 72).reshape(6, 2, 2, 3), (6, 2, 2, 3), 16),
        (np.arange(162, dtype=np.uint16).reshape(6, 3, 3, 3) * 20, (6, 3, 3, 3), 65535),
    ],
)
def test_archive_is_float32_with_original_axes_and_scales(tmp_path, samples, shape, white_level):
    labels = np.arange(6) % 2
    scaled = samples * 255.0
    np.savez(tmp_path / "data.npz", x_train=samples, y_train=labels, x_test=scaled, y_test=labels)
    dataset = read_format1_npz(tmp_path / "data.npz", None)
    assert (dataset.train.pixels.shape, dataset.origin) == (
        shape,
        SourceFormat(white_level=white_level),
    )
    np.testing.assert_array_equal(dataset.train.pixels, samples.astype(np.float32), strict=True)
    np.testing.assert_array_equal(dataset.test.pixels, scaled.astype(np.float32), strict=True)
