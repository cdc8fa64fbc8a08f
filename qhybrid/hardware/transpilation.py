"""The transpilation report: a self-contained HTML page, JSON, OpenQASM 3 and QPY."""

import io
import json
import os
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import rustworkx
from qiskit import QuantumCircuit, QuantumRegister, qasm3, qpy
from qiskit.circuit import Barrier

from qhybrid.circuits import CircuitFunction, build_measurement_function, read_circuit
from qhybrid.devices import Device, cost
from qhybrid.devices.routing import DEFAULT_SEED_COUNT
from qhybrid.hardware.circuit_analysis import CircuitAnalysis, CircuitSize, analyze_circuit
from qhybrid.jobs import fetch_calibration
from qhybrid.utils.durable_writes import write_atomically
from qhybrid.utils.templates import render_template

if TYPE_CHECKING:
    from qhybrid.nn import QuantumLayer
    from qhybrid.training import Run

type _Source = Run | QuantumLayer | str | os.PathLike[str]

_MAX_DRAWN_INSTRUCTIONS = 1500
_PITCH_PIXELS = 44  # The distance between adjacent qubits in the diagram.


def transpile(
    source: _Source,
    backend: str,
    out: str | os.PathLike[str] | None = None,
    *,
    seeds: int = DEFAULT_SEED_COUNT,
) -> dict[str, Any]:
    """Transpile a circuit for a device, and write a report. No QPU time is used.

    Args:
        source: A `Run` or its directory, a `QuantumLayer`, or a `.qasm` or `.qpy` file.
        backend: A device name such as "ibm_fez" or "fake_fez".
        out: The output directory. By default, RUN/transpile/BACKEND, or else NAME-BACKEND.
        seeds: The number of transpiler seeds to compare.

    Returns:
        The content of `report.json`. Durations are in seconds, and errors are probabilities.

    Raises:
        InputError: `source` cannot be read or does not fit the device, or `backend` is unknown.
    """
    path = Path(
        source if isinstance(source, str | os.PathLike) else getattr(source, "path", "layer")
    )
    is_file = isinstance(source, str | os.PathLike) and not path.is_dir()
    is_file = is_file and (path.exists() or path.suffix in (".qasm", ".qpy"))
    function, weights = (
        (build_measurement_function(*read_circuit(path)), None)
        if is_file
        else _extract_function(source)
    )
    device, is_live = fetch_calibration(backend)
    default_directory = (
        path / "transpile" / backend if path.is_dir() else Path(f"{path.stem}-{backend}")
    )
    analysis = analyze_circuit(function, weights, device, seeds)
    return _write_report(analysis, path.resolve().name, is_live, Path(out or default_directory))


def _extract_function(source: _Source) -> tuple[CircuitFunction, np.ndarray]:
    from qhybrid.hardware.partition import ModelPartition  # Imports torch.
    from qhybrid.training import Run, load_run

    source = load_run(source) if isinstance(source, str | os.PathLike) else source
    partition = ModelPartition(source.model if isinstance(source, Run) else source)
    return partition.function, partition.weights


def _write_report(
    analysis: CircuitAnalysis, title: str, is_live: bool, output_directory: Path
) -> dict[str, Any]:
    output_directory.mkdir(parents=True, exist_ok=True)
    qpy.dump(analysis.transpiled, binary := io.BytesIO())
    write_atomically(output_directory / "transpiled.qpy", binary.getvalue())
    write_atomically(output_directory / "transpiled.qasm", qasm3.dumps(analysis.transpiled))
    report = {"source": title, "live_calibration": is_live} | _build_report(analysis)
    report |= {
        "report": str(output_directory / "report.html"),
        "qasm": str(output_directory / "transpiled.qasm"),
        "qpy": str(output_directory / "transpiled.qpy"),
    }
    write_atomically(output_directory / "report.json", json.dumps(report, indent=2) + "\n")
    page = render_template(
        "qhybrid.hardware",
        "transpiled.html",
        **report,
        diagram=_build_device_diagram(analysis.device, report),
        drawings={
            "Logical": _draw_circuit(analysis.logical),
            "Transpiled": _draw_circuit(analysis.transpiled),
        },
    )
    write_atomically(output_directory / "report.html", page)
    return report


def _build_report(analysis: CircuitAnalysis) -> dict[str, Any]:
    device, circuit, size = (
        analysis.device,
        analysis.transpiled,
        CircuitSize.from_circuit(analysis.transpiled),
    )
    instruction_counts = Counter(cost.iterate_instructions(circuit))
    used_qubits = sorted({qubit for _, qubits in instruction_counts for qubit in qubits})
    logical = {physical: qubit for qubit, physical in analysis.physical_qubits.items()}
    couplers: dict[tuple[int, ...], dict] = {}
    for (name, qubits), count in instruction_counts.items():
        if len(qubits) == 2:
            pair, error = tuple(sorted(qubits)), device.require_operation(name, qubits).error
            coupler = couplers.setdefault(pair, {"qubits": pair, "error": error, "gates": 0})
            coupler["gates"] += count
    return {
        "backend": device.name,
        "calibrated": device.calibrated_at,
        "depth": size.depth,
        "two_qubit_gates": size.two_qubit_gate_count,
        "physical_qubits": used_qubits,
        "logical": _encode_size(CircuitSize.from_circuit(analysis.logical)),
        "transpiled": _encode_size(size),
        "routing_two_qubit_gates": analysis.routing_gate_count,
        "measurement_settings": analysis.setting_count,
        "duration_seconds": cost.compute_duration(circuit, device),
        "seconds_per_shot": cost.compute_shot_duration(circuit, device),
        "expected_error": cost.compute_expected_error(circuit, device),
        "error_budget": cost.compute_error_budget(circuit, device),
        "seed_errors": analysis.seed_errors,
        "signal": [
            {"left": attenuation.factor, "simulated": attenuation.is_simulated}
            for attenuation in analysis.attenuations
        ],
        "qubits": [
            {
                "physical": qubit,
                "measures": logical.get(qubit),
                "readout_error": device.require_operation("measure", [qubit]).error,
                "gate_error": device.require_operation("sx", [qubit]).error,
                **asdict(device.qubits[qubit]),
            }
            for qubit in used_qubits
        ],
        "couplers": [couplers[pair] for pair in sorted(couplers)],
    }


def _encode_size(size: CircuitSize) -> dict[str, Any]:
    return {
        "qubits": size.qubit_count,
        "depth": size.depth,
        "two_qubit_depth": size.two_qubit_depth,
        "two_qubit_gates": size.two_qubit_gate_count,
        "gates": size.gate_counts,
    }


def _build_device_diagram(device: Device, report: dict[str, Any]) -> dict[str, Any]:
    """Return pixel positions and a kind ("used", "idle", "faulty") for each qubit and coupler."""
    coordinates: tuple[tuple[float, float], ...] = device.coordinates
    if len(coordinates) != device.qubit_count:
        graph = rustworkx.PyGraph()
        graph.add_nodes_from(range(device.qubit_count))
        graph.add_edges_from_no_data(list(device.couplers))
        layout = rustworkx.spring_layout(graph, seed=0, num_iter=500, scale=device.qubit_count**0.5)
        coordinates = tuple(
            (layout[qubit][0], layout[qubit][1]) for qubit in range(device.qubit_count)
        )
    left, top = (min(axis) for axis in zip(*coordinates, strict=True))
    points = [
        (round((x - left + 0.5) * _PITCH_PIXELS), round((y - top + 0.5) * _PITCH_PIXELS))
        for x, y in coordinates
    ]
    errors = {
        tuple(sorted(operation.qubits)): operation.error
        for operation in device.operations
        if operation.name == "measure" or len(operation.qubits) == 2
    }
    used_sites = {(qubit,) for qubit in report["physical_qubits"]} | {
        coupler["qubits"] for coupler in report["couplers"]
    }

    def describe_site(site: tuple[int, ...]) -> dict[str, Any]:
        kind = "used" if site in used_sites else "idle" if site in errors else "faulty"
        site_points = [points[qubit] for qubit in site]
        return {"site": site, "points": site_points, "kind": kind, "error": errors.get(site)}

    return {
        "size": [max(axis) + _PITCH_PIXELS // 2 for axis in zip(*points, strict=True)],
        "couplers": [describe_site(pair) for pair in device.couplers],
        "qubits": [describe_site((qubit,)) for qubit in range(device.qubit_count)],
    }


def _draw_circuit(circuit: QuantumCircuit) -> dict[str, Any]:
    used_qubits = cost.find_active_qubits(circuit)
    # Idle wires are dropped here, since the drawer would lay out all of the device's.
    wires = {circuit.qubits[qubit]: QuantumRegister(1, f"q{qubit}") for qubit in used_qubits}
    drawn_circuit = QuantumCircuit(*wires.values(), *circuit.cregs)
    for instruction in circuit.data[:_MAX_DRAWN_INSTRUCTIONS]:
        if qubits := [wires[qubit][0] for qubit in instruction.qubits if qubit in wires]:
            operation = (
                Barrier(len(qubits)) if instruction.name == "barrier" else instruction.operation
            )
            drawn_circuit.append(operation, qubits, instruction.clbits)
    text = drawn_circuit.draw("text", fold=-1, cregbundle=True).single_string()
    return {
        "text": text,
        "drawn_count": min(len(circuit), _MAX_DRAWN_INSTRUCTIONS),
        "total_count": len(circuit),
    }
