"""The scale of image files, in training and in prediction."""

import numpy as np
import pytest
from PIL import Image
from pydantic import TypeAdapter

from qhybrid import InputError
from qhybrid.data import SourceFormat
from qhybrid.data.images.reader import read_image_directory
from qhybrid.data.inputs import read_inputs

UNIT_RANGE_IMAGES = np.random.default_rng(0).random((6, 8, 8))
UNIT_RANGE_IMAGES[:, 0, :2] = 0, 1
UINT8 = np.rint(UNIT_RANGE_IMAGES * 255).astype(np.uint8)
UINT12, UINT16 = (
    np.rint(UNIT_RANGE_IMAGES * white_level).astype(np.uint16) for white_level in (4095, 65535)
)
LOW_INTENSITY = np.rint(UNIT_RANGE_IMAGES * 120).astype(np.uint16)
FLOAT = UNIT_RANGE_IMAGES.astype(np.float32)


def write_images(root, images):
    for index, pixels in enumerate(images):
        (directory := root / "ab"[index // 3]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(directory / f"{index}.tif")
    return root


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        *(
            (x, x)
            for x in (
                LOW_INTENSITY,
                UINT12,
                UINT16,
                UINT12.astype(np.int32) - 1024,
                FLOAT * 1e-3 - 5,
            )
        ),
        ([*UINT8[:3], *UINT16[3:]], [*UINT8[:3] * 257.0, *UINT16[3:]]),
        ([*FLOAT[:3], *UINT8[3:]], [*FLOAT[:3], *UINT8[3:] / 255]),
    ],
)
def test_training_and_prediction_read_identical_values(tmp_path, images, expected):
    write_images(tmp_path, images)
    np.testing.assert_allclose(
        read_image_directory(tmp_path, None).train.pixels[:, 0], expected, rtol=1e-6
    )
    dataset, adapter = read_image_directory(tmp_path, 5), TypeAdapter(SourceFormat)
    origin = adapter.validate_json(adapter.dump_json(dataset.origin))
    for file, pixels in zip(sorted(tmp_path.glob("*/*")), dataset.train.pixels, strict=True):
        samples = read_inputs([file], (1, 5, 5), origin).samples
        np.testing.assert_array_equal(samples[0], pixels, strict=True)


@pytest.mark.parametrize(
    ("train_images", "new_images"),
    [(UINT12, UINT8), (UINT8, UINT16), (UINT8, FLOAT), (FLOAT * 2 - 1, UINT8), (FLOAT, UINT16)],
)
def test_prediction_files_of_different_pixel_type_are_converted(tmp_path, train_images, new_images):
    origin = read_image_directory(write_images(tmp_path / "train", train_images), None).origin
    inputs = read_inputs([write_images(tmp_path / "new", new_images)], (1, 8, 8), origin)
    np.testing.assert_allclose(inputs.samples[:, 0], train_images, atol=np.ptp(train_images) / 400)


@pytest.mark.parametrize(
    ("train_images", "new_images", "message"),
    [
        (UINT8, UINT12, r"values 0 to 4095, such as .*0\.tif.* do not span 0 to 65535"),
        (UINT8, FLOAT * 40, "do not span 0 to 1,"),
        (LOW_INTENSITY, UINT8, "black and white are unknown"),
    ],
)
def test_prediction_files_with_unknown_scale_are_rejected(
    tmp_path, train_images, new_images, message
):
    origin = read_image_directory(write_images(tmp_path / "train", train_images), None).origin
    with pytest.raises(InputError, match=message):
        read_inputs([write_images(tmp_path / "new", new_images)], (1, 8, 8), origin)


@pytest.mark.parametrize("other_images", [UINT8, FLOAT])
def test_mixed_bit_depths_with_an_unknown_factor_are_rejected(tmp_path, other_images):
    with pytest.raises(InputError, match="Convert all the images to one bit depth"):
        read_image_directory(write_images(tmp_path, [*UINT12[:3], *other_images[3:]]), None)


def test_split_directories_on_different_scales_are_rejected(tmp_path):
    write_images(tmp_path / "train", LOW_INTENSITY)
    write_images(tmp_path / "test", UINT16)
    with pytest.raises(InputError, match="test split has a different scale"):
        read_image_directory(tmp_path, None)
