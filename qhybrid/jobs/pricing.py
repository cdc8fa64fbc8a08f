"""IBM's charge for one job, and the size of the readout calibration that the charge allows.

The constants are a fit to published records of real jobs. IBM does not document them.
"""

import math
from dataclasses import dataclass

from qhybrid.devices.measurement import CALIBRATION_EXECUTIONS, count_calibration_sets

JOB_OVERHEAD_SECONDS = 1.7
PARAMETER_SET_SECONDS = 0.002


def compute_unrounded_charge(parameter_set_count: int, execution_seconds: float) -> float:
    """Return the QPU seconds, before rounding up, for shots that total `execution_seconds`."""
    return JOB_OVERHEAD_SECONDS + PARAMETER_SET_SECONDS * parameter_set_count + execution_seconds


@dataclass(frozen=True)
class ChargeModel:
    """The charge for one job, as a function of its parameter set counts and shots.

    Attributes:
        layer_shot_seconds: The duration of one shot of the packed layer.
        calibration_shot_seconds: The duration of one shot of the readout calibration.
        charge_ratio: The factor, at least 1, from the formula to the device's recent charges.
        extra_set_count: The parameter sets in the PUBs of the other mitigators.
        extra_shot_seconds: The total duration of one shot of each of those sets.
    """

    layer_shot_seconds: float
    calibration_shot_seconds: float
    charge_ratio: float = 1.0
    extra_set_count: int = 0
    extra_shot_seconds: float = 0.0

    def evaluate_formula(self, layer_set_count: int, calibration_count: int, shots: int) -> float:
        """Return the unrounded charge in seconds, without `charge_ratio`."""
        seconds_per_shot = (
            layer_set_count * self.layer_shot_seconds
            + calibration_count * self.calibration_shot_seconds
            + self.extra_shot_seconds
        )
        return compute_unrounded_charge(
            layer_set_count + calibration_count + self.extra_set_count, shots * seconds_per_shot
        )

    def estimate_charge(self, layer_set_count: int, calibration_count: int, shots: int) -> int:
        """Return the charge in seconds, rounded up."""
        seconds = self.evaluate_formula(layer_set_count, calibration_count, shots)
        return math.ceil(self.charge_ratio * seconds)

    def choose_calibration_count(self, layer_set_count: int, shots: int) -> int:
        """Return the largest calibration set count that keeps the charge monotonic in `shots`.

        A job with fewer shots needs more sets for the same calibration, and each set is charged.
        The count therefore starts from 2 at `CALIBRATION_EXECUTIONS` shots, and grows at each lower
        shot count only while the charge does not exceed that of one more shot.
        """
        set_count = 2
        for shot_count in range(CALIBRATION_EXECUTIONS - 1, shots - 1, -1):
            if set_count == (full_count := count_calibration_sets(shot_count)):
                continue
            max_charge = self.estimate_charge(layer_set_count, set_count, shot_count + 1)
            layer_seconds = self.evaluate_formula(layer_set_count, 0, shot_count)
            available_seconds = max_charge / self.charge_ratio - layer_seconds - 1e-9
            set_seconds = PARAMETER_SET_SECONDS + shot_count * self.calibration_shot_seconds
            set_count = max(
                set_count, min(full_count, 2 * int(available_seconds / (2 * set_seconds)))
            )
        return set_count
