"""The `transpile`, `submit` and `jobs` commands."""

import csv
import io
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from ibm_fixtures import start_python
from PIL import Image
from qiskit import QuantumCircuit, qasm3, qpy
from qiskit_ibm_runtime.fake_provider import FakeFez
from qiskit_ibm_runtime.utils.utils import is_isa_circuit

from qhybrid import load_run, train
from qhybrid.jobs import cost_model

SUBMIT_ARGUMENTS = ("submit", "run", "--backend", "ibm_manila", "--json")


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    return train(out=tmp_path_factory.mktemp("run"), qubits=4, layers=1, epochs=6, lr=0.004).path


@pytest.fixture(autouse=True)
def copy_run_to_working_directory(trained_run, tmp_path, monkeypatch, no_account):
    shutil.copytree(trained_run, tmp_path / "run")
    monkeypatch.chdir(tmp_path)


def test_submission_is_collected_from_moved_directory_in_new_process(run_cli, ibm, monkeypatch):
    monkeypatch.setattr(cost_model, "MAX_EXECUTIONS", 4096 + 20 * 512)
    ibm.new_status = "Queued"
    options = (*SUBMIT_ARGUMENTS, "--samples", "40", "--shots", "512")
    status, _, error = run_cli(*options)
    assert (status, ibm.jobs) == (2, [])
    assert "Add --yes" in error
    for expected_text in ("my-open, open plan (free)", "600 s", "validation images", "stopped at"):
        assert expected_text in error
    assert json.loads(run_cli(*options, "--dry-run", "--yes")[1])["jobs"] == ibm.jobs == []
    submit_summary = json.loads(run_cli(*options, "--yes")[1])
    assert (submit_summary["jobs"], submit_summary["samples"], submit_summary["shots"]) == (
        ["job0", "job1"],
        40,
        512,
    )
    assert json.loads(run_cli("jobs", "list", "run", "--json")[1])["states"] == ["queued"] * 2

    ibm.jobs[1].status = "Completed"
    partial_summary = json.loads(run_cli("jobs", "collect", "run", "--json")[1])
    assert (partial_summary["states"], partial_summary["scored_samples"]) == (
        ["queued", "collected"],
        20,
    )
    ibm.jobs[0].status = "Completed"
    Path("run").rename("copy")
    command = "from qhybrid.cli import main; main()"
    with start_python(command, "jobs", "collect", "copy", "--json") as process:
        output, error = process.communicate()
    assert process.returncode == 0, error
    summary = json.loads(output)
    evaluation = json.loads(run_cli("evaluate", "copy", "--samples", "40", "--json")[1])
    assert summary["exact_accuracy"] == evaluation["accuracy"] > 0.7
    assert summary["accuracy_interval"][0] < summary["accuracy"] < summary["accuracy_interval"][1]
    assert summary["agreement"] > 0.9
    assert (summary["used_qpu_seconds"], summary["estimated_qpu_seconds"], len(ibm.jobs)) == (
        12,
        12,
        2,
    )
    unrounded_seconds = sum(job.full_charge for job in ibm.jobs)
    assert (
        f"12 s charged ({unrounded_seconds:.2f} s before rounding up)"
        in run_cli("jobs", "list", "copy")[1]
    )

    saved_results = json.loads(Path(summary["folder"], "results.json").read_text())
    rows = list(csv.DictReader(Path(summary["folder"], "results.csv").read_text().splitlines()))
    assert saved_results["unrounded_used_qpu_seconds"] == pytest.approx(unrounded_seconds)
    assert saved_results["calibration"]["calibrated"].startswith("2024-05-2")
    assert [row["job"] for row in rows] == ["job0"] * 20 + ["job1"] * 20
    assert np.mean([row["label"] == row["prediction"] for row in rows]) == summary["accuracy"]
    for kind in ("raw", "corrected", "exact"):
        assert [float(rows[7][f"{kind}_{index}"]) for index in range(4)] == saved_results[
            "results"
        ][7][kind]


@pytest.mark.parametrize(("reply", "job_count"), [("y\n", 1), ("\n", 0), ("", 0)])
def test_terminal_prompts_for_confirmation_and_default_size_fits_budget(
    run_cli, ibm, monkeypatch, reply, job_count
):
    monkeypatch.setattr(sys, "stdin", terminal := io.StringIO(reply))
    terminal.isatty = lambda: True
    ibm.new_status = "Queued"
    status, output, _ = run_cli(*SUBMIT_ARGUMENTS, "--shots", "1024")
    assert (status, len(ibm.jobs)) == (1 - job_count, job_count)
    if job_count:
        assert json.loads(output)["estimated_qpu_seconds"] == (60 - 5) / 1.25
        assert ibm.jobs[0].request["cost"] == 60
        assert json.loads(run_cli("jobs", "cancel", "run", "--json")[1])["states"] == ["cancelled"]
        status, _, error = run_cli(*SUBMIT_ARGUMENTS, "--shots", "1024", "--yes")
        assert (status, len(ibm.jobs)) == (1, 1)
        assert "--retry" in error


@pytest.mark.parametrize(
    ("condition", "options", "message"),
    [
        ("no token", (), "No IBM account was found. Set QISKIT_IBM_TOKEN"),
        (
            "invalid token",
            (),
            "IBM did not accept the API key (HTTP 400: Provided API key could not",
        ),
        (None, ("--backend", "ibm_fezz"), "Choose one that the account can use: ibm_fez, "),
        (None, ("--instance", "other"), "Choose one of: my-paid, my-open."),
        ("offline", (), "ibm_manila is offline (offline). Try again later"),
        ("no quota", (), "my-open has no remaining QPU time. Wait for"),
        (None, ("--samples", "270", "--shots", "1024"), "fit: --samples 14"),
        (None, ("--max-qpu-seconds", "2"), "exceeds --max-qpu-seconds 2. Raise --max-qpu-seconds."),
        (None, ("--backend", "fake_armonk"), "has 4 qubits, and fake_armonk has 1"),
    ],
)
def test_each_submit_failure_prints_one_line_error(
    run_cli, ibm, monkeypatch, condition, options, message
):
    monkeypatch.setenv("QISKIT_IBM_TOKEN", "invalid-key") if condition == "invalid token" else None
    monkeypatch.delenv("QISKIT_IBM_TOKEN") if condition == "no token" else None
    ibm.online, ibm.consumed_seconds = condition != "offline", 600 * (condition == "no quota")
    status, output, error = run_cli(*SUBMIT_ARGUMENTS, "--yes", *options)
    assert (status, output, ibm.jobs) == (1 if condition in ("offline", "no quota") else 2, "", [])
    assert message in error
    assert error.count("\n") == 1


def test_user_images_are_classified_on_simulated_device(run_cli):
    loaded_run = load_run("run")
    images = loaded_run.test_images(20)
    for index, (pixels, label) in enumerate(zip(images.pixels, images.labels, strict=True)):
        path = Path("=user", loaded_run.classes[label] if index else "unsorted", f"{index:02}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((pixels[0].numpy() / 16 * 255).round().astype(np.uint8)).save(path)
    options = ("submit", "run", "=user", "--backend", "fake_fez", "--json")
    summary = json.loads(run_cli(*options, "--yes")[1])
    assert (summary["samples"], summary["scored_samples"]) == (20, 19)
    assert summary["exact_accuracy"] == loaded_run.evaluate(images[1:]).accuracy
    assert summary["accuracy"] == pytest.approx(summary["forecast"]["accuracy"], abs=0.2)
    assert Path(summary["folder"], "results.csv").read_text().splitlines()[1].startswith("0,'=user")
    assert json.loads(run_cli(*options)[1]) == summary


def test_empty_path_does_not_send_the_working_directory(run_cli, ibm):
    Image.new("L", (8, 8)).save("unrelated.png")
    status, _, error = run_cli(*SUBMIT_ARGUMENTS, "", "--yes")
    assert status != 0 and "IMAGES has an empty path" in error
    assert ibm.jobs == []


def test_evaluation_on_simulated_device_is_close_to_exact(run_cli):
    exact, noisy = (
        json.loads(run_cli("evaluate", "run", "--json", *options)[1])
        for options in ((), ("--backend", "fake_fez", "--shots", "2000"))
    )
    assert noisy["loss"] != exact["loss"]
    assert noisy["accuracy"] == pytest.approx(exact["accuracy"], abs=0.05)


def test_transpile_without_account_uses_snapshot(run_cli):
    status, output, error = run_cli(
        "transpile", "run", "--backend", "ibm_fez", "--seeds", "3", "--json"
    )
    assert "No IBM account was found: using the bundled calibration snapshot" in error
    assert (status, "2025-02-26" in error) == (0, True)
    report = json.loads(output)
    with Path(report["qpy"]).open("rb") as file:
        circuits = qpy.load(file)[0], qasm3.load(report["qasm"])
    for circuit in circuits:
        assert is_isa_circuit(circuit, FakeFez().target) == ""
        assert (circuit.depth(), circuit.num_parameters) == (report["depth"], 4)
        assert circuit.count_ops()["cz"] == report["two_qubit_gates"]
    assert report["routing_two_qubit_gates"] == report["two_qubit_gates"] - 4 > 0
    assert report["duration_seconds"] == pytest.approx(
        circuits[0].estimate_duration(FakeFez().target)
    )
    assert all(0.85 < signal["left"] < 1 for signal in report["signal"])
    assert json.loads(Path(report["report"]).with_suffix(".json").read_text()) == report
    page = Path(report["report"]).read_text(encoding="utf-8")
    assert page.count('<g class="used"') == len(report["physical_qubits"])
    assert "http" not in page


def test_transpiling_file_and_listing_jobs_do_not_import_torch():
    Path("bell.qasm").write_text(
        'OPENQASM 2.0; include "qelib1.inc"; qreg q[2]; h q[0]; cx q[0],q[1];'
    )
    script = (
        "import pathlib; from qhybrid import hardware, transpile;"
        "transpile('bell.qasm', 'fake_manila', seeds=1);"
        "hardware.list_submissions(pathlib.Path('run')); print('torch' in sys.modules)"
    )
    with start_python(script) as process:
        output, error = process.communicate()
    assert output == "False\n", error


def test_transpile_file_uses_live_calibration_and_escapes_its_name(run_cli, ibm):
    bell = QuantumCircuit(2)
    bell.h(0)
    bell.cx(0, 1)
    bell.measure_all()
    Path("<b>bell.qasm").write_text(qasm3.dumps(bell))
    report = json.loads(
        run_cli("transpile", "<b>bell.qasm", "--backend", "ibm_manila", "--json")[1]
    )
    assert (report["live_calibration"], report["two_qubit_gates"], ibm.jobs) == (True, 1, [])
    assert [signal["simulated"] for signal in report["signal"]] == [False, False]
    page = Path(report["report"]).read_text(encoding="utf-8")
    assert "&lt;b&gt;bell" in page
    assert "<b>bell" not in page

    Path("wide.qasm").write_text(qasm3.dumps(QuantumCircuit(200)))
    status, _, error = run_cli("transpile", "wide.qasm", "--backend", "ibm_fez")
    assert (status, error.count("\n")) == (2, 1)
    assert "The circuit has 200 qubits, and ibm_fez has" in error
