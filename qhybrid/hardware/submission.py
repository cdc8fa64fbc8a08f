"""Submitting a layer's inputs, or a run's samples, to a device."""

import os
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike
from torch import Tensor

from qhybrid.errors import InputError, QhybridError
from qhybrid.hardware.collection import SubmissionOutcome
from qhybrid.hardware.saved_model import require_saved_model
from qhybrid.hardware.workloads import build_layer_workload, build_run_workload
from qhybrid.jobs import (
    SubmissionPlan,
    SubmissionRequest,
    submit_workload,
)
from qhybrid.nn import QuantumLayer
from qhybrid.training import Run
from qhybrid.utils.events import EventCallback, emit_warnings


class IncompleteSubmissionError(QhybridError):
    """Some results need user action, such as a retry. `outcome` has the results that exist."""

    def __init__(self, outcome: SubmissionOutcome) -> None:
        super().__init__(" ".join(outcome.problems))
        self.outcome = outcome

    def __reduce__(self) -> tuple[type, tuple[SubmissionOutcome]]:
        return type(self), (self.outcome,)


def submit(
    layer: QuantumLayer | Run,
    inputs: Tensor | ArrayLike | Iterable[str | os.PathLike[str]] | None = None,
    *,
    backend: str,
    out: str | os.PathLike[str] | None = None,
    samples: int | None = None,
    shots: int | None = None,
    max_qpu_seconds: float = 60,
    instance: str | None = None,
    seed: int | None = None,
    data_dir: Path | None = None,
    wait: bool = False,
    again: bool = False,
    retry: bool = False,
    dry_run: bool = False,
    pack: bool = True,
    noise_scale: float = 1.0,
    idle_decay: bool = False,
    confirm: Callable[[SubmissionPlan], bool] = lambda plan: True,
    observer: EventCallback = emit_warnings,
    started_at: datetime | None = None,
) -> SubmissionOutcome | SubmissionPlan:
    """Run a layer or a trained model on a device, using at most `max_qpu_seconds` of QPU time.

    Repeating a call resumes the same submission, and never sends a duplicate job. Use `collect` to
    get the results later.

    Args:
        layer: A `QuantumLayer`, or a `Run` whose model is unchanged since it was saved.
        inputs: For a layer, an array (..., inputs). For a run, files or directories to classify, or
            None for its test set.
        backend: A device such as "ibm_fez", or its simulation, "fake_fez".
        out: The directory for a layer's ledger. A run's ledger is in the run directory.
        samples: For a run, the maximum number of samples, drawn stratified. By default, all of
            `inputs`, or as many test samples as fit the budget.
        shots: Shots per parameter set. By default, those that the run was trained for, or else the
            forecast's recommendation, or else 1,024; the last two are reduced to fit.
        max_qpu_seconds: The budget.
        instance: The name or CRN of the instance to bill. By default, a free one.
        seed: The seed for the subset and for simulated shots. By default, the run's seed, or 0.
        data_dir: The location of the run's dataset, if it has moved.
        wait: Whether to poll until no job is pending.
        again: Whether to repeat a submission that has already been sent. It is charged again.
        retry: Whether to resend failed, canceled and lost jobs, and rows whose readout failed.
        dry_run: Whether to return the plan without sending anything.
        pack: Whether to run several inputs in each shot, on separate regions of the device.
        noise_scale: Multiplies the gate error rates of the simulation. Only for `fake_*`.
        idle_decay: Whether idle qubits relax in the simulation. Only for `fake_*`.
        confirm: Called with the plan before any job is sent. Returning False aborts.
        observer: Receives status messages, warnings and progress.
        started_at: When the calling command started; by default, now. Concurrent calls with `again`
            that started before the repeat was complete create only one repeat.

    Returns:
        The current results, or the plan if `dry_run` is True.

    Raises:
        InputError: An argument is invalid, or the request does not fit the budget or the device.
        QhybridError: `confirm` returned False, or a job was rejected or failed.
    """
    run = layer if isinstance(layer, Run) else None
    seed = (run.record.recipe.seed if run else 0) if seed is None else seed
    request = SubmissionRequest(
        backend,
        samples,
        shots,
        max_qpu_seconds,
        instance,
        seed,
        again,
        retry,
        dry_run,
        pack,
        started_at or datetime.now(UTC),
        noise_scale=noise_scale,
        idle_decay=idle_decay,
    )
    if isinstance(layer, Run):
        paths = _list_paths(inputs)
        if out is not None and Path(out).resolve() != layer.path.resolve():
            raise InputError(
                f"A run's ledger is stored in {layer.path}, but `out` is {out}. Omit `out`."
            )
        require_saved_model(layer)
        workload = build_run_workload(layer, paths, seed=seed, data_dir=data_dir, observer=observer)
        out = layer.path
    elif out is None:
        raise InputError("Submitting a layer requires `out`, the directory for its ledger.")
    elif samples is not None:
        raise InputError(f"A layer sends all inputs, but `samples` is {samples}. Omit `samples`.")
    else:
        workload = build_layer_workload(layer, inputs)
    ledger_or_plan = submit_workload(
        workload, request, Path(out), confirm=confirm, wait=wait, observer=observer
    )
    if isinstance(ledger_or_plan, SubmissionPlan):
        return ledger_or_plan
    outcome = SubmissionOutcome.from_ledger(ledger_or_plan, run)
    if outcome.problems:
        raise IncompleteSubmissionError(outcome)
    return outcome


def _list_paths(inputs: Any) -> list[Path]:
    """Return a run's `inputs` as paths. Only None, which selects the test set, gives no paths."""
    if inputs is None:
        return []
    is_single = isinstance(inputs, str | os.PathLike) or not isinstance(inputs, Iterable)
    paths = [inputs] if is_single else list(inputs)
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError("Expected paths as a run's `inputs`. To send an array, submit a layer.")
    if not paths or "" in paths:
        raise InputError(
            "Nothing was sent: `inputs` is empty, or has an empty path. Check the pattern that "
            "produced it, or omit `inputs` to send the run's test set."
        )
    return list(map(Path, paths))
