"""The calibration in a Qiskit `Target`, as a `Device`."""

from typing import Any

from qiskit.transpiler import Target

from qhybrid.devices.calibration import Device


def has_ibm_instruction_set(target: Target) -> bool:
    """Return whether `target` has a noiseless RZ, SX, and CZ, ECR or CX on particular qubits."""
    names = set(target.operation_names)
    entanglers = names & {"cz", "ecr", "cx"}
    return (
        names >= {"rz", "sx", "measure"}
        and bool(entanglers)
        and not any(None in target[name] for name in ("rz", "sx", "measure", *entanglers))
        and not any(getattr(properties, "error", None) for properties in target["rz"].values())
    )


def convert_target(name: str, target: Target) -> Device:
    """Return the calibration of a `target` for which `has_ibm_instruction_set` holds."""

    def build_entries(source: Any, **attributes: str) -> list[dict[str, Any]]:
        values = {key: getattr(source, attribute, None) for key, attribute in attributes.items()}
        return [{"name": key, "value": value} for key, value in values.items() if value]

    qubit_properties = target.qubit_properties or [None] * target.num_qubits
    qubits = [
        build_entries(properties, T1="t1", T2="t2")
        + build_entries(
            target["measure"].get((qubit,)), readout_error="error", readout_length="duration"
        )
        for qubit, properties in enumerate(qubit_properties)
    ]
    gates = [
        {
            "gate": gate,
            "qubits": qargs,
            "parameters": build_entries(properties, gate_error="error", gate_length="duration"),
        }
        for gate in target
        for qargs, properties in target[gate].items()
        if qargs is not None
    ]
    configuration = {"basis_gates": list(target.operation_names), "n_qubits": target.num_qubits}
    properties = {"qubits": qubits, "gates": gates, "last_update_date": ""}
    return Device.from_ibm(name, configuration, properties)
