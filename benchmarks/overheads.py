"""Measure the engine's startup time and memory: python benchmarks/overheads.py

The benchmarks cover kernel compilation, the first gradient of a new circuit, a wide shallow
circuit, and peak memory. Each runs in a new process. They share a kernel cache that starts empty.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import efficient_su2, zz_feature_map

from qhybrid import QuantumLayer
from qhybrid.circuits import angle_embedding, strongly_entangling


def time_first_gradient(
    embedding: QuantumCircuit,
    ansatz: QuantumCircuit,
    batch_size: int,
    dtype: torch.dtype = torch.float32,
) -> float:
    """Return the seconds needed to construct a layer and to run one forward and backward pass."""
    circuit = embedding.compose(ansatz)
    inputs = torch.rand(batch_size, embedding.num_qubits, dtype=dtype)
    start_time = time.perf_counter()
    layer = QuantumLayer(circuit, embedding.parameters, ansatz.parameters)
    layer(inputs.requires_grad_()).sum().backward()
    return time.perf_counter() - start_time


def build_entangling_circuits(
    qubit_count: int, layer_count: int
) -> tuple[QuantumCircuit, QuantumCircuit]:
    """Return an angle embedding and a strongly entangling ansatz."""
    return angle_embedding(qubit_count), strongly_entangling(qubit_count, layer_count)


def build_library_circuits(
    qubit_count: int, layer_count: int
) -> tuple[QuantumCircuit, QuantumCircuit]:
    """Return an embedding and an ansatz from Qiskit's circuit library."""
    return zz_feature_map(qubit_count), efficient_su2(qubit_count, reps=layer_count)


def measure_compilation() -> None:
    """Print the compilation time of each kernel in each precision."""
    for dtype in (torch.float32, torch.float64):
        for kernel_name, qubit_count in (("batched", 4), ("tiled", 14)):
            seconds = time_first_gradient(*build_entangling_circuits(qubit_count, 3), 1, dtype)
            print(f"compiling the {kernel_name} kernel, {dtype}: {seconds:.1f} s")


def measure_first_gradients() -> None:
    """Print the time to the first gradient of a process, and to that of each later circuit."""
    seconds = time_first_gradient(*build_entangling_circuits(9, 5), 64)
    print(f"first layer in a process: {1e3 * seconds:.0f} ms")
    for name, build_circuits in (
        ("entangling", build_entangling_circuits),
        ("library", build_library_circuits),
    ):
        seconds = max(
            time_first_gradient(*build_circuits(9, layer_count), 64)
            for layer_count in (3, 4, 6, 7, 8)
        )
        print(f"new 9-qubit {name} circuit, slowest of five: {1e3 * seconds:.1f} ms")


def measure_wide_circuits() -> None:
    """Print the median time of a forward and backward pass through two brickwork layers."""
    for qubit_count in (100, 1000):
        ansatz, weights = QuantumCircuit(qubit_count), iter(ParameterVector("w", 2 * qubit_count))
        for _ in range(2):
            ansatz.cz(range(qubit_count - 1), range(1, qubit_count))
            for qubit in range(qubit_count):
                ansatz.ry(next(weights), qubit)
        embedding = angle_embedding(qubit_count)
        inputs = torch.rand(64, qubit_count, requires_grad=True)
        layer = QuantumLayer(embedding.compose(ansatz), embedding.parameters, ansatz.parameters)
        durations = []
        for _ in range(50):
            start_time = time.perf_counter()
            layer(inputs).sum().backward()
            durations.append(time.perf_counter() - start_time)
        print(
            f"{qubit_count}-qubit brickwork, batch 64: {1e3 * statistics.median(durations):.2f} ms"
        )


def measure_peak_memory() -> None:
    """Print the peak memory of the process. Each value is the maximum over all cases so far."""
    for layer_count, batch_size in ((6, 64), (60, 64), (6, 640), (6, 6400), (6, 64000)):
        time_first_gradient(*build_entangling_circuits(12, layer_count), batch_size)
        peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"12 qubits, {layer_count} layers, batch {batch_size}: peak {peak_mib:.0f} MiB")


BENCHMARKS = {
    "compilation": measure_compilation,
    "first_gradients": measure_first_gradients,
    "brickwork": measure_wide_circuits,
    "memory": measure_peak_memory,
}

if sys.argv[1:]:
    BENCHMARKS[sys.argv[1]]()
else:
    with tempfile.TemporaryDirectory() as cache_directory:
        for name in BENCHMARKS:
            command = [sys.executable, __file__, name]
            subprocess.run(
                command, env=os.environ | {"NUMBA_CACHE_DIR": cache_directory}, check=True
            )
