"""Time QuantumLayer on a GPU against other simulators: python benchmarks/gpu

Prints each setting's time as it is measured, and then a Markdown table of each library's minimum.
"""

import argparse
import os
import sys
from collections import defaultdict
from importlib.metadata import version
from math import inf
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "layer"))

import numpy as np
import torch
from gpu_simulators import SETTINGS
from gpu_timing import Measurement, run_workers
from workloads import Workload

MAX_RELATIVE_ERROR = 1e-3
PEERS = ["triton-qml", "fastqml", "TensorCircuit-NG"]
WORKLOADS = {
    workload.name: workload
    for workload in (
        *(
            Workload("entangling", *size)
            for size in [(20, 6, 8), (16, 4, 512), (14, 4, 256), (12, 6, 1024), (10, 4, 256)]
        ),
        Workload("entangling", 9, 5, 1600),
        Workload("entangling", 8, 6, 64),
        *(
            Workload(family, qubit_count, 3, 64)
            for family in ("library", "re-uploading")
            for qubit_count in (14, 11, 8)
        ),
    )
}


def compute_relative_error(measurement: Measurement, reference: Measurement) -> float:
    """Return the largest difference in any result, relative to that result's largest entry."""
    pairs = zip(measurement.results, reference.results, strict=True)
    return float(
        np.max(
            [np.abs(actual - expected).max() / np.abs(expected).max() for actual, expected in pairs]
        )
    )


def format_row(workload: Workload, results: dict[str, dict[str, Measurement] | str]) -> str:
    """Return a table row. A setting whose results differ from qhybrid's is excluded."""
    if isinstance(qhybrid_modes := results["qhybrid"], str):
        sys.exit(f"qhybrid {qhybrid_modes} on {workload.name}.")
    if compute_relative_error(qhybrid_modes["graph"], qhybrid_modes["eager"]) != 0:
        sys.exit(f"The CUDA graph changes qhybrid's results on {workload.name}.")
    seconds, failure_messages, relative_errors = {}, {}, [0.0]
    for name, modes in results.items():
        library = SETTINGS[name].library
        if isinstance(modes, str):
            failure_messages[library] = modes
            continue
        for measurement in modes.values():
            error = compute_relative_error(measurement, qhybrid_modes["eager"])
            if error < MAX_RELATIVE_ERROR:
                seconds[library] = min(seconds.get(library, inf), measurement.seconds)
                relative_errors.append(error)
            else:
                failure_messages[library] = "different results"
                print(workload.name, name, f"differs by {error:.1e}", file=sys.stderr)
    peer_seconds = [seconds.get(peer, inf) for peer in PEERS]
    cells = [
        f"{workload.family} {workload.qubit_count}, {workload.layer_count}, {workload.batch_size}",
        *(f"{1e3 * measurement.seconds:.3g}" for measurement in qhybrid_modes.values()),
        *(
            f"{1e3 * value:.3g}" if value < inf else failure_messages.get(peer, "not run")
            for peer, value in zip(PEERS, peer_seconds, strict=True)
        ),
        *(
            f"{min(peer_seconds) / measurement.seconds:.1f}×"
            for measurement in qhybrid_modes.values()
        ),
        f"{max(relative_errors):.0e}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    peer_names = list(SETTINGS)[1:]
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--peers", nargs="*", choices=peer_names, default=peer_names)
    parser.add_argument("--workers", type=int, default=os.cpu_count(), help="parallel compilations")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for one compilation")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA device, but torch.cuda.is_available() is False.")

    workloads = [WORKLOADS[name] for name in options.workloads]
    tasks = [
        (workload, name)
        for name in ["qhybrid", *options.peers]
        for workload in workloads
        if workload.qubit_count <= SETTINGS[name].max_qubit_count
    ]
    results: dict[Workload, dict] = defaultdict(dict)
    for workload, name, modes in run_workers(tasks, options.workers, options.timeout):
        results[workload][name] = modes
        if not isinstance(modes, str):
            modes = ", ".join(
                f"{mode} {1e3 * measurement.seconds:.3f} ms" for mode, measurement in modes.items()
            )
        print(workload.name, name, modes, file=sys.stderr, flush=True)

    packages = "torch", "triton", "jax", "triton-qml", "fastqml", "tensorcircuit-ng"
    print(
        torch.cuda.get_device_name(),
        *(f"{package} {version(package)}" for package in packages),
        sep=", ",
    )
    columns = ["circuit: qubits, layers, batch", "eager", "graph", *PEERS]
    columns += ["eager ratio", "graph ratio", "difference"]
    print(f"| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")
    for workload in sorted(workloads, key=lambda workload: (workload.family, workload.qubit_count)):
        print(format_row(workload, results[workload]))


main()
