"""Decoding of image files to a model's input shape."""

import os
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from PIL import ExifTags, Image, ImageOps

from qhybrid.data.images.high_bit_depth import decode_high_bit_depth, has_high_bit_depth
from qhybrid.data.pixel_scale import ValueRange
from qhybrid.data.samples import PixelType
from qhybrid.errors import InputError
from qhybrid.utils.memory import require_memory

DEFAULT_SIDE, MAX_UNRESIZED_SIDE = 28, 64
# Images that Pillow cannot decode. Skipping them like other files would omit samples.
_UNSUPPORTED_SUFFIXES = {
    ".heic",
    ".heif",
    ".dcm",
    ".svg",
    ".jxl",
    ".cr2",
    ".cr3",
    ".dng",
    ".nef",
    ".arw",
}
_PROBE_COUNT = 32
# Below this pixel count, decoding time is mostly Python, and threads contend for the GIL.
_MIN_THREADED_PIXEL_COUNT = 128 * 128
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R 601, as in Pillow

type DepthReducer = Callable[[Image.Image, str], Image.Image]


@dataclass
class FileGroup:
    """The indices of the files of one pixel type, and their range before resizing."""

    value_range: ValueRange
    indices: list[int] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class DecodedImages:
    """`pixels` (files, channels, height, width) in the units of each file.

    They are uint8 if all the files are, and float32 otherwise.
    """

    pixels: np.ndarray
    groups: dict[PixelType, FileGroup]


@cache
def _list_formats() -> list[str]:
    """Return the allowed formats. Pillow also opens data files, and executes PostScript."""
    Image.init()
    formats = ("PNG", "JPEG", "AVIF", "BMP", "GIF", "JPEG2000", "PPM", "TIFF", "WEBP", "TGA")
    return [name for name in formats if name in Image.OPEN]


@cache
def _list_suffixes() -> tuple[str, ...]:
    formats = Image.registered_extensions()
    return (
        *(suffix for suffix in formats if formats[suffix] in _list_formats()),
        *_UNSUPPORTED_SUFFIXES,
    )


def has_image_suffix(name: str) -> bool:
    """Whether the file `name` has the suffix of an image format, supported or not."""
    return name.lower().endswith(_list_suffixes())


def choose_training_size(sizes: Collection[tuple[int, ...]], side: int | None) -> tuple[int, ...]:
    """Return (height, width): `side` if set, else the one size in `sizes` if small, else 28."""
    if side is None and len(sizes) == 1 and max(size := next(iter(sizes))) <= MAX_UNRESIZED_SIDE:
        return size
    return (side or DEFAULT_SIDE,) * 2


def probe_sizes(files: Sequence[str]) -> set[tuple[int, ...]]:
    """Return the heights and widths of evenly spaced `files`, read from their headers."""
    sizes: set[tuple[int, ...]] = set()
    with warnings.catch_warnings(action="ignore"):
        for file in files[:: len(files) // _PROBE_COUNT + 1]:
            with _open_image(file) as image:
                is_transposed = image.getexif().get(ExifTags.Base.Orientation, 1) > 4
                sizes.add(image.size if is_transposed else image.size[::-1])
    return sizes


def require_image_memory(shape: Sequence[int], item_size: int) -> None:
    """Raise `InputError` unless memory suffices for two arrays (n, channels, height, width)."""
    image_count, channel_count, height, width = shape
    require_memory(
        2 * image_count * channel_count * height * width * item_size,
        f"{image_count:,} images of {height}×{width}",
        "Use a smaller --image-size.",
    )


def decode_images(
    files: Sequence[str],
    channel_count: int | None,
    size: Sequence[int],
    reduce_depth: DepthReducer | None = None,
) -> DecodedImages:
    """Decode `files` in EXIF orientation, and resize them.

    Args:
        files: The paths of the images.
        channel_count: 1 or 3. With None, 3 if any image has color, and otherwise 1.
        size: The (height, width) of the result.
        reduce_depth: Converts each opened image to 8 bits. By default, precision is preserved.

    Returns:
        Pixels (files, channels, height, width), and the files of each pixel type.

    Raises:
        InputError: If a file cannot be decoded, or the pixels exceed memory.
    """
    height, width = size
    require_image_memory((len(files), 3, height, width), 1)
    pixels = np.zeros((len(files), channel_count or 1, height, width), np.uint8)
    groups: dict[PixelType, FileGroup] = {}
    max_pixel_count = max(rows * columns for rows, columns in probe_sizes(files))

    def decode_file(file: str) -> tuple[np.ndarray, PixelType, ValueRange]:
        return _decode_file(file, channel_count, (width, height), reduce_depth)

    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(os.cpu_count()) as pool:
        map_files = pool.map if max_pixel_count >= _MIN_THREADED_PIXEL_COUNT else map
        for index, (values, pixel_type, value_range) in enumerate(map_files(decode_file, files)):
            if len(values) > pixels.shape[1] or values.itemsize > pixels.itemsize:
                shape = (len(files), max(len(values), pixels.shape[1]), height, width)
                dtype = np.result_type(pixels, values)
                require_image_memory(shape, dtype.itemsize)
                pixels = np.broadcast_to(pixels, shape).astype(dtype, order="C")
            pixels[index] = values
            if pixel_type not in groups:
                groups[pixel_type] = FileGroup(value_range)
            group = groups[pixel_type]
            group.indices.append(index)
            if pixel_type != "uint8":
                group.value_range = group.value_range.merge(value_range)
    return DecodedImages(pixels, groups)


@contextmanager
def _open_image(file: str) -> Iterator[Image.Image]:
    try:
        with Image.open(file, formats=_list_formats()) as image:
            yield image
    except InputError:
        raise
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(
            f"Cannot read {file} as an image ({error}). Save it as PNG, or as a single-channel "
            "32-bit TIFF if it contains floats."
        ) from None


_UINT8_RANGE = ValueRange(0, 255, is_integer=True)


def _decode_file(
    file: str, channel_count: int | None, size: tuple[int, int], reduce_depth: DepthReducer | None
) -> tuple[np.ndarray, PixelType, ValueRange]:
    """Decode one file. A grayscale image has one channel, which broadcasts to `channel_count`."""
    with _open_image(file) as image:
        if image.format == "TIFF" and getattr(image, "n_frames", 1) > 1:
            raise InputError(f"{file} has several pages. Save each page as a separate file.")
        if reduce_depth is None and has_high_bit_depth(image):
            values = decode_high_bit_depth(image, file, lambda: _open_image(file))
            is_float = values.dtype.kind == "f"
            return (
                _resize_as_float(values, channel_count, size),
                "float" if is_float else "integer",
                ValueRange.from_pixels(values),
            )
        image.draft(None, (4 * max(size),) * 2)  # JPEG can decode at a reduced size.
        ImageOps.exif_transpose(image, in_place=True)
        image = _remove_transparency(reduce_depth(image, file) if reduce_depth else image)
        mode = "L" if channel_count == 1 or image.mode in ("1", "L") else "RGB"
        if image.mode != mode:
            image = image.convert(mode)
        if image.size != size:
            image = image.resize(size, Image.Resampling.BILINEAR)
        values = np.frombuffer(image.tobytes(), np.uint8).reshape(size[1], size[0], -1)
    values = values.transpose(2, 0, 1)
    is_grayscale = mode == "L" or (values == values[0]).all()
    return values[:1] if is_grayscale else values, "uint8", _UINT8_RANGE


def _resize_as_float(
    values: np.ndarray, channel_count: int | None, size: tuple[int, int]
) -> np.ndarray:
    if (values == values[0]).all():
        values = values[:1]
    elif channel_count == 1:
        values = np.tensordot(_LUMA_WEIGHTS, values, 1)[None]
    planes = (Image.fromarray(plane) for plane in values.astype(np.float32))
    return np.stack([np.asarray(plane.resize(size, Image.Resampling.BILINEAR)) for plane in planes])


def _remove_transparency(image: Image.Image) -> Image.Image:
    """Composite onto white, or onto black if the foreground is light, to preserve contrast."""
    if not image.has_transparency_data:
        return image
    image = image.convert("RGBA")
    luminance, alpha = np.moveaxis(np.asarray(image.convert("LA"), np.float32), -1, 0)
    is_light = (luminance * alpha).sum() > 127.5 * alpha.sum()
    return Image.alpha_composite(
        Image.new("RGBA", image.size, "black" if is_light else "white"), image
    )
