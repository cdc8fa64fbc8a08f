"""The QPU seconds that a submission may use, and their allocation to job time limits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from qhybrid.errors import InputError

# A job that reaches its time limit is charged and returns nothing. MARGIN covers an error in the
# estimate. The limit applies to elapsed time, which has exceeded the charge by up to 4.7 s.
MARGIN = 0.25
SLACK_SECONDS = 5
HEADROOM_DESCRIPTION = f"a {MARGIN:.0%} margin and {SLACK_SECONDS} s of slack"
MAX_JOB_SECONDS = 3 * 3600  # IBM's limit.


@dataclass(frozen=True)
class Budget:
    """A limit in `seconds`, with a `description` and a `hint` for error messages."""

    seconds: int
    description: str
    hint: str = "Raise --max-qpu-seconds."

    @classmethod
    def from_limits(
        cls,
        max_qpu_seconds: float,
        remaining_seconds: float | None,
        committed_seconds: float = 0,
        reserved_seconds: float = 0,
    ) -> Budget:
        """Return the lower of the user's limit and the instance's.

        Args:
            max_qpu_seconds: The user's limit for the submission.
            remaining_seconds: The instance's remaining quota, or None if it is unlimited.
            committed_seconds: The part of `max_qpu_seconds` allocated to jobs already sent.
            reserved_seconds: The part of `remaining_seconds` for jobs that IBM has not deducted.
        """
        user_seconds = max_qpu_seconds - committed_seconds
        if remaining_seconds is None or remaining_seconds - reserved_seconds >= user_seconds:
            return cls(math.floor(user_seconds), f"--max-qpu-seconds {max_qpu_seconds:g}")
        description = f"the {remaining_seconds:g} s remaining on the instance"
        hint = "Wait for its quota to renew, or select another with --instance."
        if reserved_seconds:
            description += (
                f", less {reserved_seconds:g} s for jobs that are queued or not yet accounted"
            )
            hint = "Wait for those jobs or cancel them, or select another instance with --instance."
        return cls(math.floor(remaining_seconds - reserved_seconds), description, hint)


def compute_min_time_limit(estimated_seconds: float) -> int:
    """Return the lowest safe time limit, in seconds, for a job with this estimate."""
    return math.ceil(estimated_seconds * (1 + MARGIN)) + SLACK_SECONDS


def allocate_time_limits(estimates: Sequence[float], budget: Budget) -> list[int]:
    """Divide all of `budget` among jobs in proportion to their minimum time limits.

    Raises:
        InputError: The minimum limits exceed `budget`, or one exceeds IBM's maximum.
    """
    min_limits = [compute_min_time_limit(estimate) for estimate in estimates]
    total_min_limit = sum(min_limits)
    if max(min_limits) > MAX_JOB_SECONDS:
        raise InputError(
            f"A job of the stored plan needs a time limit of {max(min_limits):,} s, and IBM allows "
            f"{MAX_JOB_SECONDS:,} s. Run `qhybrid jobs cancel`, and submit with --again."
        )
    if (surplus_seconds := budget.seconds - total_min_limit) < 0:
        raise InputError(
            f"The unsent jobs need {total_min_limit} QPU seconds with {HEADROOM_DESCRIPTION}, and "
            f"{budget.description} allows them {max(budget.seconds, 0)}. {budget.hint}"
        )
    return [
        min(limit + surplus_seconds * limit // total_min_limit, MAX_JOB_SECONDS)
        for limit in min_limits
    ]
