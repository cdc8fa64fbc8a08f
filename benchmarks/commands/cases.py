"""The benchmark cases. Each runs at a small size, a typical size and ten times the typical size.

The order matters, because later cases read the directories that earlier cases write.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from synthetic_data import (
    generate_samples,
    write_archive,
    write_circuit,
    write_image_directory,
    write_study_recipe,
    write_table,
)

from qhybrid import DeviceNoise, HybridClassifier, QuantumFilter, QuantumLayer, load_run
from qhybrid.circuits import angle_embedding, strongly_entangling


class BenchmarkCase(NamedTuple):
    """One table row. `prepare(size)` returns the command line or the function to time."""

    name: str
    unit: str
    small_size: int
    typical_size: int
    prepare: Callable[[int], str | Callable[[], object]]


def build_layer(qubit_count: int, layer_count: int) -> QuantumLayer:
    embedding, ansatz = angle_embedding(qubit_count), strongly_entangling(qubit_count, layer_count)
    return QuantumLayer(embedding.compose(ansatz), embedding.parameters, ansatz.parameters)


def prepare_step(module: torch.nn.Module, *input_shape: int) -> Callable[[], object]:
    """Return a function that runs one forward and one backward pass through `module`."""
    inputs = torch.rand(input_shape, requires_grad=True)
    return lambda: module(inputs).sum().backward()


def prepare_fit(image_count: int) -> Callable[[], HybridClassifier]:
    """Return a function that fits a classifier for one epoch on `image_count` images."""
    images, labels = generate_samples(image_count, 24, 24)
    return lambda: HybridClassifier(epochs=1, random_state=0).fit(images, labels)


def format_train_command(write_dataset: Callable[[int], Path], run_prefix: str, size: int) -> str:
    return f"train --dataset {write_dataset(size)} --epochs 1 --qubits 7 --out {run_prefix}-{size}"


def format_submit_command(sample_count: int) -> str:
    return (
        f"submit {RUN_BY_SAMPLE_COUNT[sample_count]} --backend fake_torino "
        f"--samples {sample_count} --shots 128 --yes --max-qpu-seconds 600"
    )


def format_study_command(cell_count: int) -> str:
    return f"study {write_study_recipe(cell_count)} --out study-{cell_count}"


# Each submission size uses a separate run directory.
RUN_BY_SAMPLE_COUNT = {10: "run-700", 500: "run-50000", 5000: "run-500000"}
# The `unit`, `small_size` and `typical_size` that several cases have in common.
ARCHIVE_SIZES = "images", 700, 50_000
TABLE_SIZES = "rows", 200, 20_000
DIRECTORY_SIZES = "files", 70, 1000
SUBMISSION_SIZES = "images", 10, 500
SEARCH_SIZES = "trials", 2, 10
STUDY_SIZES = "cells", 4, 20
CIRCUIT_SIZES = "layers", 1, 6
BATCH_SIZES = "samples", 1, 100
SEARCH_OPTIONS = "--train-size 400 --epochs 1 --dataset images-700.npz"

CASES = [
    BenchmarkCase(
        "`train`, an archive", *ARCHIVE_SIZES, partial(format_train_command, write_archive, "run")
    ),
    BenchmarkCase(
        "`train`, a table", *TABLE_SIZES, partial(format_train_command, write_table, "table")
    ),
    BenchmarkCase(
        "`train`, a directory",
        *DIRECTORY_SIZES,
        partial(format_train_command, write_image_directory, "directory"),
    ),
    BenchmarkCase(
        "`train --model hqcc`",
        *("images", 70, 1500),
        lambda size: f"train --model hqcc --dataset {write_archive(size)} --epochs 1",
    ),
    BenchmarkCase("`evaluate`", *ARCHIVE_SIZES, "evaluate run-{}".format),
    BenchmarkCase(
        "`evaluate --backend fake_torino`",
        *SUBMISSION_SIZES,
        "evaluate run-50000 --backend fake_torino --shots 128 --samples {}".format,
    ),
    BenchmarkCase(
        "`predict --csv`, a table",
        *TABLE_SIZES,
        "predict table-200 rows-{0}.csv --csv {0}.csv".format,
    ),
    BenchmarkCase(
        "`predict`, a directory", *DIRECTORY_SIZES, "predict directory-70 photos-{}".format
    ),
    BenchmarkCase(
        "`search`",
        *SEARCH_SIZES,
        lambda size: f"search {SEARCH_OPTIONS} --trials {size} --out search-{size}",
    ),
    BenchmarkCase("`study`", *STUDY_SIZES, format_study_command),
    BenchmarkCase("`study`, with all cells cached", *STUDY_SIZES, format_study_command),
    BenchmarkCase(
        "`transpile`",
        *CIRCUIT_SIZES,
        lambda size: f"transpile {write_circuit(size)} --backend fake_torino",
    ),
    BenchmarkCase("`forecast`", *ARCHIVE_SIZES, "forecast run-{} --backend fake_torino".format),
    BenchmarkCase("`submit --backend fake_torino`", *SUBMISSION_SIZES, format_submit_command),
    BenchmarkCase(
        "`jobs list`", *SUBMISSION_SIZES, lambda size: f"jobs list {RUN_BY_SAMPLE_COUNT[size]}"
    ),
    BenchmarkCase(
        "`jobs collect`",
        *SUBMISSION_SIZES,
        lambda size: f"jobs collect {RUN_BY_SAMPLE_COUNT[size]}",
    ),
    BenchmarkCase(
        "`jobs cancel`", *SUBMISSION_SIZES, lambda size: f"jobs cancel {RUN_BY_SAMPLE_COUNT[size]}"
    ),
    BenchmarkCase("`report`, a run", *ARCHIVE_SIZES, "report run-{}".format),
    BenchmarkCase("`report`, a search", *SEARCH_SIZES, "report search-{}".format),
    BenchmarkCase("`report`, a study", *STUDY_SIZES, "report study-{}".format),
    BenchmarkCase(
        "`QuantumLayer`, construction", *CIRCUIT_SIZES, lambda size: partial(build_layer, 10, size)
    ),
    BenchmarkCase(
        "`QuantumLayer`, a step",
        *CIRCUIT_SIZES,
        lambda size: prepare_step(build_layer(10, size), 100, 10),
    ),
    BenchmarkCase(
        "`QuantumLayer`, a step",
        *BATCH_SIZES,
        lambda size: prepare_step(build_layer(10, 6), size, 10),
    ),
    BenchmarkCase(
        "`QuantumFilter`, a step",
        *("images", 1, 50),
        lambda size: prepare_step(
            QuantumFilter(build_layer(4, 3), window=2, stride=2), size, 3, 24, 24
        ),
    ),
    BenchmarkCase(
        "`DeviceNoise`, a step",
        *BATCH_SIZES,
        lambda size: prepare_step(
            DeviceNoise(build_layer(7, 2).function, "fake_torino", 32), size, 7
        ),
    ),
    BenchmarkCase("`HybridClassifier.fit`", "images", 70, 5000, prepare_fit),
    BenchmarkCase(
        "`HybridClassifier.predict`",
        *("images", 1, 5000),
        lambda size: partial(prepare_fit(70)().predict, generate_samples(size, 24, 24)[0]),
    ),
    BenchmarkCase("`load_run`", *ARCHIVE_SIZES, lambda size: partial(load_run, f"run-{size}")),
    BenchmarkCase("`Run.evaluate`", *ARCHIVE_SIZES, lambda size: load_run(f"run-{size}").evaluate),
    BenchmarkCase(
        "`Run.predict`",
        *TABLE_SIZES,
        lambda size: partial(load_run("table-200").predict, write_table(size)),
    ),
]
