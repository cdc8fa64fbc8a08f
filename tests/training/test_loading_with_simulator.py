import pytest
import torch
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qhybrid import InputError, load_run, train
from qhybrid.models.noise import build_noise_model


def test_simulator_object_replaces_the_noise_of_a_run(tmp_path):
    settings = {"qubits": 3, "layers": 1, "epochs": 1, "train_size": 50, "noise": "readout=0.2"}
    run = train(dataset="digits", out=tmp_path, **settings)
    pixels = run.test_images(10).pixels

    def compute_logits(**options):
        return load_run(tmp_path, **options).model(pixels)

    simulator = AerSimulator(noise_model=build_noise_model({"depolarizing": 0.1}))
    expected = compute_logits(noise="depolarizing=0.1")
    torch.testing.assert_close(compute_logits(backend=simulator), expected)
    torch.testing.assert_close(compute_logits(backend=AerSimulator()), compute_logits(noise="none"))
    assert not torch.allclose(compute_logits(noise="none"), expected)
    assert "fake_manila" in load_run(tmp_path, backend=FakeManilaV2(), noise_scale=2).noise
    sampled_logits = [compute_logits(backend=simulator, shots=8, seed=seed) for seed in (1, 1, 2)]
    assert torch.equal(*sampled_logits[:2]) and not torch.equal(*sampled_logits[1:])
    with pytest.raises(InputError, match="got both"):
        load_run(tmp_path, backend=simulator, noise="readout=0.1")
