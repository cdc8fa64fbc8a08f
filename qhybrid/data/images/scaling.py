"""Conversion of image files of several pixel types to the scale of one run."""

from collections.abc import Sequence

import numpy as np

from qhybrid.data.images.decoding import DecodedImages, FileGroup
from qhybrid.data.pixel_scale import Interval, convert_scale
from qhybrid.data.samples import PixelType, SourceFormat
from qhybrid.errors import InputError

_FULL_SCALES: dict[PixelType, Interval] = {
    "uint8": (0, 255),
    "integer": (0, 65535),
    "float": (0, 1),
}
_TYPE_NAMES = {"uint8": "8-bit", "integer": "16-bit or signed integer", "float": "floating-point"}


def choose_origin(images: DecodedImages, files: Sequence[str]) -> SourceFormat:
    """Return the scale of the training `images`, which is that of their most precise pixel type.

    Raises:
        InputError: If `files` mix pixel types, and their values do not determine the conversion.
    """
    groups = images.groups
    pixel_type = next(name for name in reversed(_FULL_SCALES) if name in groups)
    scale = groups[pixel_type].value_range.find_standard_scale()
    other_types = [name for name in reversed(_FULL_SCALES) if name in groups][1:]
    if other_types and (other_types != ["uint8"] or scale != _FULL_SCALES[pixel_type]):
        first_description, second_description = (
            _describe_group(name, groups[name], files) for name in (pixel_type, other_types[0])
        )
        raise InputError(
            f"The dataset mixes {first_description} with {second_description}, and the factor "
            "between their scales is unknown. Convert all the images to one bit depth."
        )
    black_level, white_level = scale or (0, None)
    return SourceFormat(white_level=white_level, black_level=black_level, pixel_type=pixel_type)


def scale_images(images: DecodedImages, files: Sequence[str], origin: SourceFormat) -> np.ndarray:
    """Convert `images` to the scale of `origin`, in place where their dtype allows.

    Raises:
        InputError: If a file's pixel type is not that of `origin`, and either scale is unknown.
    """
    assert origin.pixel_type is not None
    pixels = images.pixels
    for pixel_type, group in images.groups.items():
        if pixel_type == origin.pixel_type != "uint8":
            continue
        source_scale = _FULL_SCALES[pixel_type]
        if origin.white_level is None:
            raise InputError(
                f"Cannot scale {_describe_group(pixel_type, group, files)} for this run. It was "
                f"trained on {_TYPE_NAMES[origin.pixel_type]} values whose black and white are "
                "unknown, such as standardized or low-intensity ones. Pass images of that type in "
                "the same units, such as TIFF files, or a table of their values."
            )
        if group.value_range.find_standard_scale() != source_scale:
            raise InputError(
                f"Cannot scale {_describe_group(pixel_type, group, files)} for this run, which was "
                f"trained on {_TYPE_NAMES[origin.pixel_type]} values from "
                f"{origin.black_level:g} to {origin.white_level:g}: the images do not span "
                f"{source_scale[0]} to {source_scale[1]}, so their white level is unknown. "
                "Convert them to the type and scale of the training images."
            )
        if source_scale != (target_scale := (origin.black_level, origin.white_level)):
            pixels = pixels.astype(np.float32, copy=False)
            pixels[group.indices] = convert_scale(pixels[group.indices], source_scale, target_scale)
    return pixels


def _describe_group(pixel_type: PixelType, group: FileGroup, files: Sequence[str]) -> str:
    values = "" if pixel_type == "uint8" else f"values {group.value_range}, "
    return f"{_TYPE_NAMES[pixel_type]} images ({values}such as {files[group.indices[0]]})"
