"""Tests run with a temporary home directory, and may connect to loopback addresses only."""

import ipaddress
import os
import socket

import pytest
from hypothesis import settings

# Tests run in two processes, whose idle threads would otherwise busy-wait for the same cores.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def _require_loopback(host):
    try:
        is_allowed = host in (None, "localhost") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_allowed = False
    if not is_allowed:
        pytest.fail(f"A test attempted to connect to the non-loopback host {host}")


@pytest.fixture(autouse=True, scope="session")
def isolate_environment(tmp_path_factory):
    connect, resolve = socket.socket.connect, socket.getaddrinfo

    def connect_to_loopback(self, address):
        if self.family in (socket.AF_INET, socket.AF_INET6):
            _require_loopback(address[0])
        return connect(self, address)

    def resolve_loopback(host, *args, **kwargs):
        _require_loopback(host)
        return resolve(host, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket.socket, "connect", connect_to_loopback)
        patch.setattr(socket, "getaddrinfo", resolve_loopback)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        for name in list(os.environ):
            if name.startswith(("QISKIT_IBM_", "XDG_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        yield
