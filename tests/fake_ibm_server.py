"""A fake of IBM's service on loopback, for the unmodified client. It does not import qhybrid.

It simulates the circuits that it receives, adds asymmetric readout errors, charges as IBM does, and
cancels a job whose elapsed time exceeds its limit.
"""

import base64
import json
import math
import re
import socket
import threading
import time
from dataclasses import dataclass, field
from functools import cache, cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlparse

import numpy as np
from fake_qpu import compute_charge, compute_shot_seconds, list_instructions, sample_bits
from ibm_quantum_schemas.common import CompressedTensorModel
from ibm_quantum_schemas.executor.version_2_0 import QuantumProgramResultModel
from qiskit_ibm_runtime import fake_provider
from qiskit_ibm_runtime.quantum_program.params_converters import QUANTUM_PROGRAM_PARAMS_CONVERTERS

TOKEN = "secret-api-key-0123456789"
FREE_INSTANCE, PAID_INSTANCE = (
    f"crn:v1:bluemix:public:quantum-computing:us-east:a/account:{name}::"
    for name in ("free", "paid")
)
_PLANS = {
    FREE_INSTANCE: ("my-open", "Open", "Free"),
    PAID_INSTANCE: ("my-paid", "Pay-As-You-Go", "PayGo"),
}
_SNAPSHOT_DIRECTORY = Path(fake_provider.__file__).parent / "backends"


@cache
def load_document(backend, kind):
    device_name = backend.removeprefix("ibm_")
    content = json.loads(
        (_SNAPSHOT_DIRECTORY / device_name / f"{kind}_{device_name}.json").read_text()
    )
    return content | {"backend_name": backend}


@dataclass
class Job:
    """A job. `status` is its status without a time limit, and `state` applies the limit."""

    id: str
    instance: str
    request: dict
    status: str
    elapsed_overhead_seconds: float
    charge_factor: float
    created_at: float = field(default_factory=time.monotonic)
    reason: str | None = None
    reason_code: int = 1517
    result: str | None = None
    accounted: bool = True

    @cached_property
    def full_charge(self):
        """The unrounded charge in seconds if the job completes."""
        documents = [load_document(self.request["backend"], kind) for kind in ("conf", "props")]
        items = [
            (math.prod(item.shape), compute_shot_seconds(item.circuit, *documents))
            for item in self.program.items
        ]
        return self.charge_factor * compute_charge(items, self.program.shots)

    @property
    def state(self):
        limit = self.request.get("cost") or math.inf
        if self.status == "Completed" and self.full_charge + self.elapsed_overhead_seconds > limit:
            return {"status": "Cancelled", "reason": "Ran too long", "reason_code": 1305}
        return {"status": self.status, "reason": self.reason, "reason_code": self.reason_code}

    @property
    def usage(self):
        if self.status in ("Queued", "Running") or not self.accounted:
            return {"status": "pending", "qpu_charge_time_seconds": 0, "value": 0}
        limit = self.request.get("cost") or math.inf
        seconds = min(self.full_charge, limit) if self.status == "Completed" else 0
        charge = math.ceil(seconds)
        return {"status": "complete", "qpu_charge_time_seconds": charge, "value": seconds / 60}

    @cached_property
    def program(self):
        converter = QUANTUM_PROGRAM_PARAMS_CONVERTERS["v2.0"]
        return converter.decoder(converter.model.model_validate(self.request["params"]))[0]

    def to_json(self):
        return {
            "id": self.id,
            "backend": self.request["backend"],
            "program": {"id": self.request["program_id"]},
            "tags": self.request.get("tags"),
            "created": "2026-01-01T00:00:00Z",
            "state": self.state,
        }


class FakeIbmServer:
    """An HTTP server with the endpoints that the client uses.

    Attributes:
        inject_fault: Called with (request index, method, path). It may return (phase, fault):
            "before" or "after" the request takes effect, and an HTTP status or "drop".
        new_status: The status of new jobs.
        listing_delay: The seconds until a new job appears in the job list.
        charge_factor: The multiplier of the charge of new jobs.
        elapsed_overhead_seconds: The amount by which a job's elapsed time exceeds its charge.
        consumed_seconds: The instance's usage, to which jobs' charges are added unless
            `usage_lags`.
        readout_error_rates: P(1 | 0) and P(0 | 1).
        stuck_qubits: Qubits that always read 0.
    """

    def __init__(self):
        self.jobs, self.requests = [], []
        self.backends = {
            crn: ["ibm_manila", "ibm_fez", "ibm_miami"] for crn in (PAID_INSTANCE, FREE_INSTANCE)
        }
        self.inject_fault = lambda request_index, method, path: None
        self.edit_properties = lambda properties: properties
        self.new_status, self.listing_delay, self.online, self.consumed_seconds = (
            "Completed",
            0.0,
            True,
            0,
        )
        self.readout_error_rates, self.stuck_qubits = (0.03, 0.12), set()
        self.elapsed_overhead_seconds, self.charge_factor, self.usage_lags = 4.7, 1.0, False
        self.edit_configuration = lambda configuration: configuration
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.fake_server = self
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    @property
    def environment(self):
        url = f"http://127.0.0.1:{self._server.server_port}"
        return {
            "QISKIT_IBM_TOKEN": TOKEN,
            "QISKIT_IBM_URL": f"{url}/experimental",
            "IAM_URL": url,
            "GLOBAL_SEARCH_URL": url,
            "GLOBAL_CATALOG_URL": f"{url}/catalog",
            "USAGE_DATA_OPT_OUT": "True",  # Disables the client's slow stack inspection.
        }

    def handle_request(self, method, path, query, instance, body):
        if path == "/identity/token":
            if parse_qs(body.decode())["apikey"] != [TOKEN]:
                return 400, {"errorMessage": "Provided API key could not be found."}
            claims = json.dumps({"iat": int(time.time()), "exp": int(time.time()) + 3600})
            token_segments = (
                base64.urlsafe_b64encode(segment.encode())
                for segment in ('{"alg":"none"}', claims, "sign")
            )
            return 200, {
                "access_token": b".".join(
                    segment.rstrip(b"=") for segment in token_segments
                ).decode()
            }
        if path == "/v3/resources/search":
            common_fields = {"doc": {"extensions": {"allocated": 1}}, "tags": []}
            items = [
                common_fields
                | {"crn": crn, "name": _PLANS[crn][0], "service_plan_unique_id": crn[-6:-2]}
                for crn in self.backends
            ]
            return 200, {"items": items}
        if path.startswith("/catalog/"):
            _, plan, pricing = _PLANS[FREE_INSTANCE if path.endswith("free") else PAID_INSTANCE]
            names = {"en": {"display_name": plan}}
            return 200, {"overview_ui": names, "metadata": {"pricing": {"type": pricing}}}
        path = path.removeprefix("/experimental")
        if path == "/instances/usage":
            jobs = [job for job in self.jobs if job.instance == instance and not self.usage_lags]
            consumed_seconds = self.consumed_seconds + sum(
                job.usage["qpu_charge_time_seconds"] for job in jobs
            )
            usage = {"usage_limit_seconds": 600, "usage_consumed_seconds": consumed_seconds}
            return 200, usage | {"usage_limit_reached": consumed_seconds >= 600}
        if path == "/backends":
            return 200, {"devices": [{"name": name} for name in self.backends[instance]]}
        if match := re.fullmatch(r"/backends/(\w+)/(\w+)", path):
            if match[2] == "status":
                return 200, {"state": self.online, "status": "active" if self.online else "offline"}
            if match[2] == "properties":
                return 200, self.edit_properties(load_document(match[1], "props"))
            return 200, self.edit_configuration(load_document(match[1], "conf"))
        return self._handle_job_request(method, path, query, instance, body)

    def _handle_job_request(self, method, path, query, instance, body):
        instance_jobs = {job.id: job for job in self.jobs if job.instance == instance}
        if (method, path) == ("POST", "/jobs"):
            job = Job(
                f"job{len(self.jobs)}",
                instance,
                json.loads(body),
                self.new_status,
                self.elapsed_overhead_seconds,
                self.charge_factor,
            )
            self.jobs.append(job)
            return 200, {"id": job.id, "backend": job.request["backend"]}
        if path == "/jobs":
            descriptions = [
                job.to_json()
                for job in instance_jobs.values()
                if set(query.get("tags", ())) <= set(job.request["tags"])
                and time.monotonic() >= job.created_at + self.listing_delay
            ]
            return 200, {"jobs": descriptions, "count": len(descriptions)}
        _, _, job_id, *action = path.split("/")
        if (job := instance_jobs.get(job_id)) is None:
            return 404, {"errors": [{"message": "Job not found"}]}
        if action == ["cancel"]:
            if job.status not in ("Queued", "Running"):
                return 409, {"errors": [{"message": "The job has ended"}]}
            job.status = "Cancelled"
            return 204, ""
        if action == ["metrics"]:
            return 200, {"usage": job.usage}
        if action == ["results"]:
            if job.state["status"] != "Completed":
                return 404, {"errors": [{"message": "No result"}]}
            job.result = job.result or self._simulate_program(job.program)
            return 200, job.result
        return 200, job.to_json()

    def _simulate_program(self, program):
        rng, items = np.random.default_rng(len(self.jobs)), []
        for item in program.items:
            circuit = item.circuit
            rows = item.circuit_arguments.reshape(math.prod(item.shape), circuit.num_parameters)
            bits = sample_bits(circuit, rows, program.shots, rng)
            bits ^= rng.random(bits.shape) < np.where(bits, *self.readout_error_rates[::-1])
            for _, qubits, clbits in list_instructions(circuit):
                if qubits[0] in self.stuck_qubits:
                    bits[..., list(clbits)] = False
            reshaped_bits = bits.reshape(*item.shape, program.shots, -1)
            results = {circuit.cregs[0].name: CompressedTensorModel.from_numpy(reshaped_bits)}
            items.append({"results": results, "metadata": {}})
        return QuantumProgramResultModel(
            data=items,
            metadata={"chunk_timing": []},
            passthrough_data=program.passthrough_data,
            semantic_role=program._semantic_role,
        ).model_dump_json()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        fake_server, url = self.server.fake_server, urlparse(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request_index = len(fake_server.requests)
        fake_server.requests.append((self.command, url.path))
        phase, fault_type = fake_server.inject_fault(request_index, self.command, url.path) or (
            None,
            None,
        )
        if phase != "before":
            instance = self.headers.get("Service-CRN")
            status, content = fake_server.handle_request(
                self.command, url.path, parse_qs(url.query), instance, body
            )
        if fault_type == "drop":
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        if fault_type:  # Echo the request's credentials, as a misconfigured proxy would.
            message = f"Injected fault for {self.headers.get('Authorization')} {body[:200]}"
            status, content = fault_type, {"errors": [{"message": message}]}
        encoded = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass
