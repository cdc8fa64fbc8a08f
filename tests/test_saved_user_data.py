"""Format-1 runs, searches and studies retain their samples, although the readers have changed."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from leaky_datasets import write_leaky_datasets

from qhybrid import load_run, study, train
from qhybrid.search import load_search, search
from qhybrid.training import RunDirectory

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def saved_directory(tmp_path):
    shutil.copytree(
        Path(__file__).parent / "saved/user-data-format-1", tmp_path, dirs_exist_ok=True
    )
    return write_leaky_datasets(tmp_path)


@pytest.mark.parametrize("name", ["table-run", "image-run"])
def test_run_preserves_test_samples_and_scores_after_extension(saved_directory, name):
    run = load_run(saved_directory / name)
    test_samples = run.test_images(data_dir=saved_directory)
    logits, labels = RunDirectory(run.path).read_test_logits()
    assert torch.equal(test_samples.labels, labels)
    torch.testing.assert_close(run.model(test_samples.pixels), logits, atol=1e-4, rtol=0)

    train(out=run.path, resume=True, epochs=2, data_dir=saved_directory)
    assert json.loads((run.path / "run.json").read_text())["format"] == 2
    assert torch.equal(load_run(run.path).test_images().pixels, test_samples.pixels)


def test_new_run_reads_the_table_without_its_id_column(saved_directory):
    saved_run = load_run(saved_directory / "table-run")
    new_run = train(
        dataset=saved_directory / "table.csv",
        out=saved_directory / "new",
        epochs=1,
        encoder="pca",
        qubits=2,
    )
    assert saved_run.record.data.origin.columns == ("sample_id", "height", "width")
    assert new_run.record.data.origin.columns == ("height", "width")
    assert 2 not in saved_run.test_images(data_dir=saved_directory).labels  # the rare class
    assert 2 in new_run.test_images().labels
    assert len(saved_run.predict(saved_directory / "table.csv")) == 63


def test_search_reuses_its_trials(saved_directory):
    saved_record = load_search(saved_directory / "search").record
    extended_record = search(saved_directory / "search", data_dir=saved_directory, trials=2).record
    assert (extended_record.trials[:1], extended_record.data.sha256) == (
        saved_record.trials,
        saved_record.data.sha256,
    )
    assert len(list(saved_directory.glob("search/results/*"))) == 2


@pytest.mark.parametrize("is_corrupt", [False, True])
def test_study_reuses_saved_cell_and_runs_new_cell_on_same_data(saved_directory, is_corrupt):
    if is_corrupt:
        (saved_directory / "study/study.json").write_text("{")
    result = study(
        saved_directory / "study.toml", saved_directory / "study", control=["none", "classical"]
    )
    assert (result.cells_reused, result.cells_run) == (1, 1)
    assert (
        len({result.read_finished_records(row.cells)[1].data.sha256 for row in result.record.rows})
        == 1
    )
