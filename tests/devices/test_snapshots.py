import pytest
from qiskit_ibm_runtime import fake_provider

from qhybrid import InputError
from qhybrid.devices import load_snapshot


@pytest.mark.parametrize("name", ["FakeFez", "FakeMiami", "FakeSherbrooke", "FakeManilaV2"])
def test_snapshot_matches_ibm_client_except_faulty_operations(name):
    backend = getattr(fake_provider, name)()
    device, target = load_snapshot(backend.name), backend.target
    expected = {
        (gate, qargs): (properties.error or 0, properties.duration)
        for gate in target.operation_names
        & {"rz", "sx", "x", "cz", "ecr", "cx", "reset", "measure"}
        for qargs, properties in target[gate].items()
    }
    faulty_qubits = {
        qargs[0] for (_, qargs), (error, _) in expected.items() if len(qargs) == 1 and error >= 0.4
    }
    operational = {
        key: value
        for key, value in expected.items()
        if value[0] < 0.4 and not faulty_qubits.intersection(key[1])
    }
    assert {
        (operation.name, operation.qubits) for operation in device.operations
    } == operational.keys()
    for operation in device.operations:
        assert (operation.error, operation.duration) == pytest.approx(
            operational[operation.name, operation.qubits]
        )
    for index, qubit in device.qubits.items():
        expected_properties = target.qubit_properties[index]
        assert (qubit.t1, qubit.t2) == pytest.approx(
            (expected_properties.t1, expected_properties.t2)
        )
    assert device.repetition_delay == pytest.approx(backend.configuration().default_rep_delay)


@pytest.mark.parametrize("name", ["fake_fezz", "fake_", "fake_../fez", "fake_essex"])
def test_unknown_name_error_lists_available_devices(name):
    with pytest.raises(InputError, match=r"Choose one of .*fake_fez.*fake_miami"):
        load_snapshot(name)
