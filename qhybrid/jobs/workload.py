"""The inputs of a submission: the user's options, and the circuit and samples to run."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from numbers import Integral, Real
from typing import Any

import numpy as np

from qhybrid.circuits import CircuitFunction
from qhybrid.devices import Device, Packing, TranspiledCircuit
from qhybrid.devices.noise import require_noise_scale
from qhybrid.errors import InputError
from qhybrid.jobs.estimation import AccuracyCurve, CostEstimate
from qhybrid.jobs.mitigation import get_mitigators
from qhybrid.jobs.records import get_utc_time
from qhybrid.recipe.backend import BackendSpec

type AccuracySimulator = Callable[
    [TranspiledCircuit, Packing, int | None, float, bool], AccuracyCurve | None
]


@dataclass(frozen=True)
class SubmissionRequest:
    """The options of a submission. Those of `qhybrid.submit` have the same names and meanings.

    Attributes:
        started_at: The start time of the command. A repeat that was still open at that time is
            resumed by `again` instead of being repeated.
        extra_mitigators: The names of registered mitigators to apply after readout correction.

    Raises:
        InputError: An option is invalid.
    """

    backend: str
    samples: int | None = None
    shots: int | None = None
    max_qpu_seconds: float = 60
    instance: str | None = None
    seed: int = 0
    again: bool = False
    retry: bool = False
    dry_run: bool = False
    pack: bool = True
    started_at: datetime = field(default_factory=get_utc_time)
    extra_mitigators: tuple[str, ...] = ()
    noise_scale: float = 1.0
    idle_decay: bool = False

    def __post_init__(self) -> None:
        spec = BackendSpec.from_device_name(self.backend)
        require_noise_scale(self.noise_scale)
        if spec.is_hardware and (self.noise_scale != 1 or self.idle_decay):
            setting = "idle_decay" if self.idle_decay else f"noise_scale = {self.noise_scale:g}"
            raise InputError(
                f"{setting} does not apply to the real device {self.backend}. Omit it, or use it "
                f"with `forecast` or with fake_{spec.device_name}."
            )
        if len(get_mitigators(self.extra_mitigators)) > len(set(self.extra_mitigators)) + 1:
            raise InputError(f"Expected distinct extra_mitigators, got {self.extra_mitigators}.")
        for name, minimum in (("samples", 1), ("shots", 1), ("seed", 0)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and int(value) >= minimum):
                raise InputError(
                    f"Expected an integer of at least {minimum} as {name}, got {value!r}."
                )
        seconds: Any = self.max_qpu_seconds
        if not (isinstance(seconds, Real) and 0 < float(seconds) < math.inf):
            raise InputError(f"Expected a positive number as max_qpu_seconds, got {seconds!r}.")
        if self.again and self.retry:
            raise InputError(
                "--again repeats all jobs, and --retry only failed jobs. Pass one of them."
            )


@dataclass(frozen=True, eq=False)
class Batch:
    """The prepared samples of a submission.

    Attributes:
        inputs: The layer's inputs (rows, inputs).
        exact: Its noiseless outputs (rows, outputs), or None if they cannot be simulated.
        attachments: Additional arrays to save in the ledger.
    """

    inputs: np.ndarray
    exact: np.ndarray | None
    attachments: Mapping[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Workload:
    """A circuit with its weights, and a source of samples.

    Attributes:
        function: The circuit and its readout.
        weights: The values of the circuit's weights, of shape (weights,).
        details: JSON metadata, which is saved and hashed. It must identify the samples.
        available_count: The number of samples available.
        build_batch: Prepares the requested number of samples. Called only for a new plan.
        rows_per_sample: The number of layer inputs for each sample.
        allows_subset: Whether the budget may reduce the number of samples.
        shots: The shot count that the layer was trained for, if any.
        simulate_accuracies: Simulates one shot count, or a range of them for None. Its last
            arguments are `noise_scale` and `idle_decay`.
    """

    function: CircuitFunction
    weights: np.ndarray
    details: dict[str, Any]
    available_count: int
    build_batch: Callable[[int], Batch]
    rows_per_sample: int = 1
    allows_subset: bool = False
    shots: int | None = None
    simulate_accuracies: AccuracySimulator = lambda *_: None

    def estimate_cost(
        self,
        device: Device,
        sample_count: int | None,
        pack: bool,
        extra_mitigators: tuple[str, ...] = (),
    ) -> CostEstimate:
        """Return the transpiled circuit and cost model for `sample_count` samples, or for all.

        Raises:
            InputError: The circuit cannot be transpiled for `device`.
        """
        return CostEstimate.from_function(
            self.function,
            self.weights,
            device,
            sample_count=sample_count or self.available_count,
            rows_per_sample=self.rows_per_sample,
            pack=pack,
            extra_mitigators=extra_mitigators,
        )

    def resolve_sample_count(self, request: SubmissionRequest) -> int | None:
        """Return the number of samples to send, or None if the budget determines it."""
        if request.samples is None:
            return None if self.allows_subset else self.available_count
        return min(request.samples, self.available_count)
