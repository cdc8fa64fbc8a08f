"""Time one simulator on one workload, in this process, and print the result as JSON."""

import json
import signal
import sys
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
from simulators import EMPTY_COLUMN, SIMULATORS
from workloads import WORKLOADS, Workload

COMPILE_TIMEOUT_SECONDS, STEP_TIMEOUT_SECONDS = 300, 75
_MIN_TOTAL_SECONDS = 1


def compute_relative_error(
    workload: Workload, arrays: list[np.ndarray], results: Iterable[Any]
) -> float:
    """Return the largest difference from qhybrid in float64, divided by its largest entry."""
    import torch

    from qhybrid import QuantumLayer

    x, w, output_gradients = (torch.tensor(array).double() for array in arrays)
    layer = QuantumLayer(*workload.build_circuit(), initial_weights=w)
    outputs = layer(x.requires_grad_())
    expected = outputs, *torch.autograd.grad(outputs, (x, layer.weight), output_gradients)
    pairs = [
        (np.array(actual.tolist()), np.array(reference.tolist()))
        for actual, reference in zip(results, expected, strict=True)
    ]
    return max(
        np.abs(actual - reference).max() / np.abs(reference).max() for actual, reference in pairs
    )


def measure_step(workload: Workload, simulator_name: str) -> dict[str, float]:
    """Return the median step time and the relative error. SIGALRM ends the process on timeout."""
    simulator = SIMULATORS[simulator_name]
    sample_count = min(simulator.sample_limit or workload.batch_size, workload.batch_size)
    arrays = workload.draw_arrays(sample_count)
    signal.alarm(COMPILE_TIMEOUT_SECONDS)
    step = simulator.build_step(workload, *arrays)
    if simulator.needs_warmup:
        step()
    signal.alarm(0)

    if not simulator.in_process:
        print("timing", flush=True)
    durations: list[float] = []
    while sum(durations) < _MIN_TOTAL_SECONDS or (len(durations) < 3 and sum(durations) < 6):
        signal.alarm(STEP_TIMEOUT_SECONDS)
        start_time = time.perf_counter()
        results = step()
        durations.append(time.perf_counter() - start_time)
    signal.alarm(0)
    is_empty = simulator.column == EMPTY_COLUMN
    error = 0.0 if is_empty else compute_relative_error(workload, arrays, results)
    median_seconds = float(np.median(durations[1:] or durations))
    return {
        "seconds": median_seconds * workload.batch_size / sample_count,
        "relative_error": float(error),
    }


if __name__ == "__main__":
    print(json.dumps(measure_step(WORKLOADS[sys.argv[1]], sys.argv[2])))
