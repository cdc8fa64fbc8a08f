"""The runs and inputs that `submit` accepts."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from leaky_datasets import write_leaky_datasets
from PIL import Image
from reference import build_paper_circuit
from torch import nn

from qhybrid import InputError, QuantumLayer, load_run, submit, train
from qhybrid.hardware.partition import ModelPartition
from qhybrid.hardware.workloads import build_run_workload
from qhybrid.jobs import SubmissionRequest, submissions
from qhybrid.jobs.keys import compute_submission_keys

SAVED_RUN = Path(__file__).parents[1] / "saved" / "format-1" / "run"
OPTIONS = {"backend": "fake_manila", "shots": 64}


@pytest.fixture
def run(tmp_path, no_account):
    return load_run(shutil.copytree(SAVED_RUN, tmp_path / "run"))


def test_format_1_submission_is_found_by_its_command(run):
    [saved] = submissions(run.path)
    assert submit(run, samples=12, **OPTIONS).jobs == saved.record.job_ids
    assert len(submissions(run.path)) == 1


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("run_name", "input_name", "dtype", "format_1_key"),
    [
        ("table-run", "table.csv", torch.float32, "414505bfe3d4d4a7"),
        ("table-run", "table.csv", torch.float64, "c673c04d9c732822"),
        ("image-run", "images", torch.float32, "2c1edfc738523546"),
        ("image-run", "images", torch.float64, "6d1b27d1380c7293"),
    ],
)
def test_user_files_have_same_submission_key_as_in_format_1(
    tmp_path, run_name, input_name, dtype, format_1_key
):
    def load_workload():
        run = load_run(run_directory)
        run.model.to(dtype)
        return build_run_workload(run, [tmp_path / input_name], seed=0)

    saved_directory = SAVED_RUN.parents[1] / "user-data-format-1" / run_name
    run_directory = shutil.copytree(saved_directory, write_leaky_datasets(tmp_path) / run_name)
    workload = load_workload()
    assert compute_submission_keys(workload, SubmissionRequest("ibm_fez")).full.startswith(
        format_1_key
    )
    train(out=run_directory, resume=True, epochs=2, data_dir=tmp_path)  # Rewrites it as format 2.
    assert load_workload().details["images"] == workload.details["images"]


@pytest.mark.parametrize("inputs", [[], (), iter([]), "", [""]])
def test_empty_inputs_do_not_send_the_test_set(run, inputs):
    with pytest.raises(InputError, match="`inputs` is empty"):
        submit(run, inputs, **OPTIONS)
    assert len(submissions(run.path)) == 1


def test_generator_of_paths_is_sent(run, tmp_path):
    for index in range(3):
        Image.new("L", (8, 8), 50 * index).save(tmp_path / f"{index}.png")
    assert submit(run, tmp_path.glob("*.png"), dry_run=True, **OPTIONS).record.sample_count == 3


@pytest.mark.parametrize(
    "edit_model",
    [
        lambda model: next(model.head.parameters()).data.add_(0.01),
        lambda model: setattr(model, "head", nn.Sequential(nn.Tanh(), model.head)),
        lambda model: model.encoder.register_forward_hook(lambda _, inputs, output: output / 2),
        lambda model: model.train(),
    ],
)
def test_model_edited_in_memory_is_rejected(run, edit_model):
    edit_model(run.model)
    with pytest.raises(InputError, match="differs from the model saved in"):
        submit(run, **OPTIONS)
    assert len(submissions(run.path)) == 1


class TwoLayers(nn.Module):
    def __init__(self, first_circuit, second_circuit):
        super().__init__()
        self.first, self.second = QuantumLayer(*first_circuit), QuantumLayer(*second_circuit)
        self.head = nn.Linear(4, 2)

    def forward(self, rows):
        return self.head(torch.cat([self.first(rows[:, :2]), self.second(rows[:, 2:])], dim=1))


def test_two_layers_from_one_circuit_are_submitted_unless_edited(tmp_path, no_account):
    torch.manual_seed(0)
    circuit, rows = build_paper_circuit(2, 1), np.random.default_rng(0).normal(size=(60, 4))
    data = rows.astype("float32"), (rows[:, 0] > 0).astype(int)
    run = train(TwoLayers(circuit, circuit), data, out=tmp_path / "run", epochs=1)
    result = submit(run, backend="fake_manila", shots=2048).result
    with torch.no_grad():
        samples = run.test_images().pixels
        expected = torch.cat([run.model.first(samples[:, :2]), run.model.second(samples[:, 2:])], 1)
        run.model.second.weight += 0.1
    np.testing.assert_allclose(result.exact, expected, atol=1e-5)
    np.testing.assert_allclose(result.corrected, expected, atol=0.15)
    with pytest.raises(InputError, match="differs from the model saved in"):
        submit(run, **OPTIONS)


def test_layers_are_compared_by_gates_and_parameter_order():
    circuit, inputs, weights = first = build_paper_circuit(2, 1)
    assert len(
        ModelPartition(TwoLayers(first, build_paper_circuit(2, 1))).function.inputs
    ) == 2 + len(weights)
    for second in (build_paper_circuit(2, 2), (circuit, inputs[::-1], weights)):
        with pytest.raises(InputError, match="different circuits"):
            ModelPartition(TwoLayers(first, second))
