import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits, load_wine

from qhybrid import load_run

SMALL_OPTIONS = ["--qubits=3", "--layers=1", "--epochs=8", "--lr=0.01", "--out=run", "--json"]


@pytest.fixture(autouse=True)
def use_empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_csv(path, header, rows, **dialect):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([header, *rows])


def test_run_trained_on_feature_table_predicts_reordered_table_and_evaluates_moved_table(run_cli):
    wine, class_names = load_wine(), np.array(["=1+1", "<b>", "rosé"])
    rows = [[*row, label] for row, label in zip(wine.data, class_names[wine.target], strict=True)]
    write_csv("wine.csv", [*wine.feature_names, "grape"], rows)
    status, stdout, stderr = run_cli("train", "--dataset", "wine.csv", *SMALL_OPTIONS)
    training_result = json.loads(stdout)
    assert "Labels from grape, and 13 features" in stderr
    assert (
        training_result["test_balanced_accuracy"] > 0.85 > 0.45 > training_result["test_majority"]
    )
    loaded_run = load_run("run")
    training_features = loaded_run.splits().train.pixels.double()
    np.testing.assert_allclose(loaded_run.record.data.pixels.mean, training_features.mean(0))
    np.testing.assert_allclose(
        loaded_run.record.data.pixels.deviation, training_features.std(0, correction=0)
    )

    Path("wine.csv").rename("moved.csv")
    write_csv("new.tsv", wine.feature_names[::-1], wine.data[::20, ::-1], delimiter="\t")
    for _ in range(2):
        status, stdout, _ = run_cli(
            "predict", "run", "new.tsv", "--csv", "predictions.csv", "--json"
        )
    predictions = json.loads(stdout)["predictions"]
    expected = loaded_run.model(torch.tensor(wine.data[::20])).argmax(1)
    assert [entry["label"] for entry in predictions] == [
        loaded_run.classes[index] for index in expected
    ]
    assert (status, predictions[1]["source"]) == (0, "new.tsv:3")
    saved_rows = list(csv.DictReader(Path("predictions.csv").read_text("utf-8").splitlines()))
    assert (saved_rows[0]["label"], float(saved_rows[0]["p(=1+1)"])) == (
        "'=1+1",
        predictions[0]["probability"],
    )

    assert (
        "not a file of predictions" in run_cli("predict", "run", "new.tsv", "--csv", "new.tsv")[2]
    )
    assert "Set --data-dir to its new location" in run_cli("evaluate", "run")[2]
    evaluation = json.loads(run_cli("evaluate", "run", "--data-dir", "moved.csv", "--json")[1])
    assert evaluation["accuracy"] == training_result["test_accuracy"]
    assert "needs images" in run_cli("train", "--dataset", "moved.csv", "--model", "hqcc")[2]


def test_images_and_pixel_tables_produce_equal_predictions(run_cli):
    run_cli("train", "--classes", "3,8", *SMALL_OPTIONS)
    digits = load_digits()
    for name, index in (("three", 3), ("eight", 8)):
        Image.fromarray(np.rint(digits.images[index] * 255 / 16).astype(np.uint8)).save(
            f"{name}.png"
        )
    write_csv(
        "rows.csv",
        ["label", *(f"pixel{index}" for index in range(64))],
        np.c_[[3, 8], digits.data[[3, 8]]],
    )
    status, stdout, stderr = run_cli(
        "predict", "run", "three.png", "eight.png", "rows.csv", "--json"
    )
    predictions = json.loads(stdout)["predictions"]
    assert (status, stderr, [entry["label"] for entry in predictions]) == (
        0,
        "",
        ["3", "8", "3", "8"],
    )
    assert predictions[0]["probability"] == pytest.approx(predictions[2]["probability"], abs=0.01)
    Image.new("L", (8, 8), 250).save("white.png")
    assert "far lighter than any training image" in run_cli("predict", "run", "white.png")[2]
    with pytest.warns(UserWarning, match="far lighter"):
        load_run("run").predict("white.png")
    Path("scan").write_bytes(Path("three.png").read_bytes())
    Path("rows.csv").unlink()
    Path("run").rename(".run")
    assert "as not images: 1, such as ./scan" in run_cli("predict", ".run", ".")[2]
