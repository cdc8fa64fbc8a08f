"""All uses of qiskit-ibm-runtime's private API.

The client's version is pinned, and `tests/jobs/providers/test_ibm_adapter.py` checks the behavior
that this module depends on.
"""

import json
from contextlib import suppress
from typing import Any

from qiskit_ibm_runtime import QiskitRuntimeService, RuntimeJobV2
from qiskit_ibm_runtime.accounts import AccountManager, AccountNotFoundError
from qiskit_ibm_runtime.accounts.account import Account
from qiskit_ibm_runtime.decoders.executor.decoder import AVAILABLE_DECODERS
from qiskit_ibm_runtime.decoders.result_decoder import ResultDecoder

from qhybrid.jobs.providers.transport import SingleAttemptAdapter
from qhybrid.jobs.records import JobState

__all__ = ["Account", "GuardedService", "decode_result", "download_result_text", "read_accounts"]

# The client does not treat this status as final, and would wait for such a job indefinitely.
_TIMEOUT_STATUS = "CANCELLED - RAN TOO LONG"
_STATES = {
    "RUNNING": JobState.RUNNING,
    "DONE": JobState.DONE,
    "ERROR": JobState.FAILED,
    "CANCELLED": JobState.CANCELED,
    _TIMEOUT_STATUS: JobState.FAILED,
}


def read_accounts() -> dict[str | None, Account]:
    """Return the default account under the key None, or else all saved accounts by name."""
    with suppress(AccountNotFoundError):
        return {None: AccountManager.get()}
    return {**AccountManager.list()}


class GuardedService(QiskitRuntimeService):
    """IBM's client, with `http_adapter` mounted before its first request to the runtime API."""

    def __init__(self, instance: str, account_name: str | None) -> None:
        self.http_adapter = SingleAttemptAdapter()
        self.backend_names: list[str] = []
        super().__init__(instance=instance, name=account_name)

    def _discover_backends_from_instance(self, instance: str) -> list[tuple[str, bool]]:
        # The base implementation reports a failed request as an unknown backend.
        self._get_or_create_cloud_client(instance)
        client = self._active_api_client
        for scheme in ("http://", "https://"):
            client._session.mount(scheme, self.http_adapter)
        # If authentication fails later, the client sends the API key and blocks 60 s per request.
        client._session.auth.tm.get_token()
        if instance not in self._backends_info_per_instance:
            self._backends_info_per_instance[instance] = client.list_backends(True)
        entries = self._backends_info_per_instance[instance]
        backends = [(entry["name"], entry.get("class") == "mock") for entry in entries]
        self.backend_names = [name for name, is_mock in backends if not is_mock]
        return backends

    def load_backend(self, name: str) -> Any:
        """Return `backend(name)`, without reporting a failed request as an unknown name."""
        self._active_api_client.backend_configuration(name)
        return self.backend(name)

    def find_job_ids(self, tag: str) -> list[str]:
        """Return the IDs of the jobs with `tag`, oldest first."""
        # Read one page: `jobs` paginates indefinitely if the list's count exceeds its entries.
        page = self._active_api_client.jobs_get(limit=20, job_tags=[tag], descending=False)
        return [job["id"] for job in page["jobs"] if tag in (job.get("tags") or ())]

    def read_job_status(self, job: RuntimeJobV2) -> tuple[JobState, str | None]:
        """Return the state of `job`, and its unsanitized error message if it has one."""
        try:
            state = _STATES.get(job.status(), JobState.QUEUED)
        except Exception:
            # The client requests a failed job's result for more detail, and it may not exist.
            if job._status != "ERROR":
                raise
            state = JobState.FAILED
        reason = job._reason or job._error_message
        if job._status == _TIMEOUT_STATUS:
            return state, reason or "it reached its time limit"
        if state.is_aborted and not job._reason:
            # The client discards a reason code that has no reason text.
            details = self._active_api_client.job_get(job.job_id())["state"]
            if code := details.get("reasonCode") or details.get("reason_code"):
                reason = f"Error code {code}"
        return state, reason


class _IdentityDecoder(ResultDecoder):
    @classmethod
    def decode(cls, data: str) -> str:
        return data


def download_result_text(job: RuntimeJobV2) -> str:
    """Return the undecoded JSON of the result of `job`."""
    return job.result(decoder=_IdentityDecoder)


def decode_result(content: bytes) -> Any:
    """Return, for each PUB in the JSON `content`, a mapping from register name to bits.

    The client's public decoder is not used, because it imports any class that the JSON names.
    """
    convert, model = AVAILABLE_DECODERS[json.loads(content)["schema_version"]]
    return convert(model.model_validate_json(content))
