"""Charges, time limits and the instance's remaining quota, against the fake server's billing."""

import json
import os
import stat
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
from cosine_workloads import (
    assert_complete,
    build_binary_workload,
    build_cosine_workload,
    submit_cosines,
)
from fake_ibm_server import TOKEN, Job
from qiskit.quantum_info import SparsePauliOp

from qhybrid import InputError, QhybridError
from qhybrid.circuits import build_expectation_function
from qhybrid.cli.submission_format import format_plan
from qhybrid.devices import load_snapshot
from qhybrid.jobs import (
    Batch,
    SubmissionRequest,
    SubmissionResult,
    collect_results,
    cost_model,
    fetch_calibration,
    submit_workload,
    usage,
)


@pytest.mark.parametrize("shots", [1, 16])
def test_plan_that_uses_entire_budget_at_low_shot_count_completes(ibm, tmp_path, shots):
    request = SubmissionRequest("ibm_fez", shots=shots, max_qpu_seconds=20, pack=False)
    ledger = submit_workload(build_binary_workload(10_000), request, tmp_path, wait=True)
    record, [job] = ledger.record, ibm.jobs
    assert SubmissionResult.from_ledger(ledger).has_result.all() and record.sample_count < 10_000
    assert (record.estimated_seconds, record.usage_seconds, job.request["cost"]) == (12, 12, 20)
    assert ledger.build_summary()["unrounded_used_qpu_seconds"] == pytest.approx(job.full_charge)


def test_fake_server_cancels_and_charges_job_that_exceeds_its_limit(ibm, tmp_path):
    ibm.elapsed_overhead_seconds = 20
    ledger = submit_cosines(tmp_path, max_qpu_seconds=20)
    assert (ledger.states, ledger.record.usage_seconds) == (["failed"], 4)
    assert "Error code 1305" in ledger.describe_problem(0)


@pytest.mark.parametrize(("status", "reason"), [("Failed", "Stopped"), ("Cancelled", None)])
def test_code_1304_requires_a_longer_limit(ibm, tmp_path, status, reason):
    ibm.new_status = "Queued"
    submit_cosines(tmp_path, wait=False, max_qpu_seconds=20)
    ibm.jobs[0].status, ibm.jobs[0].reason, ibm.jobs[0].reason_code = status, reason, 1304
    ibm.new_status = "Completed"
    with pytest.raises(InputError, match="exceeded its limit of 20 s"):
        submit_cosines(tmp_path, retry=True, max_qpu_seconds=20)
    assert_complete(submit_cosines(tmp_path, retry=True, max_qpu_seconds=30))
    assert [job.request["cost"] for job in ibm.jobs] == [20, 30]


def test_measured_ratio_increases_later_estimates_on_that_device_only(ibm, tmp_path, monkeypatch):
    def build_plan(backend="ibm_manila"):
        return submit_workload(
            build_binary_workload(2000),
            SubmissionRequest(backend, shots=256, dry_run=True),
            tmp_path / "new",
        )

    ibm.charge_factor = 2
    initial_plan = build_plan()
    first_ledger = submit_cosines(tmp_path / "first", shots=None)
    adjusted_plan = build_plan()
    assert (initial_plan.record.charge_ratio, adjusted_plan.record.charge_ratio) == (
        1,
        pytest.approx(2, abs=0.01),
    )
    assert (
        adjusted_plan.record.sample_count < initial_plan.record.sample_count
        and adjusted_plan.record.key == initial_plan.record.key
    )
    assert "Charge ratio    2 ×" in format_plan(adjusted_plan)
    assert build_plan("ibm_fez").record.charge_ratio == 1
    assert (submit_cosines(tmp_path / "first", shots=None).path, len(ibm.jobs)) == (
        first_ledger.path,
        1,
    )

    ledger = submit_workload(
        build_binary_workload(2000),
        SubmissionRequest("ibm_manila", shots=256),
        tmp_path / "new",
        wait=True,
    )
    assert ledger.states == ["collected"]
    assert ledger.record.usage_seconds == pytest.approx(ledger.record.estimated_seconds, abs=1)

    expiry_time = usage.get_utc_time() + timedelta(days=29)
    monkeypatch.setattr(usage, "get_utc_time", lambda: expiry_time)
    assert usage.read_charge_ratio("ibm_manila") == 1
    assert list(usage.get_usage_directory().iterdir()) == []


def test_ratio_is_bounded_from_a_charge_without_an_unrounded_value(ibm, tmp_path, monkeypatch):
    get_usage = Job.usage.fget
    monkeypatch.setattr(Job, "usage", property(lambda job: get_usage(job) | {"value": None}))
    submit_cosines(tmp_path / "first")
    assert usage.read_charge_ratio("ibm_manila") == 1
    ibm.charge_factor = 1.5
    submit_cosines(tmp_path / "second", shots=8192)
    assert 1.4 < usage.read_charge_ratio("ibm_manila") <= 1.5


def test_corrupt_or_unwritable_usage_store_does_not_stop_a_submission(ibm, tmp_path, monkeypatch):
    ibm.charge_factor = 1.5
    submit_cosines(tmp_path / "first")
    [path] = usage.get_usage_directory().iterdir()
    entry = json.loads(path.read_text())
    corrupt_contents = [
        "",
        "[]",
        path.read_text()[:40],
        json.dumps(entry | {"formula_seconds": 1e-300}),
    ]
    for index, text in enumerate(corrupt_contents):
        path.with_name(f"{index}.json").write_text(text)
    assert submit_cosines(tmp_path / "second").record.charge_ratio == pytest.approx(1.5, abs=0.01)
    monkeypatch.setenv("XDG_STATE_HOME", str(path))  # A file instead of a directory.
    assert_complete(submit_cosines(tmp_path / "third"))


def test_queued_job_counts_against_remaining_quota_on_resume(ibm, tmp_path, monkeypatch):
    monkeypatch.setattr(cost_model, "MAX_EXECUTIONS", 6 * 1024)
    ibm.consumed_seconds, ibm.new_status = 550, "Queued"
    ibm.inject_fault = lambda _, method, path: (
        ("before", 403) if method == "POST" and path.endswith("/jobs") and ibm.jobs else None
    )
    with pytest.raises(QhybridError, match="Job 2 of 2 was not accepted"):
        submit_cosines(tmp_path, wait=False, max_qpu_seconds=600)
    ibm.inject_fault = lambda *_: None
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other-computer"))
    submit_cosines(tmp_path, wait=False, max_qpu_seconds=600)
    assert [job.request["cost"] for job in ibm.jobs] == [25, 25]


def test_jobs_of_other_runs_reserve_quota_until_instance_deducts_them(ibm, tmp_path):
    def get_time_limit():
        return submit_cosines(tmp_path / "second", dry_run=True).time_limits[0]

    ibm.consumed_seconds, ibm.new_status, ibm.usage_lags = 550, "Queued", True
    submit_cosines(tmp_path / "first", wait=False, max_qpu_seconds=30)
    assert get_time_limit() == 50 - 30
    with pytest.raises(InputError, match="less 30 s for jobs that are queued"):
        submit_cosines(tmp_path / "second", shots=20_000)
    ibm.jobs[0].status, ibm.jobs[0].accounted = "Completed", False
    assert get_time_limit() == 50 - 30
    ibm.jobs[0].accounted = True
    assert get_time_limit() == 50 - 4
    ibm.usage_lags = False
    assert get_time_limit() == 50 - 4


@pytest.mark.parametrize("rows_per_sample", [1, 3])
def test_stuck_qubit_fails_one_region_and_retry_sends_only_its_rows(ibm, tmp_path, rows_per_sample):
    def submit_samples(**options):
        request = SubmissionRequest("ibm_fez", shots=32, **options)
        return submit_workload(
            build_binary_workload(120, rows_per_sample), request, tmp_path, wait=True
        )

    ibm.readout_error_rates, regions = (0, 0), submit_samples(dry_run=True).record.packing.regions
    ibm.stuck_qubits = {regions[1][0]}
    failed_rows = np.arange(120 * rows_per_sample) % len(regions) == 1
    result = SubmissionResult.from_ledger(submit_samples())
    assert result.has_result.tolist() == (~failed_rows.reshape(120, -1).any(axis=1)).tolist()
    assert f"qubits [{regions[1][0]}]" in result.problems[0] and "--retry" in result.problems[0]
    assert f"Images          {failed_rows.sum()}\n" in format_plan(
        submit_samples(retry=True, dry_run=True)
    )
    assert submit_samples().states == ["collected"]

    for _ in range(2):
        result = SubmissionResult.from_ledger(submit_samples(retry=True))
        assert (result.problems, len(ibm.jobs)) == ([], 2)
    np.testing.assert_allclose(result.corrected, result.exact, atol=1e-9)
    item = ibm.jobs[1].program.items[0]
    assert (item.shape, item.circuit.num_clbits) == ((1,), 2 * (len(regions) - 1))
    assert result.job_indices.sum() == failed_rows.sum()


def test_follow_up_job_with_failed_region_gets_another_follow_up(ibm, tmp_path):
    function = build_cosine_workload().function
    observables = [SparsePauliOp("IZ"), SparsePauliOp("XX")]
    two_setting_function = build_expectation_function(
        function.circuit, function.inputs, None, observables
    )
    inputs = np.linspace([0.1, 0], [3, 0], 60)
    workload = replace(
        build_cosine_workload(),
        function=two_setting_function,
        available_count=60,
        build_batch=lambda count: Batch(inputs, None),
    )
    request = SubmissionRequest("ibm_fez", shots=1024)
    regions = submit_workload(
        workload, replace(request, dry_run=True), tmp_path
    ).record.packing.regions
    for region_index in (0, 1, 1):
        ibm.stuck_qubits.add(regions[region_index][0])
        result = SubmissionResult.from_ledger(
            submit_workload(workload, replace(request, retry=True), tmp_path, wait=True)
        )
    assert (result.problems, len(ibm.jobs)) == ([], 3)
    expected = np.stack([np.cos(inputs[:, 0]), np.sin(inputs[:, 0])], axis=1)
    np.testing.assert_allclose(result.corrected, expected, atol=0.16)


def test_retry_does_not_resend_when_the_only_region_failed(ibm, tmp_path):
    ibm.stuck_qubits = set(range(5))
    assert (
        "All regions of the job failed"
        in SubmissionResult.from_ledger(submit_cosines(tmp_path)).problems[0]
    )
    submit_cosines(tmp_path, retry=True)
    assert len(ibm.jobs) == 1


def test_configuration_without_max_shots_is_accepted(ibm, tmp_path):
    ibm.edit_configuration = lambda configuration: {
        key: value for key, value in configuration.items() if key != "max_shots"
    }
    submit_cosines(tmp_path, wait=False)
    assert_complete(*collect_results(tmp_path))


def test_ledger_directories_are_synced_before_the_job_is_requested(ibm, tmp_path, monkeypatch):
    fsync, synced_entries = os.fsync, set()

    def record_fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode) and not ibm.jobs:
            synced_entries.update(os.listdir(descriptor))  # noqa: PTH208
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", record_fsync)
    ledger = submit_cosines(tmp_path / "new" / "run", wait=False)
    assert synced_entries >= {"new", "run", "jobs", ledger.path.name, "ledger.json"}


def test_retired_devices_are_rejected_and_not_suggested(no_account, tmp_path):
    for name in ("ibm_fezz", "fake_fezz"):
        with pytest.raises(InputError, match="_kingston") as error:
            fetch_calibration(name)
        assert "torino" not in str(error.value)
    with pytest.raises(InputError, match=r"retired ibm_torino.*fake_torino"):
        fetch_calibration("ibm_torino")
    with pytest.raises(InputError, match="retired ibm_torino"):
        submit_cosines(tmp_path, backend="ibm_torino", dry_run=True)
    assert fetch_calibration("fake_torino") == (load_snapshot("fake_torino"), False)


def test_single_saved_account_is_used_regardless_of_name(ibm, no_account, tmp_path, monkeypatch):
    account = {"channel": "ibm_cloud", "token": TOKEN, "url": ibm.environment["QISKIT_IBM_URL"]}
    monkeypatch.delenv("QISKIT_IBM_TOKEN")
    no_account.parent.mkdir()
    no_account.write_text(json.dumps({"lab": account, "home": account}))
    with pytest.raises(InputError, match=r"accounts \(lab, home\) is the default"):
        submit_cosines(tmp_path)
    no_account.write_text(json.dumps({"lab": account}))
    assert_complete(submit_cosines(tmp_path))
