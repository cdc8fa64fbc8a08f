"""Arguments and options that are shared by several commands."""

from pathlib import Path

import click

from qhybrid.errors import InputError

PATH = click.Path(path_type=Path)
COUNT = click.IntRange(min=1)
SEED = click.IntRange(0, 2**32 - 1)

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as one JSON object."
)
run_argument = click.argument("run", required=False, type=PATH)
data_dir_option = click.option(
    "--data-dir", type=PATH, help="The location of the run's dataset, if it has moved."
)
workers_option = click.option(
    "--workers",
    type=COUNT,
    metavar="N",
    help="The number of worker processes, which does not affect results. Default: one per core.",
)
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Train on this Dask cluster, such as tcp://host:8786."
)
device_option = click.option(
    "--backend",
    required=True,
    type=str.lower,
    metavar="NAME",
    help="A device, such as ibm_fez, or its simulation, fake_fez.",
)
pack_option = click.option(
    "--pack/--no-pack",
    default=True,
    help="Run several samples in parallel on separate qubits. Default: on.",
)
noise_scale_option = click.option(
    "--noise-scale",
    type=float,
    default=1.0,
    metavar="S",
    help="Multiply the simulated device's gate error rates by S. Default: 1.",
)
idle_decay_option = click.option(
    "--idle-decay", is_flag=True, help="Simulate the relaxation of idle qubits too."
)


def resolve_worker_count(workers: int | None, scheduler: str | None) -> int:
    """Return `workers`, or the number of available cores if it is None.

    Raises:
        InputError: Both `workers` and `scheduler` are set.
    """
    from qhybrid.tasks import count_available_cores

    if workers and scheduler:
        raise InputError("Expected --workers or --scheduler, got both.")
    return workers or count_available_cores()
