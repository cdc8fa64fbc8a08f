"""Running a circuit's parameter sets on a device, within a budget and without duplicate jobs.

This is the only package that connects to IBM. It handles circuits and arrays, not models.
"""

from qhybrid.jobs.estimation import AccuracyCurve
from qhybrid.jobs.ledger import Ledger, submissions
from qhybrid.jobs.mitigation import JobBits, JobLayout, Mitigator, Pub, register_mitigator
from qhybrid.jobs.plan import SubmissionPlan
from qhybrid.jobs.polling import cancel, collect_results
from qhybrid.jobs.providers.pool import fetch_calibration
from qhybrid.jobs.records import Forecast, JobState
from qhybrid.jobs.results import SubmissionResult
from qhybrid.jobs.submission import submit_workload
from qhybrid.jobs.workload import Batch, SubmissionRequest, Workload

__all__ = [
    "AccuracyCurve",
    "Batch",
    "Forecast",
    "JobBits",
    "JobLayout",
    "JobState",
    "Ledger",
    "Mitigator",
    "Pub",
    "SubmissionPlan",
    "SubmissionRequest",
    "SubmissionResult",
    "Workload",
    "cancel",
    "collect_results",
    "fetch_calibration",
    "register_mitigator",
    "submissions",
    "submit_workload",
]
