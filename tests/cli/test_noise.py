"""The noise settings of `train`, `evaluate`, `forecast`, `submit` and `study`."""

import json

import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit_machine_learning.circuit.library import raw_feature_vector
from user_module import Net

from qhybrid import InputError, QuantumLayer, forecast, load_run, study, submit, train
from qhybrid.nn import DeviceNoise
from qhybrid.recipe import make_recipe
from qhybrid.reports.score_tables import build_summary_table
from qhybrid.reports.study_noise import build_noise_figures
from qhybrid.reports.study_tables import build_study_tables
from qhybrid.studies import load_study

SMALL_SETTINGS = {"qubits": 2, "layers": 1, "epochs": 1, "train_size": 100, "classes": "0,1"}
NOISE = "depolarizing=0.05,readout=0.1"


@pytest.fixture(scope="module")
def noisy_run(tmp_path_factory):
    return train(out=tmp_path_factory.mktemp("run"), noise=NOISE, noise_scale=2, **SMALL_SETTINGS)


def write_study_recipe(directory, text):
    settings = "".join(f"{name} = {json.dumps(value)}\n" for name, value in SMALL_SETTINGS.items())
    (path := directory / "grid.toml").write_text(settings + text)
    return path


def test_equivalent_noise_values_are_normalized():
    for value in (" Readout=1e-1, depolarizing=.05", {"readout": 0.1, "depolarizing": 0.05}):
        assert make_recipe({"noise": value}).noise == NOISE
    assert make_recipe({"noise": "None"}).noise is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"noise": "0.01"}, "CHANNEL=PROBABILITY"),
        ({"noise": "dephasing=0.1"}, "channels among"),
        ({"noise": "readout=nan"}, "from 0 to 1 for readout"),
        ({"noise": "readout=0.1,readout=0.2"}, "only once"),
        ({"noise": "readout=0.4", "noise_scale": 3}, "probability of 1.2"),
        ({"noise": NOISE, "model": "cnn"}, "has no circuit"),
        ({"noise": NOISE, "control": "classical"}, "has no circuit"),
        ({"noise": NOISE, "backend": "fake_fez"}, "already simulates noise"),
        ({"noise_scale": 2}, "does not apply without --noise"),
        ({"noise": NOISE, "idle_decay": True}, "without a simulated device"),
    ],
)
def test_invalid_or_ignored_settings_are_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        make_recipe(settings).require_consistent()


def test_evaluate_reports_the_noise_of_each_score(noisy_run, run_cli):
    def run_evaluation(*options):
        return json.loads(run_cli("evaluate", str(noisy_run.path), "--json", *options)[1])

    scaled_noise, saved_scores = "depolarizing=0.1,readout=0.2", run_evaluation()
    assert (saved_scores["noise"], saved_scores["loss"]) == (
        scaled_noise,
        noisy_run.result.test.loss,
    )
    assert scaled_noise in build_summary_table(noisy_run.record).to_markdown()
    assert run_evaluation("--noise", scaled_noise)["loss"] == pytest.approx(saved_scores["loss"])
    noiseless_scores = run_evaluation("--noise", "none")
    assert noiseless_scores["noise"] is None and noiseless_scores["loss"] != saved_scores["loss"]
    assert run_evaluation("--noise-scale", "0")["loss"] == noiseless_scores["loss"]
    assert run_evaluation("--backend", "fake_manila")["noise"] == "fake_manila"
    device_scores = run_evaluation("--backend", "fake_manila", "--noise-scale", "3", "--idle-decay")
    assert device_scores["noise"] == "fake_manila with gate errors × 3 and idle decay"
    with pytest.raises(InputError, match="does not apply without --noise"):
        load_run(noisy_run.path, noise="none", noise_scale=2)


def test_user_module_trains_and_loads_under_noise(tmp_path):
    run = train(Net(), out=tmp_path, classes="0,1", epochs=1, train_size=100, noise="readout=0.25")
    noisy_run, noiseless_run = (
        load_run(tmp_path, model=Net(), noise=noise) for noise in (None, "none")
    )
    assert noisy_run.evaluate().loss == pytest.approx(run.result.test.loss)
    assert (noisy_run.noise, noiseless_run.noise) == ("readout=0.25", None)
    angles = torch.rand(3, 2)
    expected = noiseless_run.model[1].circuit(angles) * torch.tensor([0.5, 0.5, 0.25])
    torch.testing.assert_close(noisy_run.model[1].circuit(angles), expected)


def test_noise_scale_multiplies_the_error_rates_of_a_target(tmp_path):
    runs = [
        train(out=tmp_path / str(scale), target="fake_manila", noise_scale=scale, **SMALL_SETTINGS)
        for scale in (1, 10)
    ]
    assert runs[0].result.test.loss != runs[1].result.test.loss
    assert load_run(runs[1].path).noise is None
    signal, scaled_signal = (
        DeviceNoise(runs[0].model.quantum, "fake_manila", None, noise_scale).signal
        for noise_scale in (1, 3)
    )
    torch.testing.assert_close(scaled_signal[0].log(), 3 * signal[0].log(), rtol=0.05, atol=0)


def test_each_noise_setting_is_a_separate_simulated_submission(noisy_run):
    def run_submission(**options):
        return submit(noisy_run, backend="fake_manila", samples=20, shots=256, **options)

    options = [{}, {"noise_scale": 1}, {"noise_scale": 50}, {"idle_decay": True}]
    default_outcome, _, scaled_outcome, _ = outcomes = [
        run_submission(**noise_options) for noise_options in options
    ]
    names = [outcome.build_summary()["submission"] for outcome in outcomes]
    assert names[0] == names[1] and len(set(names)) == 3
    assert abs(scaled_outcome.outputs).mean() < 0.8 * abs(default_outcome.outputs).mean()
    assert scaled_outcome.build_summary()["forecast"]["noise_scale"] == 50
    assert forecast(noisy_run, "fake_manila", noise_scale=50).noise_scale == 50
    with pytest.raises(InputError, match="does not apply to the real device"):
        submit(noisy_run, backend="ibm_fez", noise_scale=2)


def build_pooling_circuit():
    circuit = QuantumCircuit(2, 1)
    circuit.ry(Parameter("x"), 0)
    circuit.measure(0, 0)
    with circuit.if_test((0, 1)):
        circuit.ry(2.0, 1)
    return circuit


@pytest.mark.parametrize("circuit", [raw_feature_vector(4), build_pooling_circuit()])
def test_amplitude_encoding_and_deferred_measurement_are_submitted_once(circuit, tmp_path):
    layer = QuantumLayer(circuit, circuit.parameters)
    inputs = torch.tensor([[1.0, -2, 0, 4], [3, 1, 1, 0]])[:, : circuit.num_parameters]
    for _ in range(2):
        outcome = submit(layer, inputs, backend="fake_manila", out=tmp_path, shots=8192)
    torch.testing.assert_close(outcome.outputs, layer(inputs).detach(), atol=0.08, rtol=0)
    assert len(list((tmp_path / "jobs").glob("[!.]*"))) == 1


def test_study_evaluates_one_noiseless_run_at_each_strength(tmp_path):
    noise_values = ["none", NOISE, "depolarizing=0.1,readout=0.2"]
    recipe = write_study_recipe(
        tmp_path, f"seed = [1, 2]\ncontrols = false\nnoise = {noise_values}"
    )
    assert study(recipe, tmp_path / "study").cells_run == 6 + 4
    next((tmp_path / "study/evaluations").iterdir()).write_text("{")
    resumed = study(recipe, tmp_path / "study")
    assert (resumed.cells_run, resumed.cells_reused, resumed.cells_failed) == (1, 9, 0)

    result = load_study(tmp_path / "study")
    noiseless_row, row, _ = result.record.rows
    run = load_run(result.get_run_directory(noiseless_row.cells[0]).path, noise=NOISE)
    scores = result.read_test_scores(row.evaluations["trained without noise"])
    assert scores[1].loss == pytest.approx(run.evaluate().loss)
    [table] = [
        candidate for candidate in build_study_tables(result) if "under noise" in candidate.title
    ]
    assert len(table.rows) == 3
    [plot] = build_noise_figures(result)
    assert "depolarizing + readout strength" in plot.title and plot.render_files()["png"]


@pytest.mark.parametrize(
    ("text", "cell_count"),
    [
        # The classical control and the run without noise are shared by both scales.
        ('noise = "readout=0.1"', 2 * 3 + 1 + 1 + 2),
        ('backend = "fake_manila"\ncontrols = false', 2 + 1 + 2),
        ('target = "fake_manila"\ncontrols = false', 2 + 1 + 4),
    ],
)
def test_study_has_noise_scale_as_an_axis(text, cell_count, tmp_path):
    recipe = write_study_recipe(tmp_path, f"seed = [1]\nnoise-scale = [1, 4]\n{text}")
    result = study(recipe, tmp_path / "study")
    assert (result.cells_run, result.cells_failed) == (cell_count, 0)
    [plot] = build_noise_figures(result)
    assert "noise scale" in plot.title
