import csv
import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from qiskit.quantum_info import Statevector
from sklearn.datasets import load_digits
from sklearn.metrics import precision_recall_fscore_support

from qhybrid import InputError, report, study, train
from qhybrid.circuits import angle_embedding, strongly_entangling
from qhybrid.cli import main
from qhybrid.reports.inspection import inspect_run
from qhybrid.reports.inspection_figures import compute_correlations
from qhybrid.reports.score_tables import build_class_table
from qhybrid.search import search
from qhybrid.training import Scores

CLASS_NAMES = np.array(["<b>", "=1+1", "a_b%", "$\\oops$"])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    digits = load_digits(n_class=4)
    dataset = digits.images, CLASS_NAMES[digits.target]
    return train(dataset=dataset, out=tmp_path_factory.mktemp("run"), qubits=3, layers=2, epochs=6)


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.urls = set(), set(), []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.add(text)


def test_run_report_is_self_contained_and_escapes_class_names(run, capsys):
    main(["report", str(run.path), "--json"])
    path = Path(json.loads(capsys.readouterr().out)["report"])
    page = ParsedPage(path)
    assert page.texts >= {"Occlusion maps", "PCA of each stage", "Efficiency", "ROC curves"}
    assert page.texts >= set(CLASS_NAMES)
    assert "b" not in page.tags and all(url.startswith("data:") for url in page.urls)
    for extension, signature in (("png", b"\x89PNG"), ("pdf", b"%PDF")):
        figure_paths = path.parent.glob(f"figures/*.{extension}")
        assert [figure_path.read_bytes()[:4] for figure_path in figure_paths] == [signature] * 8

    csv_text, markdown, latex = (
        (path.parent / f"tables/by-class.{extension}").read_text("utf-8")
        for extension in ("csv", "md", "tex")
    )
    assert all(text in markdown for text in (r"\<b\>", r"a\_b%", r"\$\\oops\$"))
    assert all(text in latex for text in (r"\textless{}b", r"a\_b\%", r"\$\textbackslash{}o"))
    rows = list(csv.reader(csv_text.splitlines()))[1:]
    assert rows[2][0] == "'=1+1"
    test_samples = run.test_images()
    precision, recall, f1, _ = precision_recall_fscore_support(
        test_samples.labels, run.model(test_samples.pixels).argmax(1), average=None
    )
    actual = np.array([row[2:] for row in rows], float) / 100
    np.testing.assert_allclose(actual, np.transpose([recall, precision, f1]), atol=1e-4)


def test_class_table_shows_dash_for_undefined_metrics():
    scores = Scores(0.75, 0, 4, confusion=((3, 0, 0), (1, 0, 0), (0, 0, 0)))
    assert build_class_table(scores, "abc").rows == [
        ["a", "3", "100.00", "75.00", "85.71"],
        ["b", "1", "0.00", "–", "0.00"],
        ["c", "0", "–", "–", "–"],
    ]


def test_layer_outputs_and_correlations_match_statevector_and_numpy(run):
    test_samples, model = run.test_images(), run.model
    layer_outputs = inspect_run(run, test_samples).layer_outputs
    angles = model.encoder(test_samples.pixels[:1])[0].tolist()
    weights = model.quantum.weight.tolist()
    for layer_count in range(3):
        circuit = angle_embedding(3).assign_parameters(angles)
        ansatz = strongly_entangling(3, layer_count).assign_parameters(weights[: 9 * layer_count])
        circuit.compose(ansatz, inplace=True)
        expected = [Statevector(circuit).probabilities([qubit]) @ [1, -1] for qubit in range(3)]
        np.testing.assert_allclose(layer_outputs[layer_count, 0], expected, atol=1e-5)
    final_outputs = layer_outputs[-1]
    np.testing.assert_allclose(compute_correlations(final_outputs), np.corrcoef(final_outputs.T))


def test_occlusion_map_equals_output_change_for_one_occluded_pixel(run):
    inspection = inspect_run(run, run.test_images())
    images = torch.tensor(inspection.images[:1]).repeat(2, 1, 1, 1)
    images[1, 0, 2, 5] = images[0].median()
    original, occluded = run.model.quantum(run.model.encoder(images)).detach()
    actual = inspection.occlusion_maps[0, :, 2, 5]
    np.testing.assert_allclose(actual, abs(occluded - original), atol=1e-5)


def test_study_report_shows_differences_verdicts_and_figure_titles(tmp_path):
    (recipe_path := tmp_path / "grid.toml").write_text(
        "seed = [1, 2]\nepochs = 1\nqubits = 2\nlayers = 1\ntrain-size = 60\n"
        '[[table]]\nname = "<i>"\n'
        '[[table]]\nsimam = [true, false]\nclasses = ["0,1", "2,3"]\ncontrols = false\n'
        '[[table]]\nname = "Subsets"\ntrain-share = [0.5, 0.7, 1]\ncontrols = false'
    )
    result = study(recipe_path, tmp_path / "study")
    page, row = ParsedPage(report(result.path)), result.record.rows[0]
    compared_cells = row.cells, row.controls["classical"]
    difference = result.compute_difference(*compared_cells)
    has_collapsed = any(
        record.result.warnings
        for cells in compared_cells
        for record in result.read_finished_records(cells).values()
    )
    assert page.texts >= {
        f"{100 * difference.mean:+.2f}".replace("-", "−"),
        difference.verdict + " †" * has_collapsed,
        "simam on minus off",
        "<i>: model against controls",
        "Results: AUC, %",
        "Subsets: accuracy by train share",
    }


def test_search_report_marks_best_trial(tmp_path):
    result = search(tmp_path, window=2, layers=1, channels="2,2", epochs=1, train_size=60, trials=3)
    assert f"{result.best.number} (best reward)" in ParsedPage(report(result.path)).texts


def test_report_rejects_empty_directory(tmp_path):
    with pytest.raises(InputError, match="contains no run, search or study"):
        report(tmp_path)
