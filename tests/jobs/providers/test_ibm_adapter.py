"""The behavior of IBM's client that `ibm_adapter` depends on. Review the adapter if these fail."""

import pytest
import requests
from fake_ibm_server import FREE_INSTANCE, TOKEN
from qiskit import QuantumCircuit
from qiskit_ibm_runtime import QiskitRuntimeService, Sampler

from qhybrid.jobs import JobState
from qhybrid.jobs.providers.ibm_adapter import (
    GuardedService,
    decode_result,
    download_result_text,
    read_accounts,
)
from qhybrid.jobs.providers.transport import SingleAttemptAdapter


def build_circuit():
    circuit = QuantumCircuit(2)
    circuit.x(1)
    circuit.measure_all()
    return circuit


def test_private_client_api_matches_adapter(ibm):
    assert read_accounts()[None].token == TOKEN
    service = GuardedService(FREE_INSTANCE, None)
    assert service.backend_names == ibm.backends[FREE_INSTANCE]
    ibm.readout_error_rates = (0, 0)
    sampler = Sampler(service.load_backend("ibm_manila"), {"environment": {"job_tags": ["tag"]}})
    job_id = sampler.run([build_circuit()], shots=3).job_id()
    assert service.http_adapter.response.status_code == 200
    assert (service.find_job_ids("tag"), service.find_job_ids("other")) == ([job_id], [])
    [pub_result] = decode_result(download_result_text(service.job(job_id)).encode())
    assert pub_result["meas"].tolist() == [[False, True]] * 3

    ibm.jobs[0].reason_code = None
    for status, expected_state in (
        ("Running", JobState.RUNNING),
        ("Completed", JobState.DONE),
        ("Failed", JobState.FAILED),
        ("Cancelled", JobState.CANCELED),
        ("Cancelled - Ran too long", JobState.FAILED),
    ):
        ibm.jobs[0].status = status
        assert service.read_job_status(service.job(job_id))[0] is expected_state


def test_unpatched_client_duplicates_job_after_http_502(ibm):
    backend = QiskitRuntimeService(instance=FREE_INSTANCE).backend("ibm_manila")
    ibm.inject_fault = lambda _, method, path: (
        ("after", 502) if method == "POST" and path.endswith("/jobs") and not ibm.jobs else None
    )
    Sampler(backend).run([build_circuit()], shots=1)
    assert len(ibm.jobs) == 2


def test_api_key_is_not_sent_when_access_token_expires(ibm):
    url = f"{ibm.environment['QISKIT_IBM_URL']}/jobs"
    request = requests.Request("POST", url, {"Authorization": "apikey k"})
    with pytest.raises(requests.ConnectionError, match="could not be renewed"):
        SingleAttemptAdapter().send(request.prepare())
    assert ibm.requests == []
