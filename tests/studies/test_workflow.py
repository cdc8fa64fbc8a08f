import html
import json
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import torch
from qiskit import qasm3

from qhybrid import InputError, load_run, report, study, train
from qhybrid.circuits import angle_embedding
from qhybrid.cli import main
from qhybrid.data import load_splits
from qhybrid.recipe.grid import read_grid
from qhybrid.reports.page import Plot
from qhybrid.search import load_search
from qhybrid.studies import load_study
from qhybrid.training import single_threaded_context

SMALL_SETTINGS = "train-size = 100\nepochs = 2\nlayers = 1\n"


@pytest.fixture(autouse=True)
def use_empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_recipe(text):
    Path("grid.toml").write_text(text)
    return "grid.toml"


def get_cell_counts(result):
    return result.cells_run, result.cells_reused, result.cells_failed


def read_test_losses(result):
    cell_groups = [
        cells for row in result.record.rows for cells in (row.cells, *row.controls.values())
    ]
    return [
        {seed: scores.loss for seed, scores in result.read_test_scores(cells).items()}
        for cells in cell_groups
    ]


def test_study_trains_only_missing_cells_with_same_weights_as_train():
    initial_study = study(write_recipe(SMALL_SETTINGS + "qubits = [2, 3]\nseed = [1, 2]"))
    assert get_cell_counts(initial_study) == (16, 0, 0)
    assert get_cell_counts(study("grid.toml", qubits=3, seed=[2, 7])) == (4, 4, 0)
    repeated_study = study("grid.toml")
    assert get_cell_counts(repeated_study) == (0, 16, 0)
    assert read_test_losses(load_study("runs/study-grid")) == read_test_losses(initial_study)

    cell = repeated_study.record.rows[1].controls["frozen"][1]
    with single_threaded_context():
        run = train(train_size=100, epochs=2, layers=1, qubits=3, seed=2, control="frozen")
    cell_run = load_run(repeated_study.get_run_directory(cell).path)
    torch.testing.assert_close(cell_run.model.state_dict(), run.model.state_dict(), atol=0, rtol=0)


def test_cell_with_truncated_file_is_retrained():
    initial_study = study(write_recipe(SMALL_SETTINGS + "qubits = 2\ncontrols = false"))
    expected = read_test_losses(initial_study)
    file_names = (
        "run.json",
        "weights.safetensors",
        "test-logits.safetensors",
        "history.csv",
        "circuit.qpy",
    )
    for cell, name in zip(initial_study.record.rows[0].cells, file_names, strict=True):
        file = initial_study.get_run_directory(cell).path / name
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    repeated_study = study("grid.toml")
    assert (get_cell_counts(repeated_study), read_test_losses(repeated_study)) == (
        (5, 0, 0),
        expected,
    )


def test_corrupt_study_json_is_rewritten_and_newer_format_is_preserved():
    path = (
        study(write_recipe(SMALL_SETTINGS + "qubits = 2\nseed = 1\ncontrols = false")).path
        / "study.json"
    )
    content = path.read_text()
    path.write_text(content[:50])
    assert (get_cell_counts(study("grid.toml")), path.read_text()) == ((0, 1, 0), content)
    path.write_text(newer_content := content.replace('"format": 2', '"format": 3'))
    with pytest.raises(InputError, match="study format 3"):
        study("grid.toml")
    assert path.read_text() == newer_content


def test_failed_cells_are_reported_and_other_cells_finish(capsys):
    write_recipe(
        SMALL_SETTINGS
        + 'qubits = 2\nseed = 1\nlr = [1e30, 0.01]\ndataset = ["missing.npz", "digits"]'
    )
    with pytest.raises(SystemExit) as system_exit:
        main(["study", "grid.toml", "--no-controls", "--workers", "1", "--json"])
    stdout, stderr = capsys.readouterr()
    result = json.loads(stdout)
    assert (system_exit.value.code, result["cells_run"], result["cells_failed"]) == (1, 1, 3)
    assert "no file or directory" in stderr and "became NaN" in stderr


def test_best_circuit_of_search_is_retrained_for_each_seed():
    text = 'model = "hqcc"\nwindow = 2\nchannels = [2, 2]\nclasses = [0, 1]\ncontroller = "mlp"\n'
    result = study(
        write_recipe(
            f"{SMALL_SETTINGS}{text}seed = [1, 2]\ncontrols = false\n[search]\ntrials = 2\nseed = 0"
        )
    )
    [row] = result.record.rows
    circuits = {
        record.recipe.circuit for record in result.read_finished_records(row.cells).values()
    }
    assert circuits == {(result.get_search_directory(row) / "best.qasm").resolve()}
    search_splits = load_splits(
        load_search(result.get_search_directory(row)).record.recipe.data_config
    )
    for cell in row.cells:
        test_indices = load_run(result.get_run_directory(cell).path).splits().indices.test
        assert set(test_indices).isdisjoint(
            [*search_splits.indices.train, *search_splits.indices.validation]
        )
    assert (get_cell_counts(result), get_cell_counts(study("grid.toml"))) == ((2, 0, 0), (0, 2, 0))
    assert get_cell_counts(study("grid.toml", seed=[2, 3])) == (1, 1, 0)
    assert study("grid.toml", trials=1).cells_failed == 0


def test_search_on_other_classes_is_rejected_for_using_test_samples():
    text = 'model = "hqcc"\nclasses = [0, 1]\ncontroller = "mlp"\nseed = 1\ncontrols = false\n'
    [row] = study(write_recipe(f"{text}[search]\nclasses = [0, 1, 2]")).record.rows
    assert "test samples of its row" in row.cells[0].error


def test_paths_with_same_file_name_are_shown_with_parent_directory():
    for directory, axis in (("a", "x"), ("b", "y")):
        Path(directory).mkdir()
        Path(directory, "best.qasm").write_text(qasm3.dumps(angle_embedding(2, axis)))
    result = study(
        write_recipe('train-size = 100\nepochs = 1\ncircuit = ["a/best.qasm", "b/best.qasm"]'),
        seed=1,
        controls=False,
    )
    assert [row.settings["circuit"] for row in result.record.rows] == [
        "a/best.qasm",
        "b/best.qasm",
    ]
    assert get_cell_counts(result) == (2, 0, 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("qubit = [2, 3]", "Did you mean 'qubits'"),
        ("seed = []", "at least one value"),
        ("lr = [0.1, -1]", "Invalid lr"),
        ("[table]\nepochs = 1", r"start with \[\[table"),
        (f"epochs = {list(range(1, 400))}\nlayers = {list(range(1, 400))}", "the limit is"),
    ],
)
def test_invalid_grid_raises_before_directory_is_created(text, message):
    with pytest.raises(InputError, match=message):
        study(write_recipe(text))
    assert not Path("runs").exists()


@pytest.mark.parametrize(("name", "row_count"), [("sim-hvqc", 48), ("hqcc", 29)])
def test_paper_recipes_are_consistent(name, row_count):
    grid = read_grid(Path(__file__).parents[2] / "jobs" / f"{name}-paper.toml", {})
    for row in grid:
        (row.search or row.recipe).require_consistent()
    assert len(grid) == row_count


def test_dask_study_preserves_cells_after_worker_and_driver_are_killed():
    with socket.socket() as port_socket:
        port_socket.bind(("127.0.0.1", 0))
        port = port_socket.getsockname()[1]
    address, loopback_options = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    write_recipe(SMALL_SETTINGS.replace("epochs = 2", "epochs = 12") + "qubits = 2")

    with ExitStack() as exit_stack:

        def start_module(*arguments, stderr=subprocess.DEVNULL):
            process = subprocess.Popen([sys.executable, "-m", *arguments], stderr=stderr, text=True)
            exit_stack.enter_context(process)
            exit_stack.callback(process.kill)
            return process

        loopback_options += ["--dashboard-address", "127.0.0.1:0"]
        start_module("dask", "scheduler", "--port", str(port), *loopback_options)
        workers = [
            start_module(
                "dask", "worker", address, "--nthreads", "2", "--no-nanny", *loopback_options
            )
            for _ in "12"
        ]
        driver = start_module(
            "qhybrid", "study", "grid.toml", "--scheduler", address, stderr=subprocess.PIPE
        )
        for process, prefix in ((workers[0], " 2/20"), (driver, " 6/20")):
            assert any(message.startswith(prefix) for message in driver.stderr)
            process.kill()
        driver.wait()
        saved_count = len(list(Path("runs/study-grid/cells").glob("*/run.json")))
        result = study("grid.toml", scheduler=address)
    assert saved_count >= 6 and get_cell_counts(result) == (20 - saved_count, saved_count, 0)
    assert read_test_losses(result) == read_test_losses(study("grid.toml", "local"))


def test_data_warnings_appear_once_in_study_output_and_in_reports(capsys, monkeypatch):
    features, labels = np.random.default_rng(0).normal(size=(60, 4)), np.arange(60) % 2
    np.savez(
        "overlap.npz", x_train=features, y_train=labels, x_test=features[:9], y_test=labels[:9]
    )
    write_recipe('dataset = "overlap.npz"\nepochs = 1\nqubits = 2\nlayers = 1\nseed = 1')
    main(["study", "grid.toml", "--workers", "1"])
    stdout = capsys.readouterr().out
    result = load_study("runs/study-grid")
    run_directory = result.get_run_directory(result.record.rows[0].cells[0])
    [message] = run_directory.read_record().data.warnings
    assert stdout.count(f"Warning: overlap.npz: {message}") == 1

    main(["study", "grid.toml", "--workers", "1", "--json"])
    assert json.loads(capsys.readouterr().out)["warnings"] == [f"overlap.npz: {message}"]
    monkeypatch.setattr(Plot, "render_files", lambda _: {"png": b""})
    for directory in (result.path, run_directory.path):
        assert html.unescape(report(directory).read_text("utf-8")).count(message) == 1
