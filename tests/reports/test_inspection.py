import re

import numpy as np
import pytest
import torch
from qiskit.quantum_info import SparsePauliOp
from sklearn.datasets import load_digits, load_iris
from torch import nn

from qhybrid import QuantumLayer, load_run, report, train
from qhybrid.circuits import angle_embedding, brickwork
from qhybrid.data import LabeledSamples
from qhybrid.models import Encoder, HybridModel, find_quantum_layers
from qhybrid.reports import page
from qhybrid.reports.inspection import inspect_run


def build_module():
    embedding, ansatz = angle_embedding(3, "y"), brickwork(3, 1)
    observables = [SparsePauliOp("ZII"), SparsePauliOp("IIZ")]
    circuit = embedding.compose(ansatz)
    layer = QuantumLayer(circuit, embedding.parameters, ansatz.parameters, observables)
    return HybridModel(Encoder(nn.Sequential(), nn.Linear(4, 3)), layer, nn.Linear(2, 3))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    digits, directory = load_digits(n_class=2), tmp_path_factory.mktemp("runs")
    signed_images = (256 * digits.images - 2000).astype(np.float32), digits.target
    return {
        "built-in": train(dataset=signed_images, out=directory / "a", qubits=2, layers=1, epochs=1),
        "module": train(build_module(), load_iris(return_X_y=True), out=directory / "b", epochs=1),
    }


@pytest.mark.parametrize("options", [{"shots": 16}, {"backend": "fake_manila"}])
@pytest.mark.parametrize("model_type", ["built-in", "module"])
def test_inspection_is_exact_for_run_loaded_with_shots_or_noise(runs, model_type, options):
    run, test_samples = runs[model_type], runs[model_type].test_images()
    noisy_run = load_run(
        run.path, model=build_module() if model_type == "module" else None, **options
    )
    actual, expected = inspect_run(noisy_run, test_samples), inspect_run(run, test_samples)
    for stage, expected_stage in zip(actual.projections, expected.projections, strict=True):
        np.testing.assert_allclose(stage.points, expected_stage.points, atol=1e-5)
    np.testing.assert_array_equal(actual.occlusion_maps, expected.occlusion_maps)
    assert all(layer.shots for layer in find_quantum_layers(noisy_run.model))


def test_module_report_omits_built_in_architecture_settings(runs, monkeypatch):
    run = runs["module"]
    inspection = inspect_run(run, run.test_images())
    assert inspection.qubits == (2, 0)
    np.testing.assert_allclose(
        inspection.layer_outputs[0], 1
    )  # The first truncation is the empty circuit.
    monkeypatch.setattr(page.Plot, "render_files", lambda _: {"png": b""})
    assert not re.search(
        r"(?i)simam|(qubits|layers)( =|<)/?t?d?>?\s*(<td|\d)", report(run).read_text("utf-8")
    )


def test_input_projection_preserves_float64_differences_under_a_large_offset(runs):
    test_samples = runs["module"].test_images()
    unshifted, shifted = (
        inspect_run(run, LabeledSamples(test_samples.pixels.double() + offset, test_samples.labels))
        .projections[0]
        .points
        for run in [load_run(runs["module"].path, model=build_module().to(torch.float64))]
        for offset in (0, 1e9)
    )
    np.testing.assert_allclose(shifted, unshifted, atol=1e-4)
