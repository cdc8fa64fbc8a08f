"""Decoding of single image files."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from qhybrid import InputError
from qhybrid.data.images.decoding import decode_images
from qhybrid.data.images.files import find_images

GRAYSCALE = (np.arange(24).reshape(4, 6) * 10).astype(np.uint8)
RGBA16 = np.random.default_rng(0).integers(65536, size=(4, 6, 4), dtype=np.uint16)


def decode_file(path, channel_count=None, size=(4, 6)):
    return decode_images([str(path)], channel_count, size).pixels[0]


def write_png16(path, values):
    """Write (height, width, bands) with the Sub filter, which depends on the pixel's byte count."""

    def build_chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    height, width, band_count = values.shape
    filtered = np.diff(values.astype(">u2", order="C").view(np.uint8), axis=1, prepend=np.uint8(0))
    header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[band_count], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\1" + row.tobytes() for row in filtered))
    chunks = ((b"IHDR", header), (b"IDAT", rows), (b"IEND", b""))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(build_chunk(*chunk) for chunk in chunks))


def write_tiff(path, values, byte_order="<", compress=False, extra_tags=()):
    """Write (height, width, bands) as one strip. Every tag is a single LONG."""
    height, width, band_count = values.shape
    strip = values.astype(values.dtype.newbyteorder(byte_order)).tobytes()
    strip = zlib.compress(strip) if compress else strip
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 259: 8 if compress else 1}
    tags |= {262: 2 if band_count == 3 else 1, 273: 8, 277: band_count, 279: len(strip)}
    tags |= {339: "uif".index(values.dtype.kind) + 1, **dict(extra_tags)}
    entries = [struct.pack(f"{byte_order}HHII", tag, 4, 1, tags[tag]) for tag in sorted(tags)]
    header = (b"II" if byte_order == "<" else b"MM") + struct.pack(
        f"{byte_order}HI", 42, 8 + len(strip)
    )
    directory = struct.pack(f"{byte_order}H", len(tags)) + b"".join(entries) + bytes(4)
    path.write_bytes(header + strip + directory)


def test_every_eight_bit_encoding_decodes_to_the_same_pixels(tmp_path):
    rotation_exif = Image.Exif()
    rotation_exif[274] = 6
    dark_on_transparent = np.stack([np.zeros_like(GRAYSCALE), 255 - GRAYSCALE], axis=-1)
    light_on_transparent = np.stack([np.full_like(GRAYSCALE, 255), GRAYSCALE], axis=-1)
    Image.fromarray(GRAYSCALE).save(tmp_path / "gray.PNG")
    Image.fromarray(GRAYSCALE).save(tmp_path / "gray.tif")
    Image.fromarray(GRAYSCALE).convert("RGB").save(tmp_path / "color.bmp")
    Image.fromarray(GRAYSCALE).convert("RGB").save(tmp_path / "color.ppm")
    Image.fromarray(GRAYSCALE).convert("P").save(tmp_path / "palette.gif")
    Image.fromarray(np.rot90(GRAYSCALE)).save(tmp_path / "rotated.png", exif=rotation_exif)
    Image.fromarray(dark_on_transparent).save(tmp_path / "dark.png")
    Image.fromarray(light_on_transparent).save(tmp_path / "light.png")
    for name in (".DS_Store", "._gray.png", "notes.txt"):
        (tmp_path / name).write_text("not an image")
    files = find_images(tmp_path, skipped_files := [])
    assert (len(files), skipped_files) == (8, [str(tmp_path / "notes.txt")])
    for channel_count in (1, 3):
        expected = np.broadcast_to(GRAYSCALE, (8, channel_count, 4, 6))
        pixels = decode_images(files, channel_count, (4, 6)).pixels
        np.testing.assert_array_equal(pixels, expected, strict=True)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize(
    "values",
    [
        RGBA16[..., :1],
        RGBA16[..., :3],
        RGBA16[..., :1].astype(np.int8),
        RGBA16[..., :1].astype(np.int16),
        RGBA16[..., :1].astype(np.int32) * -100,
        RGBA16[..., :1].astype(np.uint32) << 16,
        RGBA16[..., :1].astype(np.float32) / 7 - 1000,
    ],
    ids=lambda values: f"{values.dtype}x{values.shape[2]}",
)
def test_tiff_preserves_values(tmp_path, values, byte_order, compress):
    write_tiff(path := tmp_path / "image.tif", values, byte_order, compress)
    expected = values.transpose(2, 0, 1).astype(np.float32)
    np.testing.assert_array_equal(decode_file(path), expected, strict=True)


def test_tiff_orientation_and_white_is_zero_apply_at_sixteen_bits(tmp_path):
    write_tiff(path := tmp_path / "image.tif", np.rot90(RGBA16[..., :3]), extra_tags={274: 6})
    np.testing.assert_array_equal(decode_file(path), RGBA16[..., :3].transpose(2, 0, 1))
    write_tiff(path, RGBA16[..., :1], extra_tags={262: 0})
    np.testing.assert_array_equal(decode_file(path)[0], 65535 - RGBA16[..., 0])


@pytest.mark.parametrize("band_count", [2, 3, 4])
def test_sixteen_bit_png_preserves_low_bytes(tmp_path, band_count):
    values = RGBA16[..., :band_count].copy()
    if band_count != 3:
        values[..., -1] = 65535
    write_png16(path := tmp_path / "image.png", values)
    expected = values[..., : 1 if band_count == 2 else 3].transpose(2, 0, 1)
    np.testing.assert_array_equal(decode_file(path), expected)


def test_sixteen_bit_alpha_is_composited_and_color_is_converted_to_grayscale(tmp_path):
    write_png16(path := tmp_path / "image.png", np.array([[[300, 65535], [300, 0]]]))
    assert decode_file(path, size=(1, 2)).tolist() == [[[300, 65535]]]
    write_png16(path, np.array([[[1000, 2000, 4000]]]))
    assert decode_file(path, 1, (1, 1)).item() == pytest.approx(299 + 1174 + 456)


def test_sixteen_bit_ppm_preserves_low_bytes(tmp_path):
    path = tmp_path / "image.ppm"
    path.write_bytes(b"P6 6 4 65535\n" + RGBA16[..., :3].astype(">u2").tobytes())
    np.testing.assert_array_equal(decode_file(path), RGBA16[..., :3].transpose(2, 0, 1))


def test_downscaling_averages_pixels(tmp_path):
    photo = np.zeros((1200, 1600, 3), np.uint8)
    photo[:, 800:][::2] = 255
    Image.fromarray(photo).save(tmp_path / "photo.jpg")
    [resized] = decode_file(tmp_path / "photo.jpg", 1, (8, 8))
    np.testing.assert_allclose(resized[:, [0, 7]], [[0, 128]] * 8, atol=2)
    Image.fromarray(photo[..., 0].astype(np.uint16) * 4).save(tmp_path / "16-bit.tif")
    [resized] = decode_file(tmp_path / "16-bit.tif", 1, (8, 8))
    np.testing.assert_allclose(resized[:, [0, 7]], [[0, 510]] * 8, atol=2)


def test_errors_name_the_file(tmp_path):
    with pytest.raises(InputError, match="contains no images"):
        find_images(tmp_path, [])
    Image.fromarray(GRAYSCALE).save(path := tmp_path / "truncated.png")
    path.write_bytes(path.read_bytes()[:45])
    with pytest.raises(InputError, match=r"Cannot read .*truncated\.png"):
        decode_file(path)
    write_tiff(path := tmp_path / "nan.tif", np.full((4, 6, 1), np.nan, np.float32))
    with pytest.raises(InputError, match=r"nan\.tif contains NaN"):
        decode_file(path)
    write_tiff(path := tmp_path / "planar.tif", RGBA16[..., :3], compress=True, extra_tags={284: 2})
    with pytest.raises(InputError, match=r"planar\.tif without reducing"):
        decode_file(path)
