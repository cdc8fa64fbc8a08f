"""Simulating a layer's exact outputs, and a model's accuracy under a device's noise."""

import numpy as np
import torch

from qhybrid.circuits import CircuitFunction
from qhybrid.data import LabeledSamples, choose_stratified_subset
from qhybrid.devices import Packing, TranspiledCircuit
from qhybrid.engines.density_matrix import NoisyCircuit, sample_outputs
from qhybrid.engines.runner import CircuitRunner
from qhybrid.errors import InputError
from qhybrid.hardware.partition import ModelPartition
from qhybrid.jobs import AccuracyCurve
from qhybrid.training import compute_scores

_MAX_SAMPLE_COUNT, _MIN_SAMPLE_COUNT = 3000, 20
# The 95% interval of this many samples is at most ±4.4 points. It may cost up to `_MAX_WORK`.
_PREFERRED_SAMPLE_COUNT = 500
# A small validation set is repeated up to this many evaluations, to average out shot noise.
_TARGET_EVALUATION_COUNT = 1200
# Array elements that the simulation writes: the target, which takes seconds, and the maximum.
_TARGET_WORK, _MAX_WORK = 4e9, 6e10
_SHOT_COUNTS = [2**power for power in range(13)]


def compute_exact_outputs(
    function: CircuitFunction, weights: np.ndarray, inputs: np.ndarray
) -> np.ndarray | None:
    """Return noiseless outputs (rows, outputs), or None if the circuit is too wide to simulate."""
    try:
        outputs, _ = CircuitRunner(function).forward(torch.tensor(inputs), torch.tensor(weights))
        return outputs.numpy()
    except InputError:  # Insufficient memory.
        return None


def simulate_noisy_accuracies(
    partition: ModelPartition,
    validation: LabeledSamples,
    transpiled: TranspiledCircuit,
    packing: Packing,
    shots: int | None,
    noise_scale: float = 1.0,
    idle_decay: bool = False,
) -> AccuracyCurve | None:
    """Score as many validation samples as can be simulated in seconds; None if too few can.

    If `shots` is None, it simulates the powers of two up to 4,096 that are within `_MAX_WORK`.
    """
    sets_per_sample = len(partition.extract_inputs(partition.encode(validation.pixels[:1]))) * len(
        transpiled.measurement.settings
    )
    noisy_circuit = NoisyCircuit(transpiled.template, transpiled.device)
    requested_counts = (
        [shots]
        if shots
        else [count for count in _SHOT_COUNTS if count <= (transpiled.device.max_shots or count)]
    )
    shot_counts = [
        count
        for count in requested_counts
        if _MIN_SAMPLE_COUNT * sets_per_sample * noisy_circuit.estimate_work(count) <= _MAX_WORK
    ]
    if not shot_counts:
        return None
    work = sets_per_sample * noisy_circuit.estimate_work(max(shot_counts))
    affordable_count = max(_TARGET_WORK // work, min(_PREFERRED_SAMPLE_COUNT, _MAX_WORK // work))
    sample_count = int(np.clip(affordable_count, _MIN_SAMPLE_COUNT, _MAX_SAMPLE_COUNT))
    subset = validation[choose_stratified_subset(validation.labels, sample_count, seed=0)]
    repeat_count = max(min(sample_count, _TARGET_EVALUATION_COUNT) // len(subset), 1)
    samples = subset[torch.arange(len(subset)).repeat(repeat_count)]
    features = partition.encode(samples.pixels)
    inputs = partition.extract_inputs(features)
    if (exact := compute_exact_outputs(partition.function, partition.weights, inputs)) is None:
        return None

    def compute_accuracy(outputs: np.ndarray) -> float:
        return compute_scores(partition.compute_logits(features, outputs), samples.labels).accuracy

    outputs = sample_outputs(transpiled, packing, inputs, shot_counts, 0, noise_scale, idle_decay)
    accuracy_by_shots = dict(zip(shot_counts, map(compute_accuracy, outputs), strict=True))
    return AccuracyCurve(
        len(subset), compute_accuracy(exact), accuracy_by_shots, noise_scale, idle_decay
    )
