import csv
import json
import shlex
from dataclasses import replace

import pytest

from qhybrid import InputError, load_run, train
from qhybrid.circuits import Design
from qhybrid.cli import main
from qhybrid.recipe import SearchRecipe
from qhybrid.search import (
    Search,
    TrialSaved,
    TrialSchema,
    count_two_qubit_gates,
    load_search,
    search,
)
from qhybrid.search import trial as trial_module

TRAINING_SETTINGS = {
    "classes": "3,8",
    "train_size": 60,
    "epochs": 2,
    "window": 2,
    "channels": "2,2",
}
SEARCH_SETTINGS = TRAINING_SETTINGS | {"layers": 2, "trials": 11}


@pytest.fixture(scope="module")
def finished_search(tmp_path_factory):
    return search(tmp_path_factory.mktemp("search"), **SEARCH_SETTINGS)


@pytest.fixture
def trained_designs(monkeypatch):
    """The designs that are trained in this process, as opposed to read from the cache."""
    designs, run_trial = [], trial_module.run_trial

    def record_and_run_trial(design, *arguments):
        designs.append(str(design))
        return run_trial(design, *arguments)

    monkeypatch.setattr(trial_module, "run_trial", record_and_run_trial)
    return designs


def test_training_best_circuit_reproduces_its_validation_loss(finished_search, tmp_path):
    trials = finished_search.record.trials
    assert [trial.reward for trial in trials] == [-trial.validation_loss for trial in trials]
    assert finished_search.best.validation_loss == min(trial.validation_loss for trial in trials)
    run = train("hqcc", out=tmp_path, circuit=finished_search.best_circuit, **TRAINING_SETTINGS)
    assert run.result.validation.loss == pytest.approx(
        finished_search.best.validation_loss, rel=1e-4
    )


def test_search_directory_contains_record_csv_and_front_circuits(finished_search):
    assert load_search(finished_search.path) == finished_search
    with (finished_search.path / "trials.csv").open() as file:
        # A design that starts with a minus sign is marked as text for spreadsheets.
        rows = [row | {"design": row["design"].lstrip("'")} for row in csv.DictReader(file)]
    assert tuple(TrialSchema(**row).to_record() for row in rows) == finished_search.record.trials
    assert all(
        finished_search.get_front_circuit_path(trial).exists() for trial in finished_search.front
    )


def test_front_contains_only_non_dominated_trials(finished_search):
    points = [(9, 0.8), (0, 0.6), (4, 0.8), (4, 0.7), (20, 0.9), (30, 0.9), (2, 0.5)]
    trials = [
        replace(finished_search.best, two_qubit_gates=gate_count, validation_accuracy=accuracy)
        for gate_count, accuracy in points
    ]
    front = Search(finished_search.path, replace(finished_search.record, trials=trials)).front
    assert front == [trials[1], trials[2], trials[4]]


def test_resumed_search_has_same_trials_and_trains_each_design_once(
    finished_search, trained_designs, tmp_path
):
    def interrupt_after_two_trials(event):
        if isinstance(event, TrialSaved) and len(event.search.record.trials) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        search(tmp_path, observer=interrupt_after_two_trials, **SEARCH_SETTINGS | {"trials": 4})
    assert len(load_search(tmp_path).record.trials) == 2
    assert search(tmp_path).record.trials == finished_search.record.trials[:4]
    assert search(tmp_path, trials=11).record == finished_search.record
    assert trained_designs == [trial.design for trial in finished_search.record.trials]


def test_reward_with_target_includes_routed_gate_penalty(tmp_path):
    result = search(
        tmp_path, **SEARCH_SETTINGS | {"trials": 2, "target": "fake_fez", "gate_cost": 0.5}
    )
    for trial in result.record.trials:
        assert trial.reward == pytest.approx(-trial.validation_loss - 0.5 * trial.two_qubit_gates)

    # A cycle of four qubits cannot be embedded in a heavy-hex lattice without SWAP gates.
    ring = Design.parse("-/ry/cx -/ry/cx -/ry/cx -/ry/cx\n-/ry/h -/ry/h -/ry/h -/ry/h").function()
    assert count_two_qubit_gates(ring, "fake_fez") > count_two_qubit_gates(ring, None) == 4


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"lr": 0.5}, "started with lr = 0.005"),
        ({"controller": "mlp"}, "started with controller = lstm"),
        ({"trials": 3}, "at least 11"),
    ],
)
def test_resuming_with_changed_settings_raises_and_preserves_search(
    finished_search, overrides, message
):
    with pytest.raises(InputError, match=message):
        search(finished_search.path, **overrides)
    assert load_search(finished_search.path) == finished_search


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"window": 8}, "8×8 window is larger than its 7×7 map"),
        ({"window": 1}, "window of at least 2"),
        ({"classes": "3,12"}, "Invalid classes.*got '12'"),
        ({"target": "fake_unknown"}, "No calibration is bundled for 'fake_unknown'"),
        ({"model": "cnn"}, "Invalid model: expected 'hqcc'; got 'cnn'.$"),
        ({"ansatz": "random"}, "designs the circuit itself"),
        ({"control": "classical"}, "no design to search for"),
        ({"workers": 0}, "Invalid workers"),
    ],
)
def test_invalid_settings_raise_before_directory_is_created(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        search(tmp_path / "search", **SEARCH_SETTINGS | overrides)
    assert not (tmp_path / "search").exists()


def test_nonempty_directory_and_newer_format_are_rejected(finished_search, tmp_path):
    (tmp_path / "notes.txt").write_text("unrelated")
    with pytest.raises(InputError, match="not an empty directory"):
        search(tmp_path, **SEARCH_SETTINGS)
    record = json.loads((finished_search.path / "search.json").read_text())
    (tmp_path / "search.json").write_text(json.dumps(record | {"format": 99}))
    with pytest.raises(InputError, match=r"search format 99.*Upgrade"):
        search(tmp_path)


def test_printed_command_reproduces_best_trial(tmp_path, capsys):
    options = "--classes 3,8 --train-size 60 --epochs 2 --window 2 --layers 2 --seed 5 --simam"
    main(["search", *options.split(), "--trials=2", "--workers=1", f"--out={tmp_path / 'a b'}"])
    _, *arguments = shlex.split(capsys.readouterr().out.splitlines()[-1])
    main([*arguments, "--out", str(tmp_path / "run")])
    expected = load_search(tmp_path / "a b").best.validation_loss
    assert load_run(tmp_path / "run").result.validation.loss == pytest.approx(expected, rel=1e-4)


def test_new_setting_changes_a_cache_key_only_when_it_is_set():
    class ExtendedRecipe(SearchRecipe):
        momentum: float = 0.9

    assert ExtendedRecipe().dump_for_key(()) == SearchRecipe().dump_for_key(())
    assert ExtendedRecipe(momentum=0.5).dump_for_key(()) != SearchRecipe().dump_for_key(())
