import json
import subprocess
import sys
from pathlib import Path

import pytest

MODEL_OPTIONS = ["--classes", "3,8", "--train-size", "60", "--window", "2", "--channels", "2,2"]
SMALL_OPTIONS = [*MODEL_OPTIONS, "--epochs", "2", "--layers", "2"]


@pytest.fixture(autouse=True)
def use_empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_killed_parallel_search_resumes_with_same_trials_as_serial_search(run_cli):
    command = [sys.executable, "-m", "qhybrid", "search", *SMALL_OPTIONS, "--trials", "500"]
    with subprocess.Popen(
        [*command, "--workers", "2"], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert any(line.startswith("Trial   9/") for line in process.stderr)
        finally:
            process.kill()
    (directory,) = Path("runs").iterdir()
    completed_count = len(json.loads((directory / "search.json").read_text())["trials"])
    modification_times = {
        file: file.stat().st_mtime_ns for file in directory.glob("results/*.json")
    }
    assert len(modification_times) >= completed_count >= 9

    options = [*SMALL_OPTIONS, "--trials", str(completed_count + 2), "--workers", "1", "--json"]
    status, stdout, stderr = run_cli("search", *options)
    assert status == 0 and f"Resuming {directory} after trial {completed_count}" in stderr
    assert modification_times == {file: file.stat().st_mtime_ns for file in modification_times}
    uninterrupted = json.loads(run_cli("search", *options, "--out", "uninterrupted")[1])
    assert json.loads(stdout)["trials"] == uninterrupted["trials"]


def test_searched_filter_trains_and_submits_with_cost_proportional_to_window_count(run_cli):
    Path("search.toml").write_text('controller = "mlp"\ntrials = 2')
    search_result = json.loads(
        run_cli("search", "search.toml", *SMALL_OPTIONS, "--workers", "1", "--json")[1]
    )
    expected_keys = {"reward", "validation_loss", "validation_accuracy", "two_qubit_gates"}
    assert [expected_keys <= trial.keys() for trial in search_result["trials"]] == [True, True]
    best_circuit = search_result["best_circuit"]
    assert best_circuit in run_cli("search", "--out", search_result["search"], "--workers", "1")[1]

    submit_arguments = ["submit", "--backend=fake_fez", "--shots=2048", "--no-pack", "--json"]
    estimates = {}
    for stride, window_count in (("2", 2 * 9), ("5", 2 * 4)):
        options = ["--model", "hqcc", "--circuit", best_circuit, "--stride", stride]
        training_result = json.loads(
            run_cli("train", *MODEL_OPTIONS, *options, "--epochs", "1", "--json")[1]
        )
        assert training_result["quantum_parameters"] == 8
        assert sum(map(sum, training_result["test_confusion"])) == training_result["test_samples"]
        one_sample, three_samples = (
            json.loads(run_cli(*submit_arguments, "--samples", count, "--dry-run")[1])
            for count in "13"
        )
        estimates[window_count] = (
            three_samples["formula_qpu_seconds"] - one_sample["formula_qpu_seconds"]
        )
    assert estimates[18] / estimates[8] == pytest.approx(18 / 8, rel=0.05)

    assert json.loads(run_cli("transpile", "--backend", "fake_fez", "--json")[1])["depth"] > 0
    status, stdout, stderr = run_cli(*submit_arguments, "--samples", "4", "--yes")
    assert status == 0, stderr
    result = json.loads(stdout)
    assert result["samples"] == 4 and {"accuracy", "exact_accuracy"} <= result.keys()
