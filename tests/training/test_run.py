import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from sklearn.datasets import load_digits

from qhybrid import InputError, load_run, train
from qhybrid.cli import main
from qhybrid.data import loading
from qhybrid.data.inputs import InputSamples

SMALL_SETTINGS = {"encoder": "pca", "qubits": 2, "layers": 1, "lr": 0.05}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(out=tmp_path_factory.mktemp("run"), classes="3,8", epochs=3, **SMALL_SETTINGS)


def write_archive(path):
    digits = load_digits(n_class=2)
    path.parent.mkdir(exist_ok=True)
    x, y = digits.images.astype(np.uint8), digits.target
    np.savez(path, x_train=x[:100], y_train=y[:100], x_test=x[90:130], y_test=y[90:130])
    return path


def test_stored_indices_select_the_test_images_without_the_splitter(run, monkeypatch):
    monkeypatch.setattr(loading, "split_dataset", None)
    indices = load_file(run.path / "split.safetensors")["test"]
    np.testing.assert_array_equal(
        load_run(run.path).test_images().pixels[:, 0], load_digits().images[indices]
    )


def test_indices_outside_the_dataset_are_rejected(tmp_path):
    train(out=tmp_path, classes="3,8", epochs=1, **SMALL_SETTINGS)
    indices = load_file(tmp_path / "split.safetensors")
    save_file(indices | {"test": indices["test"] + 5000}, tmp_path / "split.safetensors")
    with pytest.raises(InputError, match="differ from those that this run used"):
        load_run(tmp_path).test_images()


def test_predict_accepts_an_array_of_samples(run):
    pixels = run.test_images().pixels
    expected = [run.classes[index] for index in run.model(pixels).argmax(1)]
    for samples in (pixels, pixels[:, 0].numpy(), pixels.movedim(1, -1).double()):
        assert [prediction.label for prediction in run.predict(samples)] == expected
    with pytest.raises(InputError, match=r"\(n, 1, 8, 8\), got \(2, 64\)"):
        run.predict(torch.zeros(2, 64))
    with pytest.raises(InputError, match="to be a path, got list"):
        run.predict([1, 2])
    with pytest.raises(InputError, match="got InputSamples"):
        run.predict(InputSamples(pixels, [""] * len(pixels), []), "image.png")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"backend": 3}, "backend"),
        ({"shots": 0}, "shots to be an integer of at least 1"),
        ({"shots": 8, "seed": "1"}, "seed to be an integer"),
    ],
)
def test_load_run_rejects_invalid_arguments(run, arguments, message):
    with pytest.raises(InputError, match=message):
        load_run(run.path, **arguments)


def test_overlap_of_predefined_splits_is_reported_and_moved_data_resumes(tmp_path, capsys):
    archive, output_directory = write_archive(tmp_path / "old" / "data.npz"), tmp_path / "run"
    with pytest.warns(UserWarning, match="10 of the 40 test samples are identical"):
        train(dataset=archive, out=output_directory, epochs=1, **SMALL_SETTINGS)
    moved_directory = archive.parent.rename(tmp_path / "new")
    resume_arguments = [
        "train",
        "--resume",
        "--out",
        str(output_directory),
        "--epochs",
        "2",
        "--json",
    ]
    with pytest.raises(SystemExit):
        main(resume_arguments)
    assert "Set --data-dir to its new location" in capsys.readouterr().err
    main([*resume_arguments, "--data-dir", str(moved_directory)])
    output = capsys.readouterr()
    assert "Warning: 10 of the 40" in output.err
    assert json.loads(output.out)["warnings"][0].startswith("10 of the 40")
    assert load_run(output_directory).evaluate() == load_run(output_directory).result.test


def test_collapsed_run_emits_and_records_warning(tmp_path):
    with pytest.warns(UserWarning, match="collapsed.*saturated"):
        train(out=tmp_path, qubits=2, layers=1, epochs=1, lr=1)
    assert "collapsed" in load_run(tmp_path).result.warnings[0]


def test_documented_subpackages_are_attributes_of_the_package():
    code = (
        "import qhybrid; print(qhybrid.circuits.brickwork(2, 1).num_qubits, hasattr(qhybrid, 'x'))"
    )
    code += "; qhybrid.jobs.submissions, qhybrid.search.search, qhybrid.training.Observer"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
        "2",
        "False",
    ]


def test_run_trained_with_triton_is_loaded_on_the_cpu_engine(run, tmp_path):
    path = shutil.copytree(run.path, tmp_path / "run") / "run.json"
    path.write_text(path.read_text().replace('"backend": "auto"', '"backend": "triton"'))
    loaded = load_run(path.parent)
    assert (loaded.record.recipe.backend, loaded.model.quantum.backend) == ("triton", "auto")
    assert loaded.evaluate() == run.result.test
