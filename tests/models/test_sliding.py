from pathlib import Path

import numpy as np
import pytest
import torch
from qiskit import qasm3
from qiskit.quantum_info import Statevector
from torch.nn import functional

from qhybrid import InputError, load_run, train
from qhybrid.circuits import build_filter_embedding, load_searched_design
from qhybrid.models import InputStatistics, build_model, choose_circuit
from qhybrid.recipe import make_recipe, read_settings

REPOSITORY_ROOT = Path(__file__).parents[2]
IMAGES = torch.randint(256, (3, 1, 28, 28), generator=torch.Generator().manual_seed(0))
MODELS = ["hqcc", "vcnn", "quanvnn", "cnn"]


def build_sliding_model(shape=(1, 28, 28), **settings):
    config = make_recipe({"model": "hqcc"} | settings).architecture_config
    statistics = InputStatistics(shape, 100.0, 50.0)
    return build_model(config, choose_circuit(config), statistics, 10).eval()


def count_trainable_weights(module):
    return sum(weight.numel() for weight in module.parameters() if weight.requires_grad)


@pytest.mark.parametrize(
    ("settings", "filter_count", "weight_count"),
    [
        ({}, 1, 45),
        ({"model": "vcnn"}, 4, 108),
        ({"model": "quanvnn"}, 4, 0),
        ({"model": "cnn"}, 1, 10),
        ({"control": "frozen"}, 1, 0),
        ({"control": "classical", "filters": 2}, 2, 20),
        ({"ansatz": "strongly-entangling", "window": 2, "padding": 1, "stride": 3}, 1, 60),
    ],
)
def test_filter_and_weight_counts_match_paper(settings, filter_count, weight_count):
    model = build_sliding_model(**settings)
    assert (len(model.quantum.kernels), count_trainable_weights(model.quantum)) == (
        filter_count,
        weight_count,
    )
    assert model(IMAGES).shape == (3, 10)


def test_hqcc_logits_match_statevector_reference():
    model = build_sliding_model(channels="3,2")
    first_convolution, second_convolution = (
        layer for layer in model.encoder.modules() if isinstance(layer, torch.nn.Conv2d)
    )
    maps = functional.max_pool2d(first_convolution((IMAGES[:1] - 100) / 50).relu(), 2)
    angles = np.pi * functional.max_pool2d(second_convolution(maps), 2).sigmoid()
    windows = functional.unfold(angles.transpose(0, 1), 3, stride=2).transpose(1, 2).flatten(0, 1)
    circuit, weights = load_searched_design().circuit(trim=False), model.quantum.kernels[0].weight
    features = [
        Statevector(circuit.assign_parameters(weights.tolist() + window)).probabilities([0])
        @ [1, -1]
        for window in windows.tolist()
    ]
    expected = model.head(torch.tensor([features], dtype=torch.float32))
    torch.testing.assert_close(model(IMAGES)[:1], expected)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 13, 37)])
def test_precomputed_frozen_stages_preserve_logits_for_any_image_shape(name, shape):
    torch.manual_seed(0)
    model, images = (
        build_sliding_model(shape, model=name, channels="2,2"),
        torch.randint(256, (2, *shape)),
    )
    precomputed = model.apply_frozen_stages(images)
    torch.testing.assert_close(model.get_trainable_stages()(precomputed), model(images))
    # QuanvNN's filters are among the frozen stages.
    assert precomputed.shape[1] == shape[0] * (4 if name == "quanvnn" else 1)


def test_controls_have_same_initial_classical_weights():
    expected_state = build_sliding_model().state_dict()
    for control in ("classical", "frozen", "no-entanglement"):
        for name, weight in build_sliding_model(control=control).state_dict().items():
            assert name.startswith("quantum") or torch.equal(weight, expected_state[name])


def test_filter_without_entanglement_depends_on_every_input():
    model = build_sliding_model(ansatz="strongly-entangling", control="no-entanglement")
    (kernel,), angles = model.quantum.kernels, torch.linspace(0.2, 2.8, 9, requires_grad=True)
    assert kernel.function.circuit.num_nonlocal_gates() == 0
    state = Statevector(
        kernel.function.circuit.assign_parameters(kernel.weight.tolist() + angles.tolist())
    )
    expected_mean = np.mean([state.probabilities([qubit]) @ [1, -1] for qubit in range(9)])
    assert kernel(angles).item() == pytest.approx(expected_mean, abs=1e-5)
    assert torch.autograd.grad(kernel(angles), angles)[0].abs().min() > 0


@pytest.mark.parametrize("name", MODELS)
def test_each_model_learns_and_reloads(name, tmp_path):
    settings = {
        "classes": "0,1",
        "train_size": 80,
        "epochs": 6,
        "batch_size": 16,
        "channels": "4,2",
    }
    run = train(name, out=tmp_path, **settings)
    assert run.result.test.accuracy > 0.9
    assert run.record.quantum_parameters == {"hqcc": 45, "vcnn": 108}.get(name, 0)
    reloaded_scores = load_run(tmp_path).evaluate(run.test_images())
    assert reloaded_scores == run.result.test


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "cnn", "window": 9}, "9×9 window is larger than its 7×7 map"),
        ({"window": 9}, "9×9 window is larger than its 7×7 map"),
        ({"window": 2}, "searched filter has 9 qubits and 5 layers, not 4 and 5"),
        ({"qubits": 4}, "3×3 window requires 9 qubits, not 4"),
        ({"model": "sim-hvqc", "stride": 1}, "stride = 1 does not apply to sim-hvqc"),
        ({"model": "cnn", "control": "frozen"}, "control = frozen does not apply to cnn"),
        ({"channels": "16"}, "Invalid channels: expected more values"),
    ],
)
def test_invalid_settings_raise_before_directory_is_created(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(out=tmp_path / "run", **{"model": "hqcc"} | settings)
    assert not (tmp_path / "run").exists()


def test_invalid_filter_file_raises_with_its_path(tmp_path):
    path, circuit = tmp_path / "filter.qasm", build_filter_embedding(4)
    path.write_text(qasm3.dumps(circuit))
    with pytest.raises(InputError, match=r"9 inputs for a 3×3 window, and .*filter.qasm has 4"):
        build_sliding_model(circuit=path)
    circuit.sx(0)
    path.write_text(qasm3.dumps(circuit))
    with pytest.raises(InputError, match="does not depend on any input"):
        build_sliding_model(circuit=path, window=2)


def test_bundled_circuit_files_equal_built_in_circuits():
    for name, settings in [
        ("sim-hvqc", {"model": "sim-hvqc"}),
        ("hqcc-searched", {}),
        ("hqcc-strongly-entangling", {"ansatz": "strongly-entangling"}),
        ("vcnn", {"model": "vcnn"}),
    ]:
        path = REPOSITORY_ROOT / "circuits" / f"{name}.qasm"
        torch.testing.assert_close(
            build_sliding_model(**settings, circuit=path)(IMAGES),
            build_sliding_model(**settings)(IMAGES),
        )


def test_tuned_recipe_uses_training_size_of_paper():
    recipe = make_recipe(read_settings(REPOSITORY_ROOT / "jobs" / "hqcc-tuned.toml"))
    recipe.require_consistent()
    assert (recipe.model, recipe.train_size) == ("hqcc", 1500)
