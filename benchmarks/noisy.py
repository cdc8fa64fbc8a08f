"""Time noisy evaluation against IBM's local Sampler, on one fake backend and transpiled circuit.

    python benchmarks/noisy.py runs/mnist --backend fake_fez --samples 100 --shots 1024

qhybrid is timed from the logical circuit, so its time includes transpiling and readout correction.
The Sampler receives the transpiled circuit. Both are timed in their first call, after imports.
"""

import argparse
import time
import warnings

import numpy as np
from qiskit_ibm_runtime import Sampler
from qiskit_ibm_runtime.fake_provider import FakeProviderForBackendV2

from qhybrid import load_run
from qhybrid.devices import Packing, Router, load_snapshot
from qhybrid.engines.density_matrix import NoisyCircuit, sample_outputs
from qhybrid.hardware.partition import ModelPartition
from qhybrid.training import compute_scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run")
    parser.add_argument("--backend", default="fake_fez")
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--shots", type=int, default=1024)
    options = parser.parse_args()
    run, shots = load_run(options.run), options.shots
    partition, images = ModelPartition(run.model), run.test_images(options.samples)
    features = partition.encode(images.pixels)
    function, inputs = partition.function, partition.extract_inputs(features)

    start_time = time.perf_counter()
    transpiled = Router(function, load_snapshot(options.backend)).bind(partition.weights)
    sample_outputs(
        transpiled, Packing.from_circuit(transpiled, pack=False), inputs, [shots], seed=0
    )
    qhybrid_seconds = time.perf_counter() - start_time

    angles = transpiled.compute_angles(inputs)
    # The warnings concern fake backends that are not used here.
    with warnings.catch_warnings(action="ignore"):
        sampler = Sampler(FakeProviderForBackendV2().backend(options.backend))
    start_time = time.perf_counter()
    result = sampler.run([(transpiled.template, angles)], shots=shots).result()
    sampler_seconds = time.perf_counter() - start_time

    sampler_bits = result[0].data.meas.to_bool_array(order="little")
    qhybrid_bits = NoisyCircuit(transpiled.template, transpiled.device).sample_bits(
        angles, shots, np.random.default_rng(0)
    )
    for name, seconds, bits in (
        ("qhybrid", qhybrid_seconds, qhybrid_bits),
        ("Sampler", sampler_seconds, sampler_bits),
    ):
        logits = partition.compute_logits(features, transpiled.measurement.estimate_outputs(bits))
        print(
            f"{name}: {seconds:.2f} s, {len(images) / seconds:.1f} images/s, "
            f"uncorrected accuracy {compute_scores(logits, images.labels).accuracy:.1%}"
        )
    print(f"Ratio: {sampler_seconds / qhybrid_seconds:.1f}×")

    # If both simulators sample the same distribution, `z_scores` are standard normal.
    qhybrid_means, sampler_means = qhybrid_bits.mean(axis=1), sampler_bits.mean(axis=1)
    pooled_means = (qhybrid_means + sampler_means) / 2
    z_scores = (qhybrid_means - sampler_means) / np.sqrt(
        np.maximum(2 * pooled_means * (1 - pooled_means), 1 / shots) / shots
    )
    print(
        f"Differences of {z_scores.size} bit frequencies, in standard errors: "
        f"mean {z_scores.mean():.2f}, "
        f"root mean square {np.sqrt(np.mean(z_scores**2)):.2f}, largest {abs(z_scores).max():.1f}"
    )


if __name__ == "__main__":
    main()
