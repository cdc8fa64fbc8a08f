"""Tests that injected server faults and crashes neither duplicate nor lose a job."""

import json
import logging
import shutil
import threading
import time
from contextlib import suppress
from dataclasses import replace

import pytest
from cosine_workloads import assert_complete, build_cosine_workload, submit_cosines
from fake_ibm_server import FREE_INSTANCE, PAID_INSTANCE, TOKEN
from ibm_fixtures import start_python
from qiskit_ibm_runtime import QiskitRuntimeService

from qhybrid import InputError, QhybridError
from qhybrid.jobs import (
    SubmissionRequest,
    SubmissionResult,
    cancel,
    collect_results,
    cost_model,
    polling,
    submissions,
    submit_workload,
)
from qhybrid.jobs import ledger as ledger_module
from qhybrid.jobs.providers import transport

CREATE_JOB_REQUEST = ("POST", "/experimental/jobs")
SUBMIT_SCRIPT = """
import pathlib, cosine_workloads
cosine_workloads.submit_cosines(pathlib.Path(sys.argv[1]))
"""


class SimulatedCrash(BaseException):
    """qhybrid does not catch this, so it leaves the same files as `kill -9`."""


def fail_job_creation(phase, fault_type, fault_count=1):
    remaining_faults = [(phase, fault_type)] * fault_count
    return lambda request_index, *request: (
        remaining_faults.pop() if request == CREATE_JOB_REQUEST and remaining_faults else None
    )


@pytest.fixture
def split_into_two_jobs(monkeypatch):
    monkeypatch.setattr(cost_model, "MAX_EXECUTIONS", 6 * 1024)  # 2 samples and 4 calibration sets


@pytest.mark.parametrize(
    ("phase", "fault_type"),
    [("before", "drop"), ("after", 502), ("before", 429), ("after", "drop")],
)
def test_network_fault_at_any_request_creates_exactly_one_job(ibm, tmp_path, phase, fault_type):
    assert_complete(submit_cosines(tmp_path / "clean"))
    baseline_requests = list(ibm.requests)
    assert baseline_requests.count(CREATE_JOB_REQUEST) == 1
    for fault_index, request in enumerate(baseline_requests):
        if (phase, fault_type) == ("after", "drop") and request != CREATE_JOB_REQUEST:
            continue  # Other requests have no side effect, so this repeats the first case.
        ibm.jobs.clear()
        ibm.requests.clear()
        ibm.inject_fault = lambda request_index, *_, fault_index=fault_index: (
            (phase, fault_type) if request_index == fault_index else None
        )
        run = tmp_path / str(fault_index)
        with suppress(QhybridError):
            submit_cosines(run)
        ledger = submit_cosines(run)
        if request == CREATE_JOB_REQUEST and (phase, fault_type) == ("before", "drop"):
            assert (ledger.states, ibm.jobs) == (["lost"], [])
            ledger = submit_cosines(run, retry=True)
        assert len(ibm.jobs) == 1, request
        assert_complete(ledger)
        assert ledger.record.usage_seconds == ibm.jobs[0].usage["qpu_charge_time_seconds"] > 0


@pytest.mark.parametrize("write_completes", [False, True])
def test_crash_at_any_write_creates_no_duplicate_job(
    ibm, tmp_path, monkeypatch, split_into_two_jobs, write_completes
):
    write, remaining_writes = ledger_module.write_atomically, [0]

    def write_or_crash(path, content):
        remaining_writes[0] -= 1
        if remaining_writes[0] != 0 or write_completes:
            write(path, content)
        if remaining_writes[0] == 0:
            raise SimulatedCrash

    monkeypatch.setattr(ledger_module, "write_atomically", write_or_crash)
    submit_cosines(tmp_path / "clean")
    lost_count = 0
    for fault_index in range(1, 1 - remaining_writes[0]):
        ibm.jobs.clear()
        remaining_writes[0], run = fault_index, tmp_path / str(fault_index)
        with pytest.raises(SimulatedCrash):
            submit_cosines(run)
        if "lost" in (ledger := submit_cosines(run)).states:
            lost_count += 1
            ledger = submit_cosines(run, retry=True)
        assert len(ibm.jobs) == 2
        assert_complete(ledger)
    # Only a crash between saving an attempt and sending it requires an explicit retry.
    assert lost_count == (2 if write_completes else 0)


def test_sigkill_and_concurrent_commands_create_no_duplicate_job(ibm, tmp_path):
    def kill_process(request_index, *request):
        if request == CREATE_JOB_REQUEST:
            process.kill()
            return "after", "drop"

    ibm.inject_fault = kill_process
    with start_python(SUBMIT_SCRIPT, tmp_path) as process:
        assert process.wait() == -9
    assert submissions(tmp_path)[0].states == ["unknown"]
    ibm.inject_fault = lambda *_: None
    assert_complete(submit_cosines(tmp_path))
    assert len(ibm.jobs) == 1

    ibm.listing_delay = 1000  # Lookups find nothing, so only the lock prevents a duplicate.
    threads = [threading.Thread(target=submit_cosines, args=[tmp_path / "both"]) for _ in range(2)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert len(ibm.jobs) == 2
    assert_complete(*submissions(tmp_path / "both"))


def test_lookup_waits_for_delayed_job_list(ibm, tmp_path, monkeypatch):
    monkeypatch.setattr(polling, "LOOKUP_TIMEOUT_SECONDS", 30)
    ibm.inject_fault, ibm.listing_delay = fail_job_creation("after", 429), 0.3
    assert_complete(submit_cosines(tmp_path))
    assert len(ibm.jobs) == 1


def test_job_listed_after_lookup_timeout_is_not_resent(ibm, tmp_path):
    ibm.inject_fault, ibm.listing_delay = fail_job_creation("after", 500), 1000
    with pytest.raises(QhybridError, match=r"no conclusive response \(HTTP 500.*--retry"):
        submit_cosines(tmp_path)
    assert submit_cosines(tmp_path).states == ["lost"]
    ibm.listing_delay = 0
    assert_complete(submit_cosines(tmp_path, retry=True))
    assert len(ibm.jobs) == 1


def test_unresponsive_server_raises_timeout_error(ibm, tmp_path, monkeypatch):
    monkeypatch.setattr(transport, "READ_SECONDS", 0.02)
    ibm.inject_fault = lambda request_index, method, path: (
        time.sleep(0.5) if path.endswith("backends") else None
    )
    with pytest.raises(QhybridError, match="timed out"):
        submit_cosines(tmp_path)


def test_failed_job_preserves_partial_results_and_is_resent_only_on_retry(
    ibm, tmp_path, split_into_two_jobs
):
    ibm.new_status = "Queued"
    assert submit_cosines(tmp_path, wait=False, max_qpu_seconds=25).states == ["queued", "queued"]
    assert sum(job.request["cost"] for job in ibm.jobs) <= 25
    ibm.jobs[0].status, ibm.jobs[0].reason = "Failed", "Device temperature is too high."
    ibm.jobs[1].status, ibm.new_status = "Completed", "Completed"
    result = SubmissionResult.from_ledger(submit_cosines(tmp_path, max_qpu_seconds=25))
    assert result.has_result.tolist() == [False, False, True, True]
    assert "job0, failed (Error code 1517; Device temperature is too high)" in result.problems[0]
    assert len(ibm.jobs) == 2
    with pytest.raises(InputError, match="Raise --max-qpu-seconds"):
        submit_cosines(tmp_path, retry=True, max_qpu_seconds=12)
    assert_complete(submit_cosines(tmp_path, retry=True, max_qpu_seconds=25))
    assert ibm.jobs[1].usage["qpu_charge_time_seconds"] + ibm.jobs[2].request["cost"] == 25


def test_cancel_with_fault_at_any_request_preserves_finished_results(
    ibm, tmp_path, split_into_two_jobs
):
    ibm.new_status = "Queued"
    submit_cosines(tmp_path / "sent", wait=False)
    ibm.jobs[0].status = "Completed"
    fault_index = request_count = -1
    while fault_index < request_count:
        run = shutil.copytree(tmp_path / "sent", tmp_path / str(fault_index))
        ibm.jobs[1].status = "Running"
        ibm.requests.clear()
        fault = ("after", 502) if fault_index % 2 else ("before", "drop")
        ibm.inject_fault = lambda request_index, *_, fault_index=fault_index, fault=fault: (
            fault if request_index == fault_index else None
        )
        if (ledger := cancel(run)[0]).refresh_errors:
            ledger = cancel(run)[0]
        assert ledger.states == ["collected", "cancelled"]
        assert [job.status for job in ibm.jobs] == ["Completed", "Cancelled"]
        fault_index, request_count = (
            fault_index + 1,
            len(ibm.requests) if fault_index < 0 else request_count,
        )


def test_wait_polls_until_job_ends(ibm, tmp_path):
    states = ["Completed", "Running", "Queued"]

    def advance_status(request_index, method, path):
        if path.endswith("job0") and states:
            ibm.jobs[0].status = states.pop()

    ibm.new_status, ibm.inject_fault = "Queued", advance_status
    assert_complete(submit_cosines(tmp_path))


def test_stored_plan_is_reused_after_recalibration_and_again_repeats_once(ibm, tmp_path):
    ibm.inject_fault = fail_job_creation("before", 409)
    with pytest.raises(QhybridError, match="no remaining QPU time"):
        submit_cosines(tmp_path, shots=None)
    stored_ledger = submissions(tmp_path)[0]

    def set_readout_error(error):
        def edit_properties(properties):
            properties = json.loads(json.dumps(properties))
            for entry in properties["qubits"][stored_ledger.record.measured_qubits[0]]:
                entry["value"] = error if entry["name"] == "readout_error" else entry["value"]
            return properties

        ibm.edit_properties = edit_properties

    set_readout_error(0.5)
    with pytest.raises(QhybridError, match="The stored plan needs it"):
        submit_cosines(tmp_path, shots=None)
    set_readout_error(0.3)
    assert_complete(submit_cosines(tmp_path, shots=None))
    assert (
        ibm.jobs[0].program.items[0].circuit.draw().single_string()
        == stored_ledger.read_template().draw().single_string()
    )

    def inject_failure(plan):
        ibm.inject_fault, ibm.listing_delay = fail_job_creation("after", 502), 1000
        return True

    with pytest.raises(QhybridError):
        submit_cosines(tmp_path, shots=None, again=True, confirm=inject_failure)
    ibm.listing_delay = 0
    repeated_ledger = submit_cosines(tmp_path, shots=None, again=True)
    assert (len(ibm.jobs), repeated_ledger.record.repeat_index) == (2, 1)
    assert repeated_ledger.record.measured_qubits != stored_ledger.record.measured_qubits
    submit_cosines(
        tmp_path, shots=None, again=True, started_at=repeated_ledger.record.created_at
    )  # A concurrent command.
    assert len(ibm.jobs) == 2
    assert submit_cosines(tmp_path, shots=None, again=True).record.repeat_index == 2


def test_copied_directory_finds_job_sent_from_original(ibm, tmp_path):
    ibm.inject_fault = fail_job_creation("before", 403)
    with pytest.raises(QhybridError, match="The same command will send it"):
        submit_cosines(tmp_path / "original")
    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    for run in ("original", "copy"):
        assert_complete(submit_cosines(tmp_path / run))
    assert len(ibm.jobs) == 1


def test_raw_response_is_saved_and_invalid_response_is_downloaded_again(ibm, tmp_path):
    submit_cosines(tmp_path, wait=False)
    marker_path = tmp_path / "marker"
    settings = {"__module__": "logging", "__class__": "FileHandler"}
    payload = settings | {"__type__": "settings", "__value__": {"filename": str(marker_path)}}
    ibm.jobs[0].result = json.dumps({"schema_version": "v2.0", "data": payload})
    [ledger] = collect_results(tmp_path)
    assert "does not match the submitted job" in ledger.refresh_errors[0]
    assert ledger.get_response_path(0).read_text() == ibm.jobs[0].result
    assert not marker_path.exists()
    ibm.jobs[0].result = None
    assert_complete(*collect_results(tmp_path))
    ibm.requests.clear()
    assert_complete(*collect_results(tmp_path))
    assert ibm.requests == []


def test_confirmed_instance_is_billed_and_paid_instance_must_be_named(ibm, tmp_path, monkeypatch):
    monkeypatch.setenv("QISKIT_IBM_INSTANCE", PAID_INSTANCE)
    confirmed_plans = []

    def record_plan(plan):
        confirmed_plans.append((plan.instance.crn, plan.time_limits[0]))
        return True

    submit_cosines(tmp_path / "free", wait=False, confirm=record_plan)
    ibm.backends[FREE_INSTANCE] = ["ibm_fez"]
    with pytest.raises(InputError, match=r"No free instance .* --instance my-paid"):
        submit_cosines(tmp_path / "paid")
    submit_cosines(tmp_path / "paid", wait=False, confirm=record_plan, instance="my-paid")
    assert [(job.instance, job.request["cost"]) for job in ibm.jobs] == confirmed_plans
    assert confirmed_plans == [(FREE_INSTANCE, 60), (PAID_INSTANCE, 60)]
    monkeypatch.setenv("QISKIT_IBM_INSTANCE", FREE_INSTANCE)
    assert_complete(*collect_results(tmp_path / "paid"))


def test_saved_account_is_used(ibm, tmp_path, monkeypatch):
    QiskitRuntimeService.save_account(TOKEN, ibm.environment["QISKIT_IBM_URL"], instance="my-open")
    monkeypatch.delenv("QISKIT_IBM_TOKEN")
    assert_complete(submit_cosines(tmp_path))


def test_declined_plan_and_dry_run_send_and_write_nothing(ibm, tmp_path):
    ibm.consumed_seconds = 588
    plan = submit_cosines(tmp_path / "dry", dry_run=True)
    assert (plan.remaining_seconds, plan.time_limits) == (12, {0: 12})
    assert not (tmp_path / "dry").exists()
    with pytest.raises(QhybridError, match="Nothing was sent"):
        submit_cosines(tmp_path, confirm=lambda plan: False)
    assert (ibm.jobs, submissions(tmp_path)) == ([], [])


def test_token_appears_in_no_file_message_or_log(ibm, tmp_path, caplog, capfd, recwarn):
    caplog.set_level(logging.INFO)
    ibm.inject_fault = lambda request_index, method, path: (
        ("before", 500) if path.endswith("token") else None
    )
    with pytest.raises(QhybridError, match=r"apikey=\*\*\*") as authentication_error:
        submit_cosines(tmp_path)
    ibm.inject_fault = fail_job_creation("before", 500)
    with pytest.raises(QhybridError, match=r"Bearer \*\*\*") as submission_error:
        submit_cosines(tmp_path)
    files = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"Injected fault" in files
    captured_text = str(
        [
            files,
            authentication_error.value,
            submission_error.value,
            caplog.text,
            capfd.readouterr(),
            *recwarn,
        ]
    )
    assert TOKEN not in captured_text
    assert "Bearer eyJ" not in captured_text


def test_newer_or_corrupt_ledger_is_rejected_and_not_replaced(ibm, tmp_path):
    path = submit_cosines(tmp_path).path / "ledger.json"
    content = path.read_text()
    for text, message in (
        (content.replace('"format": 2', '"format": 3'), "ledger format 3.*Upgrade"),
        (content[:100], "is corrupt"),
    ):
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            submit_cosines(tmp_path)
    assert len(ibm.jobs) == 1


def test_timed_out_job_is_retried_with_longer_limit_and_same_plan(ibm, tmp_path):
    ibm.new_status = "Queued"
    first_ledger = submit_cosines(tmp_path, wait=False, shots=None, max_qpu_seconds=11)
    first_ledger.record.key_without_budget = None  # as in a ledger of 0.1.0
    first_ledger.save()
    ibm.jobs[0].status = "Cancelled - Ran too long"
    with pytest.raises(InputError, match="the options differ from those of"):
        submit_cosines(tmp_path, shots=64, max_qpu_seconds=30, retry=True)
    assert "a higher --max-qpu-seconds" in collect_results(tmp_path)[0].describe_problem(0)
    with pytest.raises(InputError, match="exceeded its limit of 11 s"):
        submit_cosines(tmp_path, shots=None, max_qpu_seconds=11, retry=True)
    retried_ledger = submit_cosines(
        tmp_path, wait=False, shots=None, max_qpu_seconds=30, retry=True
    )
    assert (retried_ledger.path, retried_ledger.record.shots) == (
        first_ledger.path,
        first_ledger.record.shots,
    )
    assert (
        submit_cosines(tmp_path, wait=False, shots=None, max_qpu_seconds=30).path
        == first_ledger.path
    )
    assert [job.request["cost"] for job in ibm.jobs] == [11, 30]


def test_instance_excluded_by_account_filters_is_not_billed(ibm, tmp_path, monkeypatch):
    QiskitRuntimeService.save_account(TOKEN, ibm.environment["QISKIT_IBM_URL"], region="eu-de")
    monkeypatch.delenv("QISKIT_IBM_TOKEN")
    with pytest.raises(InputError, match="saved region"):
        submit_cosines(tmp_path)
    assert ibm.jobs == []


def test_input_independent_circuit_is_rejected_before_sending(ibm, tmp_path):
    circuit = (function := build_cosine_workload().function).circuit.copy_empty_like()
    circuit.rz(function.inputs[0], 0)
    constant_workload = replace(
        build_cosine_workload(), function=replace(function, circuit=circuit)
    )
    with pytest.raises(InputError, match="does not depend on its inputs"):
        submit_workload(constant_workload, SubmissionRequest("ibm_manila"), tmp_path)
    assert ibm.jobs == []
