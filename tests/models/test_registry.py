"""Adding a model or an encoder requires one file, `toy_components`, and one registration."""

import pytest
import torch
from toy_components import build_backbone_encoder, build_linear_model

from qhybrid import InputError, load_run, submit, train
from qhybrid.models import register_encoder, register_model, unregister_encoder, unregister_model
from qhybrid.recipe import make_recipe
from qhybrid.recipe.grid import CONTROLS

SETTINGS = {"classes": "0,1", "qubits": 2, "layers": 1, "epochs": 3, "lr": 0.02}
parametrize_components = pytest.mark.parametrize(
    "component", [{"model": "linear"}, {"encoder": "backbone", "dropout": 0.5}], ids=str
)


@pytest.fixture(autouse=True)
def registered_components():
    register_model("linear", build_linear_model, defaults={"epochs": 7, "qubits": 3})
    register_encoder("backbone", build_backbone_encoder, settings=["dropout"], requires_images=True)
    yield
    unregister_model("linear")
    unregister_encoder("backbone")


@parametrize_components
def test_registered_component_trains_loads_and_submits(tmp_path, component):
    run = train(out=tmp_path, **SETTINGS, **component)
    assert run.result.test.accuracy > 0.9
    loaded_run = load_run(tmp_path)
    assert loaded_run.evaluate() == run.result.test
    result = submit(loaded_run, backend="fake_manila", samples=10, shots=256, wait=True)
    assert result.scores["scored_samples"] == 10
    assert result.scores["accuracy"] >= 0.8


@parametrize_components
@pytest.mark.parametrize("control", CONTROLS)
def test_registered_component_supports_controls(tmp_path, component, control):
    run = train(out=tmp_path, control=control, **SETTINGS, **component)
    assert run.record.quantum_parameters == (6 if control == "no-entanglement" else 0)
    assert load_run(tmp_path).evaluate() == run.result.test


@pytest.mark.parametrize("shift", [0, 1], ids=["precomputed", "augmented"])
def test_frozen_backbone_runs_in_evaluation_mode(tmp_path, shift):
    run = train(out=tmp_path, encoder="backbone", dropout=0.5, shift=shift, **SETTINGS)
    assert run.model.encoder.fixed[1][0].num_batches_tracked == 0
    assert run.evaluate(run.splits().validation).loss == pytest.approx(run.result.validation.loss)


def test_entry_determines_defaults_and_applicable_settings(tmp_path):
    recipe = make_recipe({"model": "LINEAR"})
    assert (recipe.model, recipe.epochs, recipe.qubits, recipe.layers) == ("linear", 7, 3, 6)
    with pytest.raises(InputError, match="head = scale does not apply to linear"):
        train("linear", out=tmp_path, head="scale")
    with pytest.raises(InputError, match=r"channels = \(2, 2\) .* without --encoder cnn\."):
        train(out=tmp_path, encoder="backbone", channels="2,2")
    with pytest.raises(InputError, match="--encoder backbone needs images"):
        train(dataset=(torch.randn(40, 3), torch.arange(40) % 2), out=tmp_path, encoder="backbone")


def test_run_of_unregistered_model_raises_with_its_name(tmp_path):
    register_model("temporary", build_linear_model)
    train("temporary", out=tmp_path, **SETTINGS)
    unregister_model("temporary")
    with pytest.raises(InputError, match=r"'temporary' is not registered.*register_model"):
        load_run(tmp_path)
    with pytest.raises(
        InputError, match=r"Invalid model: expected 'sim-hvqc', .* or 'linear'; got"
    ):
        make_recipe({"model": "temporary"})


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("hqcc", {}, "already registered"),
        ("module", {}, "already registered"),
        ("New", {}, "lowercase"),
        ("new", {"defaults": {"seed": 1}}, r"defaults to be among .* got \['seed'\]"),
        ("new", {"settings": ["windows"]}, r"settings to be among .* got \['windows'\]"),
    ],
)
def test_invalid_registration_is_rejected(name, options, message):
    with pytest.raises(InputError, match=message):
        register_model(name, build_linear_model, **options)
