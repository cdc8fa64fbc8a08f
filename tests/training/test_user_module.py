import json

import numpy as np
import pytest
import torch
from ibm_fixtures import ibm, no_account, start_python  # noqa: F401
from observers import InterruptingObserver
from sklearn.datasets import load_digits
from user_module import Net

from qhybrid import InputError, QuantumLayer, load_run, report, submit, train, transpile
from qhybrid.models.controls import apply_control

DIGITS = load_digits(n_class=2)
DATA = DIGITS.images[:, None] / 16, np.array(["zero", "one"])[DIGITS.target]
SETTINGS = {"epochs": 5, "lr": 0.02, "batch_size": 32}
COLLECT_SCRIPT = """
import json, user_module, qhybrid
print(json.dumps(qhybrid.collect(sys.argv[1], model=user_module.Net()).build_summary()))
"""


def build_module():
    torch.manual_seed(0)
    return Net()


def test_module_trains_submits_and_is_collected_in_a_new_process(tmp_path, ibm):  # noqa: F811
    run = train(module := build_module(), DATA, out=tmp_path, **SETTINGS)
    assert (run.model, run.classes, run.record.quantum_parameters) == (module, ("one", "zero"), 4)
    assert run.result.test.accuracy > 0.95
    assert load_run(tmp_path, model=Net()).evaluate() == run.result.test
    assert load_run(tmp_path, model=Net(), backend="aer", shots=9).model.circuit.shots == 9
    with pytest.raises(InputError, match="a run stores no code"):
        load_run(tmp_path)

    assert transpile(run, "ibm_manila", seeds=1)["two_qubit_gates"] == 1
    submit(run, backend="ibm_manila", samples=15, shots=256)
    with start_python(COLLECT_SCRIPT, tmp_path) as process:
        stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    scores = json.loads(stdout)
    assert (scores["scored_samples"], len(ibm.jobs)) == (15, 1)
    assert scores["accuracy"] > 0.9
    page = report(tmp_path).read_text("utf-8")
    assert "ibm_manila" in page and "Confusion matrix" in page and "omitted" in page


@pytest.mark.parametrize(
    ("control", "quantum_weight_count"), [("classical", 0), ("frozen", 0), ("no-entanglement", 4)]
)
def test_control_trains_a_copy_of_the_module(tmp_path, control, quantum_weight_count):
    run = train(module := build_module(), DATA, out=tmp_path, control=control, **SETTINGS)
    torch.testing.assert_close(module.state_dict(), build_module().state_dict())
    assert run.record.quantum_parameters == quantum_weight_count
    assert load_run(tmp_path, model=Net()).evaluate() == run.result.test
    if control == "frozen":
        assert torch.equal(run.model.circuit.weight, module.circuit.weight)
    if control == "no-entanglement":
        assert run.model.circuit.function.circuit.num_nonlocal_gates() == 0


def test_resumed_noisy_module_equals_uninterrupted_run(tmp_path):
    settings = SETTINGS | {"epochs": 2, "shots": 8, "classes": "0,1", "shift": 1}
    uninterrupted = train(build_module(), "digits", out=tmp_path / "uninterrupted", **settings)
    with pytest.raises(KeyboardInterrupt):
        train(
            build_module(),
            "digits",
            out=tmp_path / "run",
            observer=InterruptingObserver(),
            **settings,
        )
    resumed = train(Net(), out=tmp_path / "run", resume=True)
    torch.testing.assert_close(
        resumed.model.state_dict(), uninterrupted.model.state_dict(), atol=0, rtol=0
    )


def test_float64_module_with_batch_norm_and_in_place_input_scaling_trains(tmp_path):
    class Scaling(torch.nn.Module):
        def forward(self, rows):
            return rows.div_(16)

    torch.manual_seed(0)
    module = torch.nn.Sequential(Scaling(), torch.nn.BatchNorm1d(64), torch.nn.Linear(64, 2))
    x, y = DIGITS.data, 2 * DIGITS.target - 1
    run = train(module.double(), (x, y), out=tmp_path, epochs=5, lr=0.02, batch_size=251)
    assert run.record.data.train_samples == 252
    assert np.mean(np.unique(y)[module(torch.tensor(x)).argmax(1)] == y) > 0.9
    assert run.evaluate(run.splits().validation).loss == run.result.validation.loss


def test_registered_model_accepts_arrays_with_explicit_test_split(tmp_path):
    x, y = DIGITS.data, DIGITS.target
    run = train("sim-hvqc", (x[:300], y[:300]), test=(x[300:], y[300:]), out=tmp_path, epochs=3)
    assert torch.equal(load_run(tmp_path).test_images().pixels, torch.tensor(x[300:]).float())
    assert run.result.test.accuracy > 0.9
    with pytest.raises(InputError, match="differ from those that this run used"):
        train("sim-hvqc", (x, y), out=tmp_path, resume=True)


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        ((DATA[0], np.arange(360) % 3), {}, r"a logit for each of 3 classes.*got \(2, 2\)"),
        ((DIGITS.data, DATA[1]), {}, r"failed on a batch of shape \(2, 64\)"),
        ((DATA[0], DATA[1][1:]), {}, "one label for each of 360"),
        (DATA, {"qubits": 3}, "qubits = 3 does not apply to a user-defined module"),
    ],
)
def test_incompatible_module_is_rejected_before_directory_is_created(
    tmp_path, data, settings, message
):
    with pytest.raises(InputError, match=message):
        train(build_module(), data, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_control_rejects_module_with_trained_weights(tmp_path):
    train(module := build_module(), DATA, out=tmp_path / "model", epochs=1)
    with pytest.raises(InputError, match="weights of a finished run"):
        train(module, DATA, out=tmp_path / "control", control="classical")
    module.load_state_dict(build_module().state_dict())
    assert train(module, DATA, out=tmp_path / "control", control="classical", epochs=1).history


def test_control_preserves_shots_gradient_and_seed():
    layer = QuantumLayer(
        build_module().circuit.function, shots=9, gradient="parameter-shift", seed=3
    )
    control = apply_control(layer, "no-entanglement")
    assert (control.shots, control.gradient, control.seed) == (9, "parameter-shift", 3)


def test_module_record_omits_architecture_settings(tmp_path):
    train(build_module(), DATA, out=tmp_path, epochs=1, lr=0.02)
    recipe = json.loads((tmp_path / "run.json").read_text())["recipe"]
    assert recipe.keys().isdisjoint({"qubits", "layers", "simam", "ansatz", "encoder", "backend"})
    assert (recipe["model"], recipe["lr"]) == ("module", 0.02)


@pytest.mark.parametrize("encoder", ["mlp", "pca", None])
def test_loaded_model_preserves_its_preprocessing_when_trained_further(tmp_path, encoder):
    settings = {"encoder": encoder, "qubits": 3, "layers": 1} if encoder else {}
    model, data = "sim-hvqc" if encoder else build_module(), {"dataset": "digits", "classes": "0,1"}
    first_run = train(model, out=tmp_path / "first", epochs=2, lr=0.01, **data, **settings)

    def load_model():
        return load_run(first_run.path, model=None if encoder else Net()).model

    train(load_model(), out=tmp_path / "second", epochs=1, lr=1e-9, seed=1, **data)
    second_run, pixels = (
        load_run(tmp_path / "second", model=load_model()),
        first_run.test_images().pixels,
    )
    torch.testing.assert_close(second_run.model(pixels), first_run.model(pixels), atol=1e-4, rtol=0)


def test_further_training_preserves_the_test_split_of_the_first_run(tmp_path):
    settings = {"dataset": "digits", "epochs": 1, "train_size": 100}
    first_run = train("cnn", out=tmp_path / "first", seed=7, **settings)
    second_run = train(load_run(first_run.path).model, out=tmp_path / "second", **settings)
    third_run = train(second_run.model, out=tmp_path / "third", seed=3, **settings)
    explicit_seed_run = train(third_run.model, out=tmp_path / "explicit", test_seed=1, **settings)

    expected = first_run.splits().indices.test.tolist()
    assert second_run.splits().indices.test.tolist() == expected
    assert third_run.splits().indices.test.tolist() == expected
    assert explicit_seed_run.splits().indices.test.tolist() != expected


@pytest.mark.parametrize("factor", [255, 1 / 255])
def test_further_training_rejects_images_of_another_range(tmp_path, factor):
    images = torch.rand(30, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(30) % 2
    first_run = train("cnn", (images, labels), out=tmp_path / "first", epochs=1)
    with pytest.raises(InputError, match="their pixel range differs"):
        train(first_run.model, (images * factor, labels), out=tmp_path / "second", epochs=1)
    assert not (tmp_path / "second").exists()


def test_lazy_module_resumes_to_the_weights_of_an_uninterrupted_run(tmp_path):
    def build_lazy_module():
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.LazyLinear(2))

    expected = train(build_lazy_module(), DATA, out=tmp_path / "uninterrupted", epochs=2, lr=0.02)
    train(build_lazy_module(), DATA, out=tmp_path / "run", epochs=1, lr=0.02)
    resumed = train(build_lazy_module(), DATA, out=tmp_path / "run", epochs=2, resume=True)
    torch.testing.assert_close(
        resumed.model.state_dict(), expected.model.state_dict(), atol=0, rtol=0
    )


def test_layers_of_a_module_draw_independent_shots_under_one_seed(tmp_path):
    def build_two_layer_module():
        function = build_module().circuit.function
        layers = [QuantumLayer(function, initial_weights=torch.ones(4)) for _ in range(2)]
        return torch.nn.Sequential(
            layers[0], torch.nn.Linear(3, 2), layers[1], torch.nn.Linear(3, 2)
        )

    train(build_two_layer_module(), (DIGITS.data[:, 19:21], DATA[1]), out=tmp_path, epochs=1)
    model, angles = (
        load_run(tmp_path, model=build_two_layer_module(), shots=16, seed=0).model,
        torch.ones(500, 2),
    )
    samples = torch.stack([model[0](angles)[:, 0], model[2](angles)[:, 0]])
    assert samples.corrcoef()[0, 1].abs() < 0.2
