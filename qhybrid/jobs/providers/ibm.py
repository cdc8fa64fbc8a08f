"""The provider of `ibm_*` backends, which uses qiskit-ibm-runtime and the user's account."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from qiskit_ibm_runtime import RuntimeJobV2, Sampler
from qiskit_ibm_runtime.exceptions import RuntimeInvalidStateError

from qhybrid.devices import Device
from qhybrid.devices.measurement import REGISTER_NAME
from qhybrid.errors import InputError, QhybridError
from qhybrid.jobs.ledger import Ledger
from qhybrid.jobs.mitigation import LAYER_PUB, list_pub_names
from qhybrid.jobs.providers.base import JobRequest, NoAccountError, SendError
from qhybrid.jobs.providers.ibm_adapter import (
    Account,
    GuardedService,
    decode_result,
    download_result_text,
    read_accounts,
)
from qhybrid.jobs.providers.transport import (
    describe_request_error,
    iterate_causes,
    sanitize_message,
    suppress_client_output,
)
from qhybrid.jobs.records import Instance, JobState
from qhybrid.utils.durable_writes import write_atomically

_ACCOUNT_HINT = (
    "Set QISKIT_IBM_TOKEN to your API key, or save it with QiskitRuntimeService.save_account"
)
_NO_QUOTA_MESSAGE = (
    "has no remaining QPU time. Wait for its quota to renew, or select another with --instance"
)


def _find_account() -> tuple[Account, str | None]:
    """Return the default account, or else the only saved account and its name."""
    try:
        accounts = read_accounts()
    except OSError:  # The client tries to create the missing account file.
        accounts = {}
    except Exception:
        raise InputError(f"The saved IBM account cannot be read. {_ACCOUNT_HINT}.") from None
    if not accounts:
        raise NoAccountError(f"No IBM account was found. {_ACCOUNT_HINT}.")
    if len(accounts) > 1:
        raise InputError(
            f"None of the saved IBM accounts ({', '.join(map(str, accounts))}) is the default. "
            f"{_ACCOUNT_HINT} and set_as_default=True."
        )
    [(name, account)] = accounts.items()
    return account, name


@contextmanager
def _translate_client_errors(action: str, token: str) -> Iterator[None]:
    """Raise `QhybridError` for any client exception, dropping a chain that may hold `token`."""
    try:
        with suppress_client_output():
            yield
    except QhybridError:
        raise
    except Exception as error:
        statuses = {getattr(cause, "status_code", None) for cause in iterate_causes(error)}
        reason = describe_request_error(error, token)
        if reason.startswith("HTTP 401") or (action == "sign in" and statuses & {400, 401, 403}):
            raise InputError(
                f"IBM did not accept the API key ({reason}). {_ACCOUNT_HINT}."
            ) from None
        raise QhybridError(f"Cannot {action} at IBM ({reason}). Try the command again.") from None


class IbmProvider:
    """A `Provider` that is bound to one instance, so that no job is billed to another."""

    def __init__(self, instance: Instance) -> None:
        self.instance: Instance | None = instance
        account, account_name = _find_account()
        self._name, self._token = instance.name, account.token
        with _translate_client_errors("sign in", self._token):
            self._service = GuardedService(instance.crn, account_name)
        self._backends: dict[str, Any] = {}
        self._jobs: dict[str, RuntimeJobV2] = {}

    @classmethod
    def from_backend(cls, backend: str, instance_name: str | None, is_billed: bool) -> IbmProvider:
        """Connect to `instance_name`, or else to an instance that offers `backend`, free if any.

        If `is_billed`, a paid instance must be named, even if it is the account's default.
        """
        account, _ = _find_account()
        with _translate_client_errors("sign in", account.token):
            entries = account.list_instances()
        instances = [
            _parse_instance(entry)
            for entry in entries
            if instance_name or _matches_account_filters(entry, account)
        ]
        candidates = [
            instance
            for instance in instances
            if instance_name in (None, instance.name, instance.crn)
        ]
        if not candidates:
            names = ", ".join(instance.name for instance in instances)
            raise InputError(
                f"The account has no instance {instance_name!r}. Choose one of: {names}."
                if instances
                else "No instance matches the saved region, plans and tags. Pass --instance."
                if entries
                else "The account has no instance. Create one on IBM Quantum Platform."
            )
        candidates.sort(
            key=lambda instance: (
                not instance.is_free,
                account.instance not in (instance.crn, instance.name),
            )
        )
        available_backends: set[str] = set()
        for instance in candidates:
            provider = cls(instance)
            available_backends.update(provider._service.backend_names)
            if backend not in provider._service.backend_names:
                continue
            if (
                is_billed
                and not instance.is_free
                and (instance_name is None or len(candidates) > 1)
            ):
                raise _build_paid_instance_error(backend, instance, candidates)
            return provider
        raise InputError(
            f"Unknown backend {backend!r}. "
            f"Choose one that {instance_name or 'the account'} can use: "
            f"{', '.join(sorted(available_backends)) or 'there is none'}."
        )

    def _get_backend(self, name: str) -> Any:
        if name not in self._backends:
            self._backends[name] = self._service.load_backend(name)
        return self._backends[name]

    def _get_job(self, job_id: str) -> RuntimeJobV2:
        if job_id not in self._jobs:
            self._jobs[job_id] = self._service.job(job_id)
        return self._jobs[job_id]

    def get_calibration(self, backend: str) -> Device:
        with _translate_client_errors(f"read the calibration of {backend}", self._token):
            ibm_backend = self._get_backend(backend)
            documents = ibm_backend.configuration().to_dict(), ibm_backend.properties().to_dict()
            return Device.from_ibm(backend, *documents)

    def get_remaining_seconds(self, backend: str) -> float | None:
        with _translate_client_errors(f"read the status of {backend}", self._token):
            status, usage = self._get_backend(backend).status(), self._service.usage()
        if not status.operational:
            raise QhybridError(
                f"{backend} is offline ({sanitize_message(status.status_msg, self._token)}). "
                "Try again later, or choose another --backend."
            )
        remaining_seconds = usage.get("usage_remaining_seconds")
        if usage.get("usage_limit_reached") or 0 in (
            remaining_seconds,
            usage.get("usage_remaining_ru"),
        ):
            raise QhybridError(f"The instance {self._name} {_NO_QUOTA_MESSAGE}.")
        return remaining_seconds

    def send_job(self, request: JobRequest, before_send: Callable[[], None]) -> str:
        assert request.time_limit >= 1, "IBM interprets a time limit of 0 as unlimited"
        options = {
            "max_execution_time": request.time_limit,
            "environment": {"job_tags": [request.tag]},
        }
        adapter = self._service.http_adapter
        adapter.prepare_job_request(before_send)
        try:
            with suppress_client_output():
                sampler = Sampler(self._get_backend(request.backend), options)
                return sampler.run(
                    list(map(tuple, request.pubs.values())), shots=request.shots
                ).job_id()
        except QhybridError:
            raise
        except Exception as error:
            status = 0 if adapter.response is None else adapter.response.status_code
            rejected = not adapter.may_have_arrived or (
                status // 100 == 4 and status not in (408, 429)
            )
            reason = describe_request_error(error, self._token)
            if status == 409:
                reason += f"; the instance {self._name} {_NO_QUOTA_MESSAGE}"
            raise SendError(reason, rejected=rejected, throttled=status == 429) from None

    def find_jobs(self, tag: str) -> list[str]:
        with _translate_client_errors("search for a job", self._token):
            return self._service.find_job_ids(tag)

    def get_status(self, job_id: str) -> tuple[JobState, str | None]:
        with _translate_client_errors(f"read the status of job {job_id}", self._token):
            state, reason = self._service.read_job_status(self._get_job(job_id))
        return state, sanitize_message(reason, self._token) if reason else None

    def download_result(self, job_id: str, ledger: Ledger, index: int) -> None:
        path = ledger.get_response_path(index)
        with suppress(OSError, QhybridError):
            return ledger.write_bits(index, _decode_bits(ledger, index))
        with _translate_client_errors(f"download the result of job {job_id}", self._token):
            text = download_result_text(self._get_job(job_id))
        if not text:
            raise QhybridError(f"IBM returned an empty result for job {job_id}. Try again later.")
        write_atomically(path, text)
        ledger.write_bits(index, _decode_bits(ledger, index))

    def get_usage(self, job_id: str) -> tuple[float | None, float | None]:
        with _translate_client_errors(f"read the usage of job {job_id}", self._token):
            usage = self._get_job(job_id).metrics().get("usage") or {}
        if usage.get("status", "pending") == "pending":
            return None, None
        minutes = usage.get("value")
        return usage.get("qpu_charge_time_seconds"), None if minutes is None else 60 * minutes

    def cancel_job(self, job_id: str) -> None:
        with (
            _translate_client_errors(f"cancel job {job_id}", self._token),
            suppress(RuntimeInvalidStateError),
        ):
            self._get_job(job_id).cancel()
        del self._jobs[job_id]  # The cached status is "cancelled", but the job may have finished.


def _build_paid_instance_error(
    backend: str, paid_instance: Instance, candidates: list[Instance]
) -> InputError:
    same_name_instances = [
        instance for instance in candidates if instance.name == paid_instance.name
    ]
    identifier = paid_instance.name if len(same_name_instances) == 1 else paid_instance.crn
    if names := [instance.name for instance in candidates if instance.plan == "unknown"]:
        return InputError(
            f"IBM did not report whether the instance {names[0]} is free. Try again, or pass "
            f"--instance {shlex.quote(names[0])} to use it even if it is paid."
        )
    return InputError(
        f"No free instance offers {backend}. To be billed on the {paid_instance.plan} plan, "
        f"pass --instance {shlex.quote(identifier)}."
    )


def _matches_account_filters(entry: dict, account: Account) -> bool:
    """Return whether the instance `entry` passes the filters that are saved with `account`."""
    plans = [plan.lower() for plan in account.plans_preference or [entry["plan"]]]
    has_tags = {tag.lower() for tag in account.tags or ()} <= set(entry["tags"] or ())
    return has_tags and entry["plan"] in plans and (account.region or "") in entry["crn"]


def _parse_instance(entry: dict) -> Instance:
    is_free = entry["pricing_type"] in ("free", "trial")
    return Instance(crn=entry["crn"], name=entry["name"], plan=entry["plan"], is_free=is_free)


def _decode_bits(ledger: Ledger, index: int) -> dict[str, np.ndarray]:
    """Return the bits of each PUB in the saved response for job `index`."""
    record, path = ledger.record, ledger.get_response_path(index)
    content, pub_names = path.read_bytes(), list_pub_names(record.extra_mitigators)
    shape = record.shots, len(record.get_measured_qubits(index))
    # Only the layer's set count is checked, because a copy of the ledger may have sent a follow-up
    # job with a different calibration size.
    set_counts = {
        LAYER_PUB: record.get_packing(index).count_rounds(record.count_parameter_sets(index))
    }
    try:
        return {
            name: np.asarray(pub_result[REGISTER_NAME], bool).reshape(
                set_counts.get(name, -1), *shape
            )
            for name, pub_result in zip(pub_names, decode_result(content), strict=True)
        }
    except Exception as error:
        raise QhybridError(
            f"IBM's response, saved in {path}, does not match the submitted job "
            f"({type(error).__name__}). Try the command again."
        ) from None
