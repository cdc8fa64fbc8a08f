import pytest

from qhybrid import InputError
from qhybrid.recipe.backend import BackendKind, BackendSpec


@pytest.mark.parametrize(
    "name, kind, device_name",
    [
        ("numba", BackendKind.ENGINE, None),
        ("aer", BackendKind.ENGINE, None),
        ("fake_fez", BackendKind.SIMULATED_DEVICE, "fez"),
        ("ibm_new_york", BackendKind.HARDWARE, "new_york"),
    ],
)
def test_names_are_parsed(name, kind, device_name):
    assert BackendSpec.from_name(name) == BackendSpec(name, kind, device_name)


@pytest.mark.parametrize("name", ["", "fake_", "fez", "ibmq_fez", "fake_a/b", None, ["numba"]])
def test_unknown_names_raise(name):
    for parse_name in (BackendSpec.from_simulator_name, BackendSpec.from_device_name):
        with pytest.raises(InputError, match="such as"):
            parse_name(name)


def test_hardware_is_not_a_simulator_and_an_engine_is_not_a_device():
    with pytest.raises(InputError, match=r"Only `submit` .* use fake_fez"):
        BackendSpec.from_simulator_name("ibm_fez")
    with pytest.raises(InputError, match="Unknown backend 'numba'"):
        BackendSpec.from_device_name("numba")
