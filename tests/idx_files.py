"""Small datasets in the IDX format, written without the code under test."""

import gzip

import numpy as np


def encode_idx(array):
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    return header + array.astype(np.uint8).tobytes()


def generate_idx_arrays(class_count=10, seed=0):
    """Return random training images, training labels, test images and test labels."""
    rng = np.random.default_rng(seed)
    return [
        array
        for sample_count in (20 * class_count, 3 * class_count)
        for array in (
            rng.integers(256, size=(sample_count, 28, 28)),
            np.arange(sample_count) % class_count,
        )
    ]


def compress_idx_files(arrays, prefixes=("train", "t10k")):
    names = [
        f"{prefix}-{kind}-ubyte.gz"
        for prefix in prefixes
        for kind in ("images-idx3", "labels-idx1")
    ]
    return {
        name: gzip.compress(encode_idx(array), 1) for name, array in zip(names, arrays, strict=True)
    }


def write_idx_files(data_dir, files, name="MNIST"):
    directory = data_dir / name / "raw"
    directory.mkdir(parents=True, exist_ok=True)
    for file_name, content in files.items():
        (directory / file_name).write_bytes(content)
    return directory
