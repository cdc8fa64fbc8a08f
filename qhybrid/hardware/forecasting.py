"""Forecasting a run's accuracy and cost on a device."""

from pathlib import Path

from qhybrid.devices import Device
from qhybrid.devices.noise import require_noise_scale
from qhybrid.errors import InputError
from qhybrid.hardware.workloads import build_run_workload
from qhybrid.jobs import (
    Forecast,
    fetch_calibration,
)
from qhybrid.training import Run
from qhybrid.utils.events import EventCallback, emit_warnings


def forecast(
    run: Run,
    backend: Device | str,
    *,
    samples: int | None = None,
    pack: bool = True,
    noise_scale: float = 1.0,
    idle_decay: bool = False,
    data_dir: Path | None = None,
    observer: EventCallback = emit_warnings,
) -> Forecast:
    """Simulate the validation accuracy under a device's noise, for a range of shot counts.

    No QPU time is used.

    Args:
        run: A trained run.
        backend: A device name such as "ibm_fez" or "fake_fez", or a calibration.
        samples: The number of samples to price. By default, the size of the test set.
        pack: Whether to run several inputs in each shot, as in `submit`.
        noise_scale: Multiplies the gate error rates of the simulation.
        idle_decay: Whether idle qubits relax in the simulation.
        data_dir: The location of the run's dataset, if it has moved.
        observer: Receives warnings and progress.

    Returns:
        The accuracy and the estimated QPU seconds for each shot count. Its `shots` is the count
        that `submit` would choose.

    Raises:
        InputError: An argument is invalid, or the circuit is too large to simulate with noise.
    """
    if samples is not None and samples < 1:
        raise InputError(f"Expected `samples` of at least 1, got {samples}.")
    require_noise_scale(noise_scale)
    workload = build_run_workload(run, seed=0, data_dir=data_dir, observer=observer)
    device = fetch_calibration(backend)[0] if isinstance(backend, str) else backend
    estimate = workload.estimate_cost(device, samples, pack)
    accuracies = workload.simulate_accuracies(
        estimate.transpiled, estimate.packing, None, noise_scale, idle_decay
    )
    if accuracies is None:
        raise InputError(f"The circuit of {run.path} is too large to simulate with noise.")
    sample_count = samples or workload.available_count
    shots = estimate.recommend_shots(accuracies, sample_count)
    return estimate.build_forecast(accuracies, sample_count, shots)
