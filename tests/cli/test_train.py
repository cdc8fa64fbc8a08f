import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from qhybrid import load_run
from qhybrid.cli import COMMANDS

SMALL_OPTIONS = ["--qubits", "3", "--layers", "1", "--train-size", "300", "--lr", "0.01"]


@pytest.fixture(autouse=True)
def use_empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_evaluate_reproduces_test_scores_of_latest_run(run_cli):
    Path("recipe.toml").write_text("epochs = 2\nqubits = 5\nsimam = false")
    run_cli("train", *SMALL_OPTIONS, "--epochs", "1")
    status, stdout, stderr = run_cli("train", "recipe.toml", *SMALL_OPTIONS, "--json")
    training_result = json.loads(stdout)
    assert (status, training_result["run"]) == (0, str(Path("runs/sim-hvqc-digits-2")))
    assert (training_result["test_samples"], training_result["quantum_parameters"]) == (270, 9)
    assert training_result["parameters"] == 65 * 256 + 257 * 128 + 129 * 3 + 9 + 4 * 64 + 65 * 10
    assert training_result["train_seconds"] > 0
    assert "Epoch 2/2" in stderr
    assert load_run(training_result["run"]).record.recipe.simam is False

    _, stdout, stderr = run_cli("evaluate", "--json")
    assert f"latest run, {training_result['run']}" in stderr
    exact_result = json.loads(stdout)
    assert (exact_result["accuracy"], exact_result["samples"]) == (
        training_result["test_accuracy"],
        270,
    )
    aer_result = json.loads(run_cli("evaluate", "--backend", "aer", "--json")[1])
    assert (aer_result["backend"], aer_result["loss"]) == (
        "aer",
        pytest.approx(exact_result["loss"], rel=1e-4),
    )

    first_result, same_seed_result, other_seed_result = (
        json.loads(
            run_cli("evaluate", "--shots", "4", "--samples", "50", "--seed", seed, "--json")[1]
        )
        for seed in "112"
    )
    assert (first_result["samples"], first_result["shots"]) == (50, 4)
    assert first_result["loss"] == same_seed_result["loss"] != other_seed_result["loss"]


def test_output_path_is_not_interpreted_as_rich_markup(run_cli):
    run_path = "[bold]a:smile:[/b]"
    status, _, stderr = run_cli(
        "train", "--control", "classical", "--epochs", "1", "--out", run_path
    )
    assert status == 0
    assert str(Path(run_path)) in stderr
    assert "no circuit" in run_cli("evaluate", run_path, "--shots", "5")[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --backend ear", "Invalid backend: expected a simulator: numba, aer"),
        ("train --backend fake_unknown", "fake_unknown"),
        ("train --qubits 40", "40"),
        ("train --epochs many", "Invalid epochs"),
        ("train --epocs 3", "--epochs"),
        ("train --device cuda:99", "cannot use cuda:99"),
        ("train --circuit missing.qasm", "missing.qasm"),
        ("train missing.toml", "Cannot read the recipe missing.toml"),
        ("train --resume", "no run under ./runs"),
        ("evaluate .", "not a run directory"),
        ("evaluate --shots 0", "--shots"),
    ],
)
def test_invalid_input_prints_one_error_line_and_creates_no_files(run_cli, arguments, message):
    status, stdout, stderr = run_cli(*arguments.split())
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr
    assert list(Path().iterdir()) == []


def test_diverging_training_exits_with_status_1_and_reports_nan(run_cli):
    status, _, stderr = run_cli("train", *SMALL_OPTIONS, "--lr", "1e30")
    assert status == 1
    assert "became NaN" in stderr.splitlines()[-1]


def test_help_has_examples_and_does_not_import_torch_qiskit_or_numpy():
    script = f"""
import sys
from qhybrid.cli import main
for command in {[[], *([name] for name in COMMANDS)]}:
    main([*command, "--help"])
print(sorted({{"torch", "qiskit", "numpy"}} & set(sys.modules)))
"""
    stdout = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert stdout.count("Example") == len(COMMANDS) + 1
    assert stdout.splitlines()[-1] == "[]"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_run_resumed_after_sigint_and_sigkill_matches_uninterrupted_run(run_cli):
    settings = [*SMALL_OPTIONS, "--epochs", "40", "--batch-size", "8"]
    command = [
        sys.executable,
        "-m",
        "qhybrid",
        "train",
        *settings,
        "--resume",
        "--out",
        "interrupted",
    ]
    for signal_number, expected_status in ((signal.SIGINT, 1), (signal.SIGKILL, -9)):
        with subprocess.Popen(
            command,
            stderr=subprocess.PIPE,
            text=True,
            # A background process inherits SIG_IGN as its SIGINT handler.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            next(line for line in process.stderr if line.startswith("Epoch"))
            process.send_signal(signal_number)
            remaining_stderr = process.stderr.read()
        assert process.returncode == expected_status
        assert ("run: qhybrid train --resume --out interrupted" in remaining_stderr) == (
            signal_number == signal.SIGINT
        )

    assert (
        "Resuming interrupted after epoch"
        in run_cli("train", "--resume", "--out", "interrupted")[2]
    )
    run_cli("train", *settings, "--out", "uninterrupted")
    interrupted, uninterrupted = (load_run(name) for name in ("interrupted", "uninterrupted"))
    assert [epoch.train_loss for epoch in interrupted.history] == [
        epoch.train_loss for epoch in uninterrupted.history
    ]
    weights = [
        (loaded_run.path / "weights.safetensors").read_bytes()
        for loaded_run in (interrupted, uninterrupted)
    ]
    assert weights[0] == weights[1]
