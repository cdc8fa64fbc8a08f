"""Decoding of image files whose pixels do not fit uint8, preserving values and precision."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin

from qhybrid.errors import InputError

_MAX_UINT16 = 65535
_SIGNED_SAMPLE_FORMAT = (2,)


def has_high_bit_depth(image: Any) -> bool:
    """Whether an image that is open, and not yet loaded, has more than 8 bits or a sign."""
    if image.mode[0] in "IF":
        return True
    match image.format:
        case "PNG":
            return ";16" in _get_raw_mode(image)
        case "TIFF":
            return (
                ";16" in _get_raw_mode(image) or _get_sample_format(image) == _SIGNED_SAMPLE_FORMAT
            )
        case "PPM":
            return image.mode == "RGB" and _get_ppm_maximum(image) > 255
    return False


def decode_high_bit_depth(
    image: Any, file: str, reopen: Callable[[], AbstractContextManager[Any]]
) -> np.ndarray:
    """Return the values (1 or 3, height, width) in EXIF orientation. `reopen` reopens `file`.

    Raises:
        InputError: For NaN or infinity, and for a layout whose low bytes Pillow cannot decode.
    """
    if len(image.getbands()) == 1:
        return _decode_grayscale(image, file)[None]
    values = _decode_color(image, file, reopen).transpose(2, 0, 1)
    if len(values) in (1, 3):
        return values
    colors, opacity = values[:-1], values[-1] / _MAX_UINT16
    is_light = (colors.mean(0) * opacity).sum() > _MAX_UINT16 / 2 * opacity.sum()
    background = 0 if is_light else _MAX_UINT16
    return np.rint(colors * opacity + background * (1 - opacity)).astype(np.uint16)


def _decode_grayscale(image: Any, file: str) -> np.ndarray:
    tags = dict(image.tag_v2) if image.format == "TIFF" else {}
    is_signed = bool(tags) and _get_sample_format(image) == _SIGNED_SAMPLE_FORMAT
    values = _load_oriented(image)
    if values.dtype.kind == "f":
        if not np.isfinite(values).all():
            raise InputError(f"{file} contains NaN or infinity. Replace those values.")
        return values
    if is_signed:
        return values.view(np.int8) if values.dtype == np.uint8 else values
    if tags and values.dtype == np.int32:
        return values.view(np.uint32)  # Pillow stores unsigned 32-bit values as signed.
    # Pillow inverts WhiteIsZero images only up to 8 bits.
    is_white_zero = tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
    return _MAX_UINT16 - values if is_white_zero else values


def _decode_color(
    image: Any, file: str, reopen: Callable[[], AbstractContextManager[Any]]
) -> np.ndarray:
    """Return 16-bit values of shape (height, width, bands).

    Pillow retains one byte of each value, so the file is decoded once in each byte order.
    """
    if _get_raw_mode(image) == "LA;16B":
        _set_raw_modes(image, lambda _: "RGBA")  # Copies each pixel's four bytes.
        return np.ascontiguousarray(_load_oriented(image)).view(">u2")
    codec = image.tile[0].codec_name
    # libtiff's decoder ignores the raw mode for separate planes.
    is_planar = codec == "libtiff" and image.tag_v2.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2
    if is_planar or codec == "ppm_plain" or _get_raw_mode(image).startswith(("C", "RGBa")):
        raise InputError(
            f"Cannot read {file} without reducing its 16-bit color to 8 bits. Save it as a "
            "16-bit PNG, or as an RGB TIFF with interleaved channels."
        )
    maximum = _get_ppm_maximum(image) if image.format == "PPM" else _MAX_UINT16
    with reopen() as low_byte_image:
        if codec == "ppm":
            image.tile = [image.tile[0]._replace(codec_name="raw", args="RGB;16B")]
            low_byte_image.tile = list(image.tile)
        _set_raw_modes(low_byte_image, _swap_byte_order)
        values = _load_oriented(image).astype(np.uint16) << 8 | _load_oriented(low_byte_image)
    # Pillow rescales a grayscale PPM's declared maximum to 65535 too.
    return np.rint(values * (_MAX_UINT16 / maximum)).astype(np.uint16)


def _load_oriented(image: Image.Image) -> np.ndarray:
    ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(image)


def _get_raw_mode(image: Any) -> str:
    arguments = image.tile[0].args if image.tile else ""
    return arguments if isinstance(arguments, str) else str(arguments[0])


def _set_raw_modes(image: Any, convert: Callable[[str], str]) -> None:
    image.tile = [
        tile._replace(
            args=convert(tile.args)
            if isinstance(tile.args, str)
            else (convert(tile.args[0]), *tile.args[1:])
        )
        for tile in image.tile
    ]


def _swap_byte_order(raw_mode: str) -> str:
    is_big_endian = raw_mode[-1] == "B" or (raw_mode[-1] == "N" and sys.byteorder == "big")
    return raw_mode[:-1] + ("L" if is_big_endian else "B")


def _get_sample_format(image: Any) -> tuple[int, ...]:
    return tuple(image.tag_v2.get(TiffImagePlugin.SAMPLEFORMAT, ()))


def _get_ppm_maximum(image: Any) -> int:
    tile = image.tile[0]
    return 255 if tile.codec_name == "raw" else int(tile.args[1])
