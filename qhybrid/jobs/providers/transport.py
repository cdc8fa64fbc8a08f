"""HTTP handling for IBM's client: one POST per job, timeouts, and no token in any message.

The client retries `POST /jobs` after a 5xx response, which can create the job six times, and reads
without a timeout. Neither has a public setting, so `ibm_adapter` mounts `SingleAttemptAdapter` on
the client's session.
"""

import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from requests import ConnectionError as RequestsConnectionError
from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter
from urllib3.exceptions import ConnectTimeoutError, MaxRetryError
from urllib3.util.retry import Retry

CONNECT_SECONDS, READ_SECONDS, POST_SECONDS = 10.0, 60.0, 300.0
BACKOFF_SECONDS = 0.5


class SingleAttemptAdapter(HTTPAdapter):
    """Retries every request except the one that creates a job, whose outcome it records.

    Attributes:
        response: The response to that request, if one arrived.
        may_have_arrived: False as long as no byte of that request has been sent.
    """

    def __init__(self) -> None:
        transient_statuses = (408, 429, 500, 502, 503, 504, 520, 521, 522, 524)
        retry = Retry(
            total=4,
            allowed_methods=None,
            status_forcelist=transient_statuses,
            backoff_factor=BACKOFF_SECONDS,
            raise_on_status=False,
            respect_retry_after_header=False,
        )
        super().__init__(max_retries=retry)
        self._no_retry_adapter = HTTPAdapter(max_retries=0)
        self.before_send: Callable[[], None] | None = None
        self.may_have_arrived = False
        self.response: Response | None = None

    def prepare_job_request(self, before_send: Callable[[], None]) -> None:
        """Reset the recorded outcome, and call `before_send` before the next job request."""
        self.before_send, self.may_have_arrived, self.response = before_send, False, None

    def send(self, request: PreparedRequest, *args: Any, **options: Any) -> Response:
        # If it cannot renew its access token, the client sends the API key instead.
        if str(request.headers.get("Authorization")).startswith("apikey"):
            raise RequestsConnectionError("the access token could not be renewed")
        if request.method != "POST" or not request.path_url.endswith("/jobs"):
            options["timeout"] = CONNECT_SECONDS, READ_SECONDS
            return super().send(request, *args, **options)
        options["timeout"] = CONNECT_SECONDS, POST_SECONDS
        before_send, self.before_send = self.before_send, None
        if before_send:  # None after a redirect
            before_send()
        self.may_have_arrived = True
        try:
            # Use a new connection: the server may close an idle one while the request is sent.
            self._no_retry_adapter.close()
            self.response = self._no_retry_adapter.send(request, *args, **options)
        except RequestsConnectionError as error:
            cause = error.args[0] if error.args else None
            if isinstance(cause, MaxRetryError) and isinstance(cause.reason, ConnectTimeoutError):
                self.may_have_arrived = False  # No connection was established.
            raise
        return self.response


@contextmanager
def suppress_client_output() -> Iterator[None]:
    """Suppress the client's logs and warnings, which can contain a request's credentials."""
    logger = logging.getLogger("qiskit_ibm_runtime")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error` and the exceptions in its chain, outermost first."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def sanitize_message(text: object, token: str) -> str:
    """Return `text` as one short printable line, with the API key and access tokens masked."""
    line = re.sub(r"eyJ[\w-]+\.[\w-]+\.[\w-]*", "***", str(text).replace(token, "***"))
    line = " ".join(
        "".join(character if character.isprintable() else " " for character in line).split()
    )
    return (line if len(line) <= 300 else f"{line[:300]}…").rstrip(".")


def describe_request_error(error: BaseException, token: str) -> str:
    """Return the root cause of a failed request: the HTTP status and message, or the OS error."""
    chain = list(iterate_causes(error))
    for cause in chain:
        response = getattr(cause, "response", None)
        if response is None:
            response = getattr(cause, "http_response", None)
        if response is not None:
            return sanitize_message(
                f"HTTP {response.status_code}: {_extract_message(response)}", token
            )
    return sanitize_message(chain[-1] if str(chain[-1]) else type(chain[-1]).__name__, token)


def _extract_message(response: Response) -> str:
    try:
        body = response.json()
        return body.get("errorMessage") or (body.get("error") or body["errors"][0])["message"]
    except ValueError, LookupError, TypeError, AttributeError:
        return response.text or response.reason
