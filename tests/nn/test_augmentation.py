import math

import pytest
import torch

from qhybrid.nn import RandomAugmentation


def build_point_images(row, column):
    images = torch.zeros(300, 1, 21, 41, dtype=torch.uint8)
    images[:, :, row, column] = 200
    return images


def compute_centroids(images):
    """Return each image's centroid relative to the image center, as y and x offsets."""
    weights = images[:, 0] / images.sum((1, 2, 3))[:, None, None]
    return weights.sum(2) @ (torch.arange(21.0) - 10), weights.sum(1) @ (torch.arange(41.0) - 20)


def test_zero_bounds_and_evaluation_mode_are_identity():
    torch.manual_seed(0)
    images = torch.rand(4, 3, 6, 9)
    torch.testing.assert_close(RandomAugmentation()(images), images)
    assert RandomAugmentation(2, 10, 0.1).eval()(images) is images


def test_shifts_are_in_pixels_and_differ_between_images():
    torch.manual_seed(0)
    for offsets in compute_centroids(RandomAugmentation(shift=3)(build_point_images(10, 20))):
        assert -3.001 < offsets.min() < -2.8 and 2.8 < offsets.max() < 3.001


def test_flip_mirrors_half_of_images_horizontally():
    torch.manual_seed(0)
    y_offsets, x_offsets = compute_centroids(
        RandomAugmentation(flip=True)(build_point_images(3, 32))
    )
    assert (set(y_offsets.tolist()), set(x_offsets.tolist())) == ({-7}, {-12, 12})
    assert 120 < (x_offsets > 0).sum() < 180


def test_rotation_is_in_degrees_and_does_not_shear_non_square_image():
    torch.manual_seed(0)
    y_offsets, x_offsets = compute_centroids(
        RandomAugmentation(rotate=30)(build_point_images(10, 32))
    )
    assert torch.hypot(y_offsets, x_offsets).tolist() == pytest.approx([12] * 300, abs=0.15)
    assert torch.atan2(y_offsets, x_offsets).abs().max() == pytest.approx(
        math.radians(30), abs=0.02
    )


def test_zoom_is_relative_scale_change():
    torch.manual_seed(0)
    x_offsets = compute_centroids(RandomAugmentation(zoom=0.25)(build_point_images(10, 32)))[1]
    assert [x_offsets.min(), x_offsets.max()] == pytest.approx([9, 15], abs=0.2)
