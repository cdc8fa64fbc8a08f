"""Compatibility with the fixtures in tests/saved. Add one for each format; never regenerate one."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from qhybrid import InputError, collect, load_run, study
from qhybrid.cli import main
from qhybrid.search import load_search, search
from qhybrid.studies import load_study

FIXTURE_DIRECTORY = Path(__file__).parent / "saved"


@pytest.fixture(params=sorted(path.name for path in FIXTURE_DIRECTORY.glob("format-*")))
def saved_directory(request, tmp_path):
    return shutil.copytree(FIXTURE_DIRECTORY / request.param, tmp_path / "saved")


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def test_saved_run_reproduces_recorded_scores(saved_directory):
    recorded_scores = json.loads((saved_directory / "run/run.json").read_text())["result"]["test"]
    scores = load_run(saved_directory / "run").evaluate()
    assert scores.accuracy == recorded_scores["accuracy"]
    assert scores.loss == pytest.approx(recorded_scores["loss"], rel=1e-4)


def test_saved_bits_decode_to_saved_results(saved_directory):
    [results_path] = saved_directory.glob("run/jobs/*/results.csv")
    expected_rows = read_csv_rows(results_path)
    results_path.unlink()
    outputs = collect(saved_directory / "run").outputs
    assert outputs[:, 0].tolist() == pytest.approx(
        [float(row["corrected_0"]) for row in expected_rows]
    )
    assert [row["prediction"] for row in read_csv_rows(results_path)] == [
        row["prediction"] for row in expected_rows
    ]


def test_truncated_bits_file_is_fetched_again(saved_directory):
    exact = collect(saved_directory / "run").result.exact
    [bits_path] = saved_directory.glob("run/jobs/*/bits-1.npz")
    bits_path.write_bytes(bits_path.read_bytes()[:1000])
    assert collect(saved_directory / "run").outputs.numpy() == pytest.approx(exact, abs=0.5)


def test_saved_study_reuses_all_cells(saved_directory):
    result = study(saved_directory / "study.toml", saved_directory / "study")
    assert (result.cells_run, result.cells_reused) == (0, 2)


def test_extended_search_reuses_saved_trials(saved_directory):
    saved_record = load_search(saved_directory / "search").record
    settings = saved_record.recipe.model_dump() | {"trials": len(saved_record.trials) + 1}
    assert search(saved_directory / "search", **settings).record.trials[:-1] == saved_record.trials
    assert len(list(saved_directory.glob("search/results/*"))) == len(saved_record.trials) + 1


@pytest.mark.parametrize("size_fraction", [0, 0.5])
@pytest.mark.parametrize(
    ("pattern", "load"),
    [
        ("run/run.json", load_run),
        ("run/weights.safetensors", load_run),
        ("run/circuit.qpy", load_run),
        ("run/jobs/*/ledger.json", collect),
        ("run/jobs/*/arrays.npz", collect),
        ("study/study.json", load_study),
        ("search/search.json", load_search),
    ],
)
def test_truncated_file_raises_error_with_file_name(saved_directory, pattern, load, size_fraction):
    [path] = saved_directory.glob(pattern)
    path.write_bytes(path.read_bytes()[: int(size_fraction * path.stat().st_size)])
    with pytest.raises(InputError, match=path.name):
        load(saved_directory / Path(pattern).parts[0])


@pytest.mark.parametrize(("name", "load"), [("search", load_search), ("study", load_study)])
def test_format_2_record_is_rewritten_byte_for_byte(tmp_path, name, load):
    original_path = FIXTURE_DIRECTORY / "format-2" / name / f"{name}.json"
    copy_path = Path(shutil.copy(original_path, tmp_path))
    loaded = load(tmp_path)
    copy_path.unlink()
    loaded.write_record()
    assert copy_path.read_bytes() == original_path.read_bytes()


def test_only_format_1_study_with_pending_cells_warns_of_data_rules(saved_directory, capsys):
    study_directory = saved_directory / "study"
    is_format_1 = json.loads((study_directory / "study.json").read_text())["format"] == 1
    arguments = ["study", f"{study_directory}.toml", f"--out={study_directory}", "--workers=1"]
    main(arguments)
    assert "format 1" not in capsys.readouterr().err
    main([*arguments, "--epochs=1"])
    assert capsys.readouterr().err.count("use a new --out") == is_format_1
