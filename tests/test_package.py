"""The lazily imported public names of the top-level package."""

import subprocess
import sys

import pytest

import qhybrid


@pytest.mark.parametrize("name", qhybrid.__all__)
def test_public_name_resolves(name):
    assert getattr(qhybrid, name).__name__ in (name, f"qhybrid.{name}")


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="QuantumLayers"):
        qhybrid.QuantumLayers  # noqa: B018


def test_importing_package_imports_no_numerical_library():
    script = "import qhybrid, sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"numpy", "qiskit", "torch"}.isdisjoint(modules)
