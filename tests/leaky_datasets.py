"""Datasets that format 1 read or split incorrectly, as used for tests/saved/user-data-format-1."""

import numpy as np
from PIL import Image


def write_leaky_datasets(directory):
    """Write a sorted table with an ID column and a rare class, and duplicated 12-bit images."""
    generator = np.random.RandomState(0)
    labels = ["a"] * 30 + ["b"] * 30 + ["rare"] * 3
    rows = [
        f"{index + 1},{generator.normal() + (label == 'b'):.3f},{generator.normal():.3f},{label}"
        for index, label in enumerate(labels)
    ]
    directory.mkdir(exist_ok=True)
    (directory / "table.csv").write_text("\n".join(["sample_id,height,width,label", *rows]))
    for index in range(16):
        (class_directory := directory / "images" / "ab"[index % 2]).mkdir(
            parents=True, exist_ok=True
        )
        image = Image.fromarray(generator.randint(0, 4096, (8, 8)).astype(np.uint16))
        for name in (f"{index}.png", f"{index} copy.png"):
            image.save(class_directory / name)
    return directory
