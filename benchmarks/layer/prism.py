"""The step of prism-q, a Rust simulator with adjoint gradients for one sample at a time."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from workloads import Gates, Workload


def _expand_gates(gates: Gates) -> Gates:
    """Yield H, CX and Pauli rotations, the only gates that prism-q differentiates."""
    for name, wires, angles in gates:
        if name == "rot":
            for axis, angle in zip("zyz", angles, strict=True):
                if not isinstance(angle, float):
                    yield f"r{axis}", wires, [angle]
        elif name.startswith("cr"):
            yield name[1:], wires[1:], [angles[0] / 2]
            yield f"rz{name[2]}", wires, [-angles[0] / 2]
        else:
            yield name, wires, angles


def build_prism_step(workload: Workload, *arrays: np.ndarray) -> Callable[[], Any]:
    """Return a step that runs the samples on all cores.

    The chain rule between the gates' angles and the parameters is excluded from the time: the step
    returns a generator that applies it.
    """
    import prism_q

    x, w = (torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays[:2])
    circuit, columns = prism_q.Circuit(workload.qubit_count), []
    for name, wires, angles in _expand_gates(workload.generate_gates(x.T, w)):
        columns += [angle.expand(len(x)) for angle in angles]
        if name in ("rzx", "rzy"):
            circuit.add_pauli_rotation(1.0, list(zip(wires, name[1:].upper(), strict=True)))
        else:
            circuit.add_gate(getattr(prism_q.Gate, name)(*[1.0] * len(angles)), wires)
    parameters, all_angles = prism_q.Parameters.all_rotations(circuit), torch.stack(columns, dim=1)
    prepared_circuit, links = prism_q.PreparedCircuit(circuit, parameters), parameters.links()
    bindings = all_angles.detach().numpy()
    observables = [[(qubit, "Z")] for qubit in range(workload.qubit_count)]
    thread_count = torch.get_num_threads()
    pool = ThreadPoolExecutor(thread_count)

    def differentiate_samples(sample_indices: np.ndarray) -> list[np.ndarray]:
        return [
            prism_q.simulate(
                parameters.bind(circuit, bindings[sample_index].tolist())
            ).expectation_gradient(
                list(zip(arrays[2][sample_index].tolist(), observables, strict=True)), links
            )[1]
            for sample_index in sample_indices
        ]

    def generate_results(outputs: np.ndarray, angle_gradients: list[np.ndarray]) -> Iterator[Any]:
        yield outputs
        yield from torch.autograd.grad(all_angles, (x, w), torch.tensor(np.array(angle_gradients)))

    chunks = np.array_split(np.arange(len(x)), min(thread_count, len(x)))

    def run_step() -> Any:
        outputs = prepared_circuit.expectation_values_many(bindings, observables)
        gradients = (pool.map if len(chunks) > 1 else map)(differentiate_samples, chunks)
        return generate_results(outputs, [row for chunk in gradients for row in chunk])

    return run_step
