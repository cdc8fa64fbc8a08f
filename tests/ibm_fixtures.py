"""Fixtures for tests that submit jobs, and a launcher for subprocesses with a socket guard."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from fake_ibm_server import FakeIbmServer
from qiskit_ibm_runtime.accounts import management

from qhybrid.devices import Router
from qhybrid.jobs import estimation, polling
from qhybrid.jobs.providers import transport

# A new process does not inherit the socket guard of conftest.py, so this installs one.
_PRELUDE = """
import sys

def guard_sockets(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        host = arguments[1][0] if event == "socket.connect" else arguments[0]
        if host not in ("127.0.0.1", "::1"):
            raise SystemExit(f"A test attempted to connect to the non-loopback host {host}")

sys.addaudithook(guard_sockets)
"""


def start_python(code, *arguments, stdin=subprocess.DEVNULL):
    return subprocess.Popen(
        [sys.executable, "-c", _PRELUDE + code, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[:2]))},
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.fixture
def no_account(tmp_path, monkeypatch):
    """Isolate the account file, whose path the client resolved before HOME was replaced."""
    path = tmp_path / "home" / "qiskit-ibm.json"
    monkeypatch.setattr(management, "_DEFAULT_ACCOUNT_CONFIG_JSON_FILE", str(path))
    monkeypatch.setenv("XDG_STATE_HOME", str(path.parent / "state"))
    monkeypatch.setattr(estimation, "Router", partial(Router, seeds=1))
    return path


@pytest.fixture
def ibm(no_account, monkeypatch):
    """Configure the client to use a `FakeIbmServer`, and shorten all delays."""
    server = FakeIbmServer()
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(transport, "BACKOFF_SECONDS", 0)
    monkeypatch.setattr(polling, "LOOKUP_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(polling, "POLL_SECONDS", 0.02)
    yield server
    server.close()
