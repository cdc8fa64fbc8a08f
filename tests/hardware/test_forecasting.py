"""Noise-aware training, packing, and the choice of shots from a forecast."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from qhybrid import QuantumLayer, collect, forecast, load_run, submit, train
from qhybrid.cli import main
from qhybrid.jobs import AccuracyCurve, cost_model
from qhybrid.models import choose_circuit
from qhybrid.recipe import Recipe

SMALL_RECIPE = {"qubits": 5, "layers": 3, "epochs": 20, "lr": 0.002}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return [
        train(out=tmp_path_factory.mktemp("run"), **SMALL_RECIPE, **noise)
        for noise in ({}, {"target": "fake_guadalupe", "shots": 8})
    ]


def test_packed_job_returns_correct_outputs_for_each_input(ibm, tmp_path, monkeypatch):
    monkeypatch.setattr(cost_model, "MAX_EXECUTIONS", 4096 + 2 * 128)  # two rounds in a job
    function = choose_circuit(Recipe(ansatz="brickwork", layers=2).architecture_config)
    layer = QuantumLayer(function, initial_weights=torch.zeros(16))
    # Each input is the binary encoding of its index, which the circuit does not change.
    inputs = torch.pi * (torch.arange(1, 38)[:, None] >> torch.arange(8) & 1)
    outcome = submit(layer, inputs, backend="ibm_fez", out=tmp_path, shots=128)
    torch.testing.assert_close(collect(tmp_path).outputs, layer(inputs), atol=0.25, rtol=0)

    region_count = outcome.build_summary()["regions"]
    assert region_count >= 12 and 37 % region_count
    items = [job.program.items[0] for job in ibm.jobs]
    assert [(item.shape, item.circuit.num_clbits) for item in items] == [
        ((2,), 8 * region_count)
    ] * 2
    assert outcome.estimated_qpu_seconds == sum(
        job.usage["qpu_charge_time_seconds"] for job in ibm.jobs
    )


def test_noise_aware_training_improves_accuracy_and_sets_default_shots(runs, no_account):
    baseline, noise_aware = (
        submit(run, backend="fake_guadalupe", shots=shots).build_summary()
        for run, shots in zip(runs, (8, None), strict=True)
    )
    assert (noise_aware["shots"], noise_aware["samples"], noise_aware["regions"]) == (8, 270, 2)
    assert noise_aware["accuracy"] > baseline["accuracy"] + 0.05
    low, high = noise_aware["forecast"]["accuracy_interval"]
    assert low - 0.04 < noise_aware["accuracy"] < high + 0.04
    assert load_run(runs[1].path).evaluate() == runs[1].result.test  # Evaluation is noiseless.


def test_submit_uses_shots_recommended_by_forecast(runs, no_account, capsys):
    result = forecast(runs[0], backend="fake_guadalupe")
    accuracies, seconds = (
        [getattr(point, name) for point in result.curve] for name in ("accuracy", "qpu_seconds")
    )
    assert accuracies[0] < result.exact_accuracy - 0.15 and accuracies[-1] == pytest.approx(
        result.exact_accuracy, abs=0.03
    )
    assert np.all(np.diff(seconds) >= 0) and 4 < result.shots < 4096

    record = submit(runs[0], backend="fake_guadalupe", max_qpu_seconds=600, dry_run=True).record
    assert (record.shots, record.sample_count) == (result.shots, 270)
    assert record.estimated_seconds == next(
        point.qpu_seconds for point in result.curve if point.shots == record.shots
    )
    main(["forecast", str(runs[0].path), "--backend", "fake_guadalupe", "--json"])
    directory = Path(json.loads(capsys.readouterr().out)["report"]).parent
    assert len(next(directory.glob("tables/*.csv")).read_text().splitlines()) == 2 + len(
        result.curve
    )
    assert next(directory.glob("figures/*.png")).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("exact", "accuracy_by_shots", "expected_shots"),
    [
        (0.996, {1: 0.95, 2: 0.9949, 4: 0.995, 8: 0.997}, 4),
        (0.96, {1: 1, 2: 0.92, 4: 0.96, 8: 0.96}, 4),
        (0.9, {1: 0.5, 2: 0.89, 4: 0.9}, 2),
        (0.99, {1: 0.3, 2: 0.57, 4: 0.6}, 2),
    ],
)
def test_sufficient_shots_are_within_tolerance_of_attainable_accuracy(
    exact, accuracy_by_shots, expected_shots
):
    assert AccuracyCurve(1000, exact, accuracy_by_shots).sufficient_shots == expected_shots


def test_small_validation_set_does_not_reduce_shots():
    accuracy_by_shots = {2**power: 1.0 for power in range(13)}
    assert [
        AccuracyCurve(count, 1.0, accuracy_by_shots).sufficient_shots for count in (20, 50)
    ] == [1024, 1]
