import errno
import json
import os
import shutil

import pytest
import torch
from idx_files import compress_idx_files, generate_idx_arrays, write_idx_files
from observers import InterruptingObserver
from qiskit import QuantumCircuit, qasm3
from qiskit.circuit import ParameterVector

from qhybrid import InputError, QhybridError, load_run, train
from qhybrid.training import Observer

SMALL_SETTINGS = {"qubits": 3, "layers": 2, "epochs": 3, "train_size": 300, "lr": 0.01}


def read_files(path):
    return {file.name: file.read_bytes() for file in path.glob("[!.]*")}


def assert_runs_equal(actual_run, expected_run):
    torch.testing.assert_close(
        actual_run.model.state_dict(), expected_run.model.state_dict(), atol=0, rtol=0
    )
    assert [epoch.train_loss for epoch in actual_run.history] == [
        epoch.train_loss for epoch in expected_run.history
    ]
    assert actual_run.result.test == expected_run.result.test


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    return train(out=tmp_path_factory.mktemp("run"), **SMALL_SETTINGS)


@pytest.fixture
def run_copy(reference_run, tmp_path):
    return shutil.copytree(reference_run.path, tmp_path / "duplicate")


def test_default_model_exceeds_90_percent_on_digits(tmp_path):
    assert train("sim-hvqc", "digits", out=tmp_path).result.test.accuracy > 0.9


def test_moved_run_reproduces_recorded_scores(reference_run, run_copy):
    run = load_run(run_copy)
    assert run.record == reference_run.record
    assert run.evaluate(run.test_images()) == reference_run.result.test
    assert run.evaluate(run.splits().validation).accuracy == run.result.validation.accuracy
    assert run.test_images(20).labels.bincount().tolist() == [2] * 10


def test_result_depends_only_on_seed_setting(reference_run, tmp_path):
    torch.manual_seed(5)
    assert_runs_equal(train(out=tmp_path / "same", **SMALL_SETTINGS), reference_run)
    assert (
        train(out=tmp_path / "other", seed=1, **SMALL_SETTINGS).result.test
        != reference_run.result.test
    )


def test_frozen_control_does_not_update_circuit_weights(reference_run, tmp_path):
    short_run, long_run = (
        train(out=tmp_path / str(epochs), control="frozen", **SMALL_SETTINGS | {"epochs": epochs})
        for epochs in (1, 3)
    )
    assert torch.equal(short_run.model.quantum.weight, long_run.model.quantum.weight)
    assert not torch.equal(short_run.model.quantum.weight, reference_run.model.quantum.weight)
    assert (long_run.record.quantum_parameters, reference_run.record.quantum_parameters) == (0, 18)


def test_resume_after_enospc_at_any_write_reproduces_weights(reference_run, tmp_path, monkeypatch):
    def make_failing_fsync(failure_index):
        countdown = iter(range(failure_index, -99, -1))

        def fsync(_):
            if next(countdown) == 0:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        return fsync

    # One sync of the new directory, and one of the file and of its directory for each of 15 writes.
    for failure_index in range(31):
        output_directory = tmp_path / str(failure_index)
        monkeypatch.setattr(os, "fsync", make_failing_fsync(failure_index))
        with pytest.raises(QhybridError, match="No space left"):
            train(out=output_directory, **SMALL_SETTINGS)
        assert_runs_equal(train(out=output_directory, resume=True, **SMALL_SETTINGS), reference_run)
        assert_runs_equal(load_run(output_directory), reference_run)
    monkeypatch.setattr(os, "fsync", make_failing_fsync(31))
    assert_runs_equal(train(out=tmp_path / "no-failure", **SMALL_SETTINGS), reference_run)


def test_resume_uses_saved_settings_and_rejects_changed_ones(reference_run, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(out=tmp_path, observer=InterruptingObserver(), **SMALL_SETTINGS)
    with pytest.raises(InputError, match=r"has not finished.*--resume"):
        load_run(tmp_path)
    with pytest.raises(InputError, match=r"started with lr = 0\.01, so it cannot resume with 0\.5"):
        train(out=tmp_path, resume=True, lr=0.5)
    assert_runs_equal(train(out=tmp_path, resume=True), reference_run)


def test_finished_run_is_extended_only_without_dependent_files(reference_run, tmp_path):
    train(out=tmp_path, **SMALL_SETTINGS | {"epochs": 2})
    original_files = read_files(tmp_path)
    with pytest.raises(InputError, match="at least the 2"):
        train(out=tmp_path, resume=True, epochs=1)
    (tmp_path / "jobs").mkdir()
    with pytest.raises(InputError, match="contains jobs"):
        train(out=tmp_path, resume=True, epochs=3)
    (tmp_path / "jobs").rmdir()
    assert read_files(tmp_path) == original_files
    two_epoch_run = load_run(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        train(out=tmp_path, resume=True, epochs=3, observer=InterruptingObserver())
    assert_runs_equal(load_run(tmp_path), two_epoch_run)
    assert len(two_epoch_run.history) == 2
    assert_runs_equal(train(out=tmp_path, resume=True), reference_run)


def test_existing_files_are_never_overwritten(reference_run, run_copy, tmp_path):
    with pytest.raises(InputError, match="already contains a run"):
        train(out=run_copy, **SMALL_SETTINGS)
    assert_runs_equal(train(out=run_copy, resume=True), reference_run)
    assert read_files(run_copy) == read_files(reference_run.path)
    for nonempty_path in (tmp_path, run_copy / "history.csv"):
        with pytest.raises(InputError, match="not an empty directory"):
            train(out=nonempty_path, resume=True, **SMALL_SETTINGS)
    with pytest.raises(InputError, match="Cannot write in"):
        train(out=run_copy / "history.csv" / "subdirectory", **SMALL_SETTINGS)


def test_concurrent_training_in_one_directory_is_rejected(reference_run, tmp_path):
    class ConcurrentTrainingObserver(Observer):
        rejection_count = 0

        def epoch_saved(self, epoch):
            with pytest.raises(InputError, match="Another process is training"):
                train(out=tmp_path, resume=True)
            self.rejection_count += 1

    assert_runs_equal(
        train(out=tmp_path, observer=(observer := ConcurrentTrainingObserver()), **SMALL_SETTINGS),
        reference_run,
    )
    assert observer.rejection_count == 3


@pytest.mark.parametrize("control", [None, "classical", "no-entanglement"])
def test_run_resumes_and_loads_after_circuit_file_is_deleted(tmp_path, control):
    x, w = ParameterVector("x", 12), ParameterVector("w", 12)
    circuit = QuantumCircuit(2)
    for index in range(11):
        circuit.ry(x[index] / 4, index % 2)
        circuit.rx(w[index], index % 2)
    circuit.crx(x[11] + w[11], 0, 1)
    (path := tmp_path / "custom.qasm").write_text(qasm3.dumps(circuit))
    settings = SMALL_SETTINGS | {"circuit": path, "qubits": 2, "control": control}
    del settings["layers"]
    expected = train(out=tmp_path / "uninterrupted", **settings)
    assert expected.record.circuit.inputs == tuple(f"_x_{index}_" for index in range(12))
    with pytest.raises(KeyboardInterrupt):
        train(out=tmp_path / "interrupted", observer=InterruptingObserver(), **settings)
    path.unlink()
    assert_runs_equal(train(out=tmp_path / "interrupted", resume=True), expected)
    loaded = load_run(tmp_path / "interrupted")
    assert loaded.evaluate(loaded.test_images()) == expected.result.test


def test_moved_dataset_is_accepted_and_changed_dataset_is_rejected(tmp_path):
    write_idx_files(tmp_path / "old", compress_idx_files(generate_idx_arrays()))
    write_idx_files(tmp_path / "other", compress_idx_files(generate_idx_arrays(seed=1)))
    run = train(dataset="mnist", data_dir=tmp_path / "old", out=tmp_path / "run", epochs=1)
    moved_directory = (tmp_path / "old").rename(tmp_path / "new")
    assert run.evaluate(run.test_images(data_dir=moved_directory)) == run.result.test
    with pytest.raises(InputError, match="differ from those that this run used"):
        run.test_images(data_dir=tmp_path / "other")


def test_newer_format_error_names_both_versions(run_copy):
    (run_copy / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match=r"run format 99.*up to format 2\. Upgrade"):
        load_run(run_copy)


@pytest.mark.parametrize("name", ["run.json", "weights.safetensors", "circuit.qpy"])
@pytest.mark.parametrize("corruption", ["truncated", "missing"])
def test_corrupt_or_missing_file_error_names_the_file(run_copy, name, corruption):
    path = run_copy / name
    if corruption == "truncated":
        path.write_bytes(path.read_bytes()[:200])
    else:
        path.unlink()
    with pytest.raises(InputError, match=name) as error_info:
        load_run(run_copy)
    assert "\n" not in str(error_info.value)
