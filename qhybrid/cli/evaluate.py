"""The `qhybrid evaluate` command."""

from dataclasses import asdict
from pathlib import Path

import click

from qhybrid.cli.options import COUNT, SEED, data_dir_option, json_option, run_argument
from qhybrid.cli.startup import pause_gc_for_imports

_EXAMPLES = """\b
Examples:
  qhybrid evaluate runs/mnist --backend aer
  qhybrid evaluate runs/mnist --backend fake_fez --shots 1024 --samples 100
  qhybrid evaluate runs/mnist --noise depolarizing=0.01,readout=0.02
"""


@click.command("evaluate", epilog=_EXAMPLES)
@run_argument
@click.option(
    "--backend",
    metavar="NAME",
    help="An engine such as aer, or a simulated device such as fake_fez. Default: the run's.",
)
@click.option(
    "--noise",
    metavar="CHANNELS",
    help="Simulated noise, such as depolarizing=0.01,readout=0.02, or none. Default: the run's.",
)
@click.option(
    "--noise-scale",
    type=float,
    metavar="S",
    help="Multiply the noise strengths, or a simulated device's gate error rates, by S. "
    "Default: the run's if its noise is not overridden, otherwise 1.",
)
@click.option(
    "--idle-decay/--no-idle-decay",
    default=None,
    help="Simulate the relaxation of a simulated device's idle qubits. Default: the run's.",
)
@click.option("--shots", type=COUNT, metavar="N", help="Measure each sample's circuit N times.")
@click.option(
    "--samples", type=COUNT, metavar="N", help="Score a stratified subset of at most N samples."
)
@click.option("--seed", type=SEED, default=0, metavar="N", help="The random seed of the shots.")
@data_dir_option
@json_option
def run_command(
    run: Path | None,
    backend: str | None,
    noise: str | None,
    noise_scale: float | None,
    idle_decay: bool | None,
    shots: int | None,
    samples: int | None,
    seed: int,
    data_dir: Path | None,
    as_json: bool,
) -> None:
    """Score a trained run on its test split.

    RUN is a run directory, by default the latest under ./runs. It is not modified.
    """
    with pause_gc_for_imports():
        from qhybrid.cli.output import (
            ConsoleReporter,
            format_class_scores,
            print_result,
            resolve_run_directory,
        )
        from qhybrid.models import find_quantum_layers
        from qhybrid.training import load_run

    loaded_run = load_run(
        resolve_run_directory(run),
        backend=backend,
        shots=shots,
        seed=seed,
        noise=noise,
        noise_scale=noise_scale,
        idle_decay=idle_decay,
    )
    with ConsoleReporter() as reporter:
        test_samples = loaded_run.test_images(samples, data_dir, reporter)
        reporter.show_bar("Classifying", 0, len(test_samples))
        scores = loaded_run.evaluate(test_samples, reporter)

    if layers := find_quantum_layers(loaded_run.model):
        backend, shots = layers[0].backend, layers[0].shots
        simulation_label = f"{backend}, {shots:,} shots" if shots else f"{backend}, exact"
        if loaded_run.noise:
            simulation_label += f", simulated noise: {loaded_run.noise}"
        elif loaded_run.record.recipe.describe_noise():
            simulation_label += ", without the noise of training"
    else:
        backend, simulation_label = None, "no circuit"
    print_result(
        as_json,
        {
            "run": loaded_run.path,
            **asdict(scores),
            "balanced_accuracy": scores.recall,
            "backend": backend,
            "shots": shots,
            "noise": loaded_run.noise,
        },
        f"Accuracy {scores.accuracy:.2%} and loss {scores.loss:.4f} "
        f"on {scores.samples:,} test samples ({simulation_label}).\n{format_class_scores(scores)}",
    )
