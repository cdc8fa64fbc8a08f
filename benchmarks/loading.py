"""Time and memory to load 60,000 images, compared with ImageFolder and pandas.

    python benchmarks/loading.py [--data-dir DIR] [--copies 1]

MNIST's training images are written as PNG files and as a pixel table in a temporary directory.
Each reader runs in a separate process. ImageFolder is skipped unless torchvision is installed.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil
import torch
from PIL import Image

from qhybrid.data import load_dataset
from qhybrid.recipe import Recipe


def create_qhybrid_reader():
    return lambda path: load_dataset(Recipe(dataset=path).data_config.source).train.pixels


def create_image_folder_reader():
    """Return a reader of grayscale uint8 images, which load faster than the default RGB floats."""
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import PILToTensor

    return lambda path: torch.stack(
        [image for image, _ in ImageFolder(path, PILToTensor(), loader=Image.open)]
    )


def create_pandas_reader():
    from pandas import read_csv

    return lambda path: torch.tensor(read_csv(path, dtype=np.uint8).drop(columns="label").values)


READER_FACTORIES = {
    "qhybrid": create_qhybrid_reader,
    "ImageFolder": create_image_folder_reader,
    "pandas": create_pandas_reader,
}


def measure_reader(name: str, path: str) -> None:
    read_pixels = READER_FACTORIES[name]()
    initial_rss, start_time = psutil.Process().memory_info().rss, time.perf_counter()
    pixels = read_pixels(path)
    seconds = time.perf_counter() - start_time
    peak_increase = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - initial_rss
    memory_ratio = peak_increase / pixels.nbytes
    print(f"{Path(path).name}, {name}: {seconds:.2f} s, {memory_ratio:.2f}× the tensor")


def write_inputs(directory: Path, data_dir: Path | None, copy_count: int) -> None:
    mnist = load_dataset(Recipe(dataset="mnist", data_dir=data_dir).data_config.source).train
    pixels, labels = (
        mnist.pixels.numpy().repeat(copy_count, 0),
        mnist.labels.numpy().repeat(copy_count),
    )
    for label in range(10):
        (directory / "images" / str(label)).mkdir(parents=True)
    for index, (image, label) in enumerate(zip(pixels, labels, strict=True)):
        Image.fromarray(image[0]).save(f"{directory}/images/{label}/{index}.png")
    header = ",".join(["label", *(f"pixel{index}" for index in range(784))])
    table = np.c_[labels.astype(np.uint8), pixels.reshape(len(labels), -1)]
    np.savetxt(directory / "table.csv", table, "%d", ",", header=header, comments="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--copies", type=int, default=1)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure_reader(*options.measure)
    with tempfile.TemporaryDirectory() as directory:
        write_inputs(Path(directory), options.data_dir, options.copies)
        cases = [("qhybrid", "table.csv"), ("pandas", "table.csv"), ("qhybrid", "images")]
        for name, path in cases + [("ImageFolder", "images")] * bool(find_spec("torchvision")):
            # Run through a shell, since a child's peak memory starts at that of its parent.
            command = [sys.executable, __file__, "--measure", name, f"{directory}/{path}"]
            subprocess.run(["sh", "-c", '"$@"; exit', "sh", *command], check=True)


if __name__ == "__main__":
    main()
