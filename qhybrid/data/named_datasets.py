"""The named datasets, stored in torchvision's directory layout and fetched from its mirrors."""

import string
import zipfile
from dataclasses import dataclass
from pathlib import Path

import platformdirs
import torch

from qhybrid.data.download import download_file
from qhybrid.data.idx import read_idx
from qhybrid.data.samples import Dataset, LabeledSamples, SourceFormat
from qhybrid.errors import InputError
from qhybrid.utils.durable_writes import write_atomically
from qhybrid.utils.events import EventCallback, emit_warnings

_IMAGE_SIZE = (28, 28)


@dataclass(frozen=True)
class IdxSource:
    """The download locations of the four IDX files of a dataset.

    `md5_checksums` has an entry for each of `file_names`, or one for the zip `archive` of them.
    """

    directory_name: str
    classes: tuple[str, ...]
    mirrors: tuple[str, ...]
    md5_checksums: tuple[str, ...]
    archive: str | None = None
    prefixes: tuple[str, str] = ("train", "t10k")
    is_transposed: bool = False

    @property
    def file_names(self) -> list[str]:
        """The files of training images, training labels, test images and test labels."""
        kinds = ("images-idx3", "labels-idx1")
        return [f"{prefix}-{kind}-ubyte.gz" for prefix in self.prefixes for kind in kinds]


IDX_SOURCES = {
    "mnist": IdxSource(
        directory_name="MNIST",
        classes=tuple(string.digits),
        mirrors=(
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "http://yann.lecun.com/exdb/mnist/",
        ),
        md5_checksums=(
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
    ),
    "fashion-mnist": IdxSource(
        directory_name="FashionMNIST",
        classes=(
            *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
            *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
        ),
        mirrors=("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",),
        md5_checksums=(
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
    ),
    "kmnist": IdxSource(
        directory_name="KMNIST",
        classes=("o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"),
        mirrors=("http://codh.rois.ac.jp/kmnist/dataset/kmnist/",),
        md5_checksums=(
            "bdb82020997e1d708af4cf47b453dcf7",
            "e144d726b3acfaa3e44228e80efcd344",
            "5c965bf0a639b31b8f53240b1b52f4d7",
            "7320c461ea6c1c855c0b718fb2a4b134",
        ),
    ),
    "emnist": IdxSource(
        directory_name="EMNIST",
        # The Balanced split merges the lower-case letters that resemble their capitals.
        classes=tuple(string.digits + string.ascii_uppercase + "abdefghnqrt"),
        mirrors=("https://biometrics.nist.gov/cs_links/EMNIST/",),
        md5_checksums=("58c8d27c78d21e728a6bc7b3cc06412e",),
        archive="gzip.zip",
        prefixes=("emnist-balanced-train", "emnist-balanced-test"),
        is_transposed=True,
    ),
}


def load_named_dataset(
    name: str, data_dir: Path | None, observer: EventCallback = emit_warnings
) -> Dataset:
    """Read the dataset `name` from `data_dir` or the user cache, downloading any missing files.

    Raises:
        InputError: If a download fails, or a file is corrupt.
    """
    if name == "digits":
        return _load_digits()
    source = IDX_SOURCES[name]
    directory = (
        (data_dir or platformdirs.user_cache_path("qhybrid")) / source.directory_name / "raw"
    )
    if missing_files := _list_missing_files(source, directory):
        try:
            _download_files(source, missing_files, directory, observer)
        except OSError as error:
            raise InputError(
                f"Cannot download {name} ({error}). Put "
                f"{', '.join(_list_missing_files(source, directory))} in {directory}, or set a "
                "different --data-dir."
            ) from None
    paths = [_locate_file(directory / file) for file in source.file_names]
    train, test = _read_split(source, *paths[:2]), _read_split(source, *paths[2:])
    return Dataset(
        source.classes, train, test, origin=SourceFormat(white_level=255, pixel_type="uint8")
    )


def _load_digits() -> Dataset:
    from sklearn.datasets import load_digits  # Imported lazily, because it is slow.

    digits = load_digits()
    pixels = torch.tensor(digits.images[:, None], dtype=torch.uint8)
    labels = torch.tensor(digits.target, dtype=torch.int64)
    return Dataset(
        tuple(string.digits),
        LabeledSamples(pixels, labels),
        origin=SourceFormat(white_level=16, pixel_type="uint8"),
    )


def _locate_file(compressed_path: Path) -> Path:
    """Return the uncompressed file if torchvision extracted one, and else `compressed_path`."""
    uncompressed_path = compressed_path.with_suffix("")
    return uncompressed_path if uncompressed_path.is_file() else compressed_path


def _list_missing_files(source: IdxSource, directory: Path) -> list[str]:
    return [file for file in source.file_names if not _locate_file(directory / file).is_file()]


def _download_files(
    source: IdxSource, files: list[str], directory: Path, observer: EventCallback
) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    if source.archive:
        with (
            download_file(
                source.archive, source.md5_checksums[0], source.mirrors, directory, observer
            ) as content,
            zipfile.ZipFile(content) as archive,
        ):
            for file in files:
                write_atomically(directory / file, archive.read(f"gzip/{file}"))
        return
    for file in files:
        md5 = source.md5_checksums[source.file_names.index(file)]
        with download_file(file, md5, source.mirrors, directory, observer) as content:
            write_atomically(directory / file, content.read())


def _read_split(source: IdxSource, image_file: Path, label_file: Path) -> LabeledSamples:
    pixels, labels = read_idx(image_file, 3), read_idx(label_file, 1).long()
    if len(pixels) == 0 or pixels.shape[1:] != _IMAGE_SIZE:
        raise InputError(
            f"{image_file}: expected images of 28×28, got an array of {tuple(pixels.shape)}."
        )
    if len(pixels) != len(labels):
        raise InputError(
            f"{image_file} has {len(pixels):,} images, but {label_file} has {len(labels):,} labels."
        )
    if labels.max() >= len(source.classes):
        raise InputError(
            f"{label_file}: expected labels below {len(source.classes)}, got {labels.max():d}."
        )
    return LabeledSamples(
        (pixels.mT.contiguous() if source.is_transposed else pixels)[:, None], labels
    )
