"""Cost estimates for a workload, and the choice of shots from simulated accuracies."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from qhybrid.circuits import CircuitFunction
from qhybrid.devices import Device, Packing, Router, TranspiledCircuit
from qhybrid.jobs.cost_model import DEFAULT_SHOTS, CostModel
from qhybrid.jobs.records import Forecast, ForecastPoint
from qhybrid.jobs.usage import read_charge_ratio

# The tolerated accuracy loss is the largest of this fraction of the exact model's error rate,
# this absolute accuracy, and one sample.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 0.1, 0.001
_NEGLIGIBLE_COST_FRACTION = 0.05
# A smaller validation set cannot resolve a loss of a few percentage points, so it does not
# lower the shot count.
_MIN_SAMPLE_COUNT = 50


@dataclass(frozen=True)
class AccuracyCurve:
    """Validation accuracy as a function of the shot count. Accuracies are fractions.

    Attributes:
        sample_count: The number of validation samples.
        exact: The noiseless accuracy.
        accuracy_by_shots: The accuracy under simulated noise for each shot count.
        noise_scale: The factor on the calibrated gate error rates in the simulation.
        idle_decay: Whether idle qubits relaxed in the simulation.
    """

    sample_count: int
    exact: float
    accuracy_by_shots: Mapping[int, float]
    noise_scale: float = 1.0
    idle_decay: bool = False

    @property
    def sufficient_shots(self) -> int:
        """The lowest shot count whose accuracy is within tolerance of the attainable one.

        The next two counts must also be within tolerance, to reject a single outlier.
        """
        attainable_accuracy = min(self.exact, max(self.accuracy_by_shots.values()))
        threshold = (
            attainable_accuracy
            - max(
                RELATIVE_TOLERANCE * (1 - attainable_accuracy),
                ABSOLUTE_TOLERANCE,
                1 / self.sample_count,
            )
            - 1e-9
        )
        min_shots = (
            min(DEFAULT_SHOTS, max(self.accuracy_by_shots))
            if self.sample_count < _MIN_SAMPLE_COUNT
            else 1
        )
        shot_counts = sorted(shots for shots in self.accuracy_by_shots if shots >= min_shots)
        is_within_tolerance = [self.accuracy_by_shots[shots] >= threshold for shots in shot_counts]
        stable_counts = [
            shots
            for index, shots in enumerate(shot_counts)
            if all(is_within_tolerance[index : index + 3])
        ]
        return min(stable_counts, default=max(shot_counts, key=self.accuracy_by_shots.__getitem__))


@dataclass(frozen=True, eq=False)
class CostEstimate:
    """A transpiled circuit, the regions that would run it, and its cost model."""

    transpiled: TranspiledCircuit
    packing: Packing
    cost_model: CostModel

    @classmethod
    def from_function(
        cls,
        function: CircuitFunction,
        weights: np.ndarray,
        device: Device,
        *,
        sample_count: int,
        rows_per_sample: int,
        pack: bool,
        extra_mitigators: Sequence[str] = (),
    ) -> CostEstimate:
        """Transpile and pack `function`, using no more regions than `sample_count` needs."""
        transpiled = Router(function, device).bind(weights)
        sets_per_sample = rows_per_sample * len(transpiled.measurement.settings)
        packing = Packing.from_circuit(
            transpiled, pack and sample_count * sets_per_sample > 1
        ).select_regions(sample_count * sets_per_sample)
        cost_model = CostModel(
            transpiled.template,
            device,
            packing,
            sets_per_sample,
            read_charge_ratio(device.name),
            extra_mitigators,
        )
        return cls(transpiled, packing, cost_model)

    def recommend_shots(self, accuracies: AccuracyCurve, sample_count: int) -> int:
        """Return the sufficient shot count, or a higher one whose extra cost is negligible."""
        min_shots = accuracies.sufficient_shots
        max_seconds = (1 + _NEGLIGIBLE_COST_FRACTION) * (
            self.cost_model.estimate_seconds(sample_count, min_shots) or 0
        )
        affordable_counts = [
            shot_count
            for shot_count in accuracies.accuracy_by_shots
            if (self.cost_model.estimate_seconds(sample_count, shot_count) or math.inf)
            <= max_seconds
        ]
        return max(affordable_counts, default=min_shots)

    def build_forecast(self, accuracies: AccuracyCurve, sample_count: int, shots: int) -> Forecast:
        """Return the accuracy at `shots`, and the cost of `sample_count` at each shot count."""
        curve = [
            ForecastPoint(
                shots=shot_count,
                accuracy=accuracy,
                qpu_seconds=self.cost_model.estimate_seconds(sample_count, shot_count),
            )
            for shot_count, accuracy in sorted(accuracies.accuracy_by_shots.items())
        ]
        return Forecast(
            shots=shots,
            accuracy=accuracies.accuracy_by_shots[shots],
            exact_accuracy=accuracies.exact,
            samples=accuracies.sample_count,
            curve=curve,
            noise_scale=accuracies.noise_scale,
            idle_decay=accuracies.idle_decay,
        )
