"""The scripts in examples/."""

import runpy
from pathlib import Path

import torch

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


def run_example(name):
    """Run the script `name`, and return its global variables."""
    torch.manual_seed(0)
    return runpy.run_path(str(EXAMPLES_DIRECTORY / f"{name}.py"))


def test_torch_connector_example_computes_weight_gradients():
    assert run_example("from_torch_connector")["converted_model"][1].weight.grad.abs().sum() > 0


def test_pennylane_example_copies_weights():
    namespace = run_example("from_pennylane")
    assert torch.equal(
        namespace["quantum_layer"].weight, namespace["pennylane_layer"].weights.flatten()
    )


def test_image_directory_example_classifies_on_simulated_device(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = run_example("own_images")
    assert namespace["prediction"].label == "line"
    assert namespace["outcome"].scores["accuracy"] > 0.9
