"""Encoders, heads and circuits other than the paper's."""

from pathlib import Path

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.quantum_info import Operator
from sklearn.decomposition import PCA

from qhybrid import InputError, load_run, train
from qhybrid.circuits import brickwork, build_reuploading_circuit
from qhybrid.training import ClippedAdam

RECIPE_DIRECTORY = Path(__file__).parents[2] / "jobs"
SHORT_RUN_SETTINGS = {"dataset": "digits", "epochs": 3, "batch_size": 32}


def test_brickwork_layer_is_linear_cz_then_ry():
    weights, expected = np.linspace(0.1, 3, 10), QuantumCircuit(5)
    for layer in weights.reshape(2, 5):
        expected.cz(range(4), range(1, 5))
        for qubit, angle in enumerate(layer):
            expected.ry(angle, qubit)
    assert Operator(brickwork(5, 2).assign_parameters(weights)).equiv(expected)


def test_reuploading_scales_each_angle_and_encodes_every_input_on_every_qubit():
    circuit, inputs_by_qubit = (
        build_reuploading_circuit("brickwork", 3, 8, 6),
        [set(), set(), set()],
    )
    for gate in circuit.data:
        if gate.params and len(parameters := gate.params[0].parameters) > 1:
            assert sorted(parameter.vector.name for parameter in parameters) == [
                "offset",
                "scale",
                "x",
            ]
            inputs_by_qubit[circuit.find_bit(gate.qubits[0]).index] |= {
                parameter.index for parameter in parameters if parameter.name[0] == "x"
            }
    assert inputs_by_qubit == [set(range(6))] * 3
    with pytest.raises(InputError, match="upload at most 6 inputs"):
        build_reuploading_circuit("brickwork", 3, 1, 7)


def test_circuit_only_recipe_outperforms_its_frozen_control(tmp_path):
    options = SHORT_RUN_SETTINGS | {
        "recipe": RECIPE_DIRECTORY / "mnist-circuit-only.toml",
        "layers": 4,
        "features": 16,
        "epochs": 6,
        "lr": 0.03,
    }
    run = train(out=tmp_path / "run", **options)
    frozen_run = train(out=tmp_path / "frozen", control="frozen", **options)
    assert (run.record.parameters, frozen_run.record.parameters) == (20 + 4 * 10 * 5, 20)
    assert run.result.test.accuracy > 0.8 > frozen_run.result.test.accuracy + 0.2

    splits, encoder = run.splits(), load_run(run.path).model.encoder
    reference = PCA(16).fit(splits.train.pixels.flatten(1).numpy().astype(float))
    expected = reference.transform(splits.test.pixels.flatten(1).numpy())
    expected /= reference.explained_variance_[0] ** 0.5
    np.testing.assert_allclose(encoder(splits.test.pixels), expected, atol=2e-3)


@pytest.mark.parametrize("name", ["mnist-hardware", "fashion-hardware"])
def test_hardware_recipes_learn_and_reload(tmp_path, name):
    overrides = {
        "channels": "8,16",
        "shift": 0.5,
        "flip": False,
        "target": "fake_guadalupe",
        "epochs": 5,
    }
    run = train(
        out=tmp_path, recipe=RECIPE_DIRECTORY / f"{name}.toml", **SHORT_RUN_SETTINGS | overrides
    )
    assert run.result.test.accuracy > 0.8
    assert load_run(tmp_path).evaluate() == run.result.test


def test_weight_decay_matches_adamw_for_channels_last_weights():
    torch.manual_seed(0)
    actual_layer, expected_layer = (torch.nn.Conv2d(3, 4, 2) for _ in range(2))
    expected_layer.load_state_dict(actual_layer.state_dict())
    optimizer = ClippedAdam(actual_layer.to(memory_format=torch.channels_last), 0.1, 1e9, decay=0.3)
    parameter_groups = [
        {"params": [expected_layer.weight]},
        {"params": [expected_layer.bias], "weight_decay": 0},
    ]
    reference_optimizer = torch.optim.AdamW(parameter_groups, 0.1, weight_decay=0.3)
    for images in torch.randn(5, 2, 3, 4, 4):
        optimizer.step(actual_layer(images).square().sum())
        reference_optimizer.zero_grad()
        expected_layer(images).square().sum().backward()
        reference_optimizer.step()
    torch.testing.assert_close(actual_layer.state_dict(), expected_layer.state_dict())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"head": "scale"}, "a qubit for each of the 10 classes"),
        ({"features": 12}, "features = 12 does not apply without --reupload"),
        ({"model": "hqcc", "encoder": "pca"}, "encoder = pca does not apply to hqcc"),
        (
            {"circuit": RECIPE_DIRECTORY / "../circuits/vcnn.qasm", "qubits": 3},
            "qubits = 3 .*which has 9",
        ),
        (
            {"encoder": "pca", "reupload": True, "features": 70},
            "Cannot compute 70 principal components",
        ),
        ({"target": "fake_unknown"}, "No calibration is bundled"),
        ({"backend": "fake_fez", "shots": 8}, "already simulates noise"),
    ],
)
def test_incompatible_settings_raise_before_directory_is_created(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        train(out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()
