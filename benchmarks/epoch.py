"""Time a training epoch of Sim-HVQC against its classical control, a torch loop and PennyLane.

    python benchmarks/epoch.py [--data-dir DIR] [--device cuda]

The implementations alternate, one epoch each, and each ratio is the median over those rounds, which
cancels drift in the machine's speed. The model and its control run the loop of `qhybrid train`,
with validation and checkpointing. The two baseline loops also validate, but save nothing, and
receive images with SimAM already applied.
"""

import argparse
import copy
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

from qhybrid.data import load_splits
from qhybrid.models import InputStatistics
from qhybrid.recipe import Recipe
from qhybrid.training import (
    Examples,
    Trainer,
    TrainingData,
    apply_in_batches,
    compute_scores,
    prepare_training,
)
from qhybrid.training.run_directory import RunDirectory

CONTROL_LABEL = "qhybrid, classical control"
CLASSICAL_LABEL = "standard torch loop, no circuit"
PENNYLANE_LABEL = "standard torch loop, default.qubit"


def build_pennylane_layer(recipe: Recipe, weights: torch.Tensor) -> nn.Module:
    import pennylane as qml

    wires = range(recipe.qubits)

    @qml.qnode(qml.device("default.qubit", wires=wires), interface="torch", diff_method="backprop")
    def run_circuit(inputs, weights):
        qml.AngleEmbedding(inputs, wires)
        qml.StronglyEntanglingLayers(weights, wires)
        return [qml.expval(qml.PauliZ(wire)) for wire in wires]

    shape = (recipe.layers, recipe.qubits, 3)
    initial_weights = weights.detach().reshape(shape).clone()
    return qml.qnn.TorchLayer(run_circuit, {"weights": shape}, {"weights": initial_weights})


def create_baseline_epoch_runner(
    network: nn.Module, train: Examples, validation: Examples, recipe: Recipe
):
    optimizer = torch.optim.Adam(network.parameters(), lr=recipe.lr, fused=True)
    criterion = nn.CrossEntropyLoss(1 / train.labels.bincount())

    def run_epoch() -> None:
        for batch in torch.randperm(len(train.labels), device=recipe.device).split(
            recipe.batch_size
        ):
            optimizer.zero_grad()
            criterion(network(train.inputs.index_select(0, batch)), train.labels[batch]).backward()
            nn.utils.clip_grad_norm_(network.parameters(), recipe.clip_norm)
            optimizer.step()
        compute_scores(apply_in_batches(network, validation.inputs), validation.labels)

    return run_epoch


def create_qhybrid_epoch_runner(trainer: Trainer, directory: RunDirectory):
    directory.path.mkdir()

    def run_epoch() -> None:
        trainer.run_epoch()
        directory.write_checkpoint(trainer)
        directory.write_history(trainer.history)

    return run_epoch


def time_epochs(
    run_qhybrid: Callable[[], None], run_baseline: Callable[[], None], round_count: int
):
    """Return the durations (qhybrid, baseline) of each round in seconds. Their order alternates."""
    timings = []
    for round_index in range(round_count):
        seconds = {}
        for run_epoch in (run_qhybrid, run_baseline)[:: 1 if round_index % 2 else -1]:
            start_time = time.perf_counter()
            run_epoch()
            seconds[run_epoch] = time.perf_counter() - start_time
        timings.append((seconds[run_qhybrid], seconds[run_baseline]))
    return timings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dataset", default="mnist")
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--backend", default="auto")
    parser.add_argument(
        "--rounds", type=int, default=7, help="timed epochs of each classical baseline"
    )
    parser.add_argument(
        "--pennylane-rounds",
        type=int,
        default=1,
        help="timed epochs of PennyLane, at least 30 s each",
    )
    options = parser.parse_args()

    recipe = Recipe(
        dataset=options.dataset,
        data_dir=options.data_dir,
        device=options.device,
        backend=options.backend,
    )
    splits = load_splits(recipe.data_config)
    data = TrainingData.from_splits(splits, InputStatistics.from_samples(splits.train.pixels))
    (model, trainer, _), (_, control_trainer, _) = (
        prepare_training(variant.architecture_config, variant.training_config, data)
        for variant in (recipe, recipe.model_copy(update={"control": "classical"}))
    )
    examples = [
        Examples(model.apply_frozen_stages(split.pixels), split.labels.to(recipe.device))
        for split in (splits.train, splits.validation)
    ]

    def build_baseline(*circuit_layers: nn.Module) -> nn.Module:
        encoder, head = copy.deepcopy((model.encoder.learned, model.head))
        return nn.Sequential(encoder, *circuit_layers, head)

    run_classical = create_baseline_epoch_runner(build_baseline(), *examples, recipe)
    baselines = {CLASSICAL_LABEL: (run_classical, options.rounds)}
    if options.pennylane_rounds:
        pennylane_model = build_baseline(build_pennylane_layer(recipe, model.quantum.weight))
        network, batch = model.get_trainable_stages(), examples[0].inputs[:64]
        torch.testing.assert_close(pennylane_model(batch), network(batch), atol=1e-4, rtol=0)
        run_pennylane = create_baseline_epoch_runner(pennylane_model, *examples, recipe)
        baselines[PENNYLANE_LABEL] = run_pennylane, options.pennylane_rounds

    print(
        f"{recipe.dataset}: {len(splits.train):,} training and {len(splits.validation):,} "
        f"validation images, batch {recipe.batch_size}, {recipe.device}, "
        f"{torch.get_num_threads()} threads"
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_qhybrid, run_control = (
            create_qhybrid_epoch_runner(
                variant_trainer, RunDirectory(Path(temporary_directory, name))
            )
            for name, variant_trainer in (("model", trainer), ("control", control_trainer))
        )
        for run_epoch in (run_qhybrid, run_control, run_classical):
            run_epoch()  # compiles the kernels and warms the caches
        baselines = {CONTROL_LABEL: (run_control, options.rounds)} | baselines
        for label, (run_baseline, round_count) in baselines.items():
            if timings := time_epochs(run_qhybrid, run_baseline, round_count):
                ratios = sorted(seconds / baseline_seconds for seconds, baseline_seconds in timings)
                ratio = statistics.median(ratios)
                seconds, baseline_seconds = map(statistics.median, zip(*timings, strict=True))
                print(
                    f"qhybrid: {seconds:.3f} s; {label}: {baseline_seconds:.3f} s; "
                    f"qhybrid takes {ratio:.3f}× the time ({ratios[0]:.3f} to {ratios[-1]:.3f}), "
                    f"or {1 / ratio:.2f}× the speed"
                )


if __name__ == "__main__":
    main()
