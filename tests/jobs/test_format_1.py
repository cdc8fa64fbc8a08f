"""Ledgers that the format-1 release wrote against the fake server, with its requests."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from cosine_workloads import build_binary_workload
from fake_ibm_server import FREE_INSTANCE, Job

from qhybrid import InputError
from qhybrid.jobs import SubmissionRequest, SubmissionResult, submissions, submit_workload

SAVED_LEDGERS = Path(__file__).parents[1] / "saved" / "ledgers-format-1"


def restore_submission(name, ibm, tmp_path):
    """Copy a saved ledger, add its jobs to the server, and return a function that resubmits it."""
    run = shutil.copytree(SAVED_LEDGERS / name, tmp_path / name)
    for index, request in enumerate(json.loads((run / "requests.json").read_text())):
        ibm.jobs.append(Job(f"job{index}", FREE_INSTANCE, request, "Completed", 0, 1))
    ibm.readout_error_rates = (0, 0)

    def repeat_command(**options):
        ledger = submit_workload(
            build_binary_workload(200),
            SubmissionRequest("ibm_manila", pack=False, **options),
            run,
            wait=True,
        )
        result = SubmissionResult.from_ledger(ledger)
        assert (result.problems, len(submissions(run))) == ([], 1)
        np.testing.assert_allclose(result.corrected, result.exact, atol=1e-9)
        return ledger.record

    return repeat_command


def test_finished_plan_preserves_sample_and_shot_counts_derived_from_budget(ibm, tmp_path):
    repeat_command = restore_submission("finished", ibm, tmp_path)
    request = SubmissionRequest("ibm_manila", pack=False, max_qpu_seconds=10, dry_run=True)
    assert submit_workload(build_binary_workload(200), request, tmp_path / "new").record.shots < 512
    for _ in range(2):  # The second call reads the migrated file.
        record = repeat_command(max_qpu_seconds=10)
        assert (record.sample_count, record.shots, len(ibm.jobs)) == (36, 512, 1)
        assert (record.estimated_seconds, record.usage_seconds) == (pytest.approx(7.8845, 1e-4), 3)


def test_queued_job_is_collected_with_its_full_calibration(ibm, tmp_path):
    record = restore_submission("queued", ibm, tmp_path)(shots=4, max_qpu_seconds=30)
    assert (record.jobs[0].calibration_set_count, len(ibm.jobs)) == (1024, 1)
    assert record.usage_seconds == ibm.jobs[0].usage["qpu_charge_time_seconds"]


def test_unsent_job_is_repriced_and_rejected_until_its_limit_is_safe(ibm, tmp_path):
    repeat_command = restore_submission("half-sent", ibm, tmp_path)
    ibm.jobs[0].status = "Queued"
    # The format-1 limit of 12 s has no margin over a 7.3 s charge plus 4.7 s of overhead.
    with pytest.raises(InputError, match=r"need 15 QPU .* allows them 12\. Raise .* with --retry"):
        repeat_command(shots=2, max_qpu_seconds=24)
    assert len(ibm.jobs) == 1
    ibm.jobs[0].status = "Completed"
    record = repeat_command(shots=2, max_qpu_seconds=30, retry=True)
    assert record.jobs[1].estimated_seconds == record.jobs[1].current_attempt.usage_seconds == 8
    for seconds in (24, 30):
        repeat_command(shots=2, max_qpu_seconds=seconds)
    assert len(ibm.jobs) == 2
