"""Synthetic benchmark inputs of any size: seven classes of noisy patterns, in each file format."""

from pathlib import Path

import numpy as np
from PIL import Image
from qiskit import qasm3

from qhybrid.circuits import angle_embedding, strongly_entangling

CLASS_COUNT = 7


def generate_samples(sample_count: int, *shape: int) -> tuple[np.ndarray, np.ndarray]:
    """Return uint8 samples (sample_count, *shape), each a class mean plus noise, and labels."""
    rng = np.random.default_rng(0)
    labels = np.arange(sample_count) % CLASS_COUNT
    class_means = rng.integers(0, 56, (CLASS_COUNT, *shape), np.uint8)
    return class_means[labels] + rng.integers(0, 200, (sample_count, *shape), np.uint8), labels


def write_archive(image_count: int) -> Path:
    """Write an archive of 24×24 grayscale images without a test split, unless it exists."""
    if not (path := Path(f"images-{image_count}.npz")).exists():
        images, labels = generate_samples(image_count, 24, 24)
        np.savez(path, x_train=images, y_train=labels)
    return path


def write_table(row_count: int) -> Path:
    """Write a table of 30 features with semicolons and decimal commas, unless it exists."""
    if not (path := Path(f"rows-{row_count}.csv")).exists():
        values, labels = generate_samples(row_count, 30)
        cell_texts = np.array(
            [f"{value / 7:.4f}".replace(".", ",") for value in range(256)], object
        )
        lines = [";".join([*(f"sensor {index}" for index in range(30)), "label"])]
        lines += [
            f"{';'.join(cells)};kind {label}"
            for cells, label in zip(cell_texts[values], labels, strict=True)
        ]
        path.write_text("\n".join(lines))
    return path


def write_image_directory(image_count: int) -> Path:
    """Write 160×120 color JPEG files in one directory for each class, unless they exist."""
    if not (path := Path(f"photos-{image_count}")).exists():
        images, labels = generate_samples(image_count, 12, 16, 3)
        for index, (pixels, label) in enumerate(zip(images, labels, strict=True)):
            class_directory = path / f"kind {label}"
            class_directory.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).resize((160, 120)).save(class_directory / f"{index}.jpg")
    return path


def write_circuit(layer_count: int) -> Path:
    """Write a 7-qubit circuit with `layer_count` strongly entangling layers as OpenQASM 3."""
    path = Path(f"layers-{layer_count}.qasm")
    path.write_text(qasm3.dumps(angle_embedding(7).compose(strongly_entangling(7, layer_count))))
    return path


def write_study_recipe(cell_count: int) -> Path:
    """Write a study of two-epoch runs: the model and three controls on `cell_count` / 4 seeds."""
    path, seeds = Path(f"grid-{cell_count}.toml"), list(range(cell_count // 4))
    path.write_text(f'dataset = "{write_archive(700)}"\nepochs = 2\nseed = {seeds}\n')
    return path
