import numpy as np
import pytest
import torch
from pydantic import TypeAdapter
from sklearn.datasets import load_digits

from qhybrid.data import SourceFormat
from qhybrid.data.input_profile import InputProfile
from qhybrid.data.inputs import InputSamples

DIGITS = torch.from_numpy(load_digits().images[:, None]).float()
PROFILE = InputProfile.from_samples(DIGITS[:1200], SourceFormat(white_level=16))


def find_mismatches(profile, samples):
    sources = [f"{index}.png" for index in range(len(samples))]
    return profile.find_mismatches(InputSamples(samples.float(), sources, [""] * len(samples)))


def test_held_out_images_produce_no_warning_after_a_json_round_trip():
    adapter = TypeAdapter(InputProfile)
    restored = adapter.validate_json(adapter.dump_json(PROFILE))
    assert (restored, find_mismatches(restored, DIGITS[1200:])) == (PROFILE, [])


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (16 - DIGITS[1200:], "far lighter"),
        (DIGITS[1200:] * 16, "far outside the training range of 0 to 16"),
        (DIGITS[1200:] / 16, "far less contrast"),
    ],
)
def test_inverted_or_rescaled_images_are_counted_once(samples, message):
    [warning] = find_mismatches(PROFILE, samples)
    assert "597 of 597 images, such as 0.png" in warning
    assert message in warning


@pytest.mark.parametrize(("background", "direction"), [(0, "lighter"), (255, "darker")])
def test_inversion_is_detected_when_the_mean_is_unchanged(background, direction):
    pixels = np.zeros((50, 1, 8, 8), np.uint8)
    pixels[..., 2:6] = np.random.default_rng(0).integers(200, 256, (50, 1, 1, 1))
    pixels[0, ..., 1:7] = 255
    train = torch.from_numpy(pixels ^ background)
    profile = InputProfile.from_samples(train, SourceFormat(white_level=255))
    [warning] = find_mismatches(profile, 255 - train[1:])
    assert "49 of 49 images" in warning
    assert f"far {direction} background" in warning


def test_format1_profile_checks_only_brightness():
    profile = InputProfile.from_brightness_range((4, 8))
    samples = torch.tensor([2.9, 3.1, 8.9, 9.1, 50]).reshape(5, 1, 1, 1)
    lighter_warning, darker_warning = find_mismatches(profile, samples)
    assert "2 of 5 images, such as 3.png, are far lighter" in lighter_warning
    assert "1 of 5 images, such as 0.png, are far darker" in darker_warning


def test_features_and_unprocessed_samples_have_no_profile():
    assert InputProfile.from_samples(DIGITS.flatten(1), SourceFormat()) is None
    assert InputProfile.from_samples(DIGITS, SourceFormat()) is None
