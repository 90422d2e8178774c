"""A client for Flink's REST API."""

import json
import re
import urllib.error
import urllib.request
from collections.abc import Callable
from typing import Any, NamedTuple

from driftgrid.errors import ConfigurationError, ServiceUnavailableError
from driftgrid.waiting import wait_until

TERMINAL_STATES = ("FINISHED", "FAILED", "CANCELED")
# In seconds. The first is `execution.checkpointing.timeout` of job.toml.
SAVEPOINT_TIMEOUT = 3600.0
_REQUEST_TIMEOUT = 10.0
# A cluster is addressed directly, whatever proxy the environment sets.
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def send_request(address: str, path: str, body: Any = None, method: str | None = None) -> Any:
    """Raises `OSError` if the cluster does not respond, or responds with an error."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(f"http://{address}/{path}", data, method=method)
    with _OPENER.open(request, timeout=_REQUEST_TIMEOUT) as response:
        return json.load(response)


def get_free_slot_count(address: str) -> int:
    if not re.fullmatch(r"[\w.\[\]:-]+:\d+", address):
        raise ConfigurationError(
            "--cluster is written HOST:PORT, with the port of Flink's web interface."
        )
    try:
        return int(send_request(address, "overview")["slots-available"])
    except (OSError, ValueError, KeyError) as error:
        raise ServiceUnavailableError(f"No Flink cluster responds at {address}.") from error


class JobFailure(NamedTuple):
    time: float  # Unix time
    stack_trace: str


class RemoteJob(NamedTuple):
    address: str
    id: str

    def get_state(self) -> str | None:
        """Flink's name for the job's state, or None if the cluster does not know the job."""
        try:
            return str(self._send_request("/status")["status"])
        except urllib.error.HTTPError as error:
            if error.code == 404:
                return None
            raise

    def list_failures(self) -> list[JobFailure]:
        """The job's last few failures, oldest first."""
        entries = self._send_request("/exceptions")["exceptionHistory"]["entries"]
        return [JobFailure(e["timestamp"] / 1000, e["stacktrace"]) for e in reversed(entries)]

    def trigger_checkpoint(self) -> None:
        self._send_request("/checkpoints", {})

    def cancel_job(self) -> None:
        self._send_request("?mode=cancel", method="PATCH")

    def stop_with_savepoint(
        self,
        directory_uri: str,
        timeout: float = SAVEPOINT_TIMEOUT,
        is_abandoned: Callable[[], bool] = lambda: False,
    ) -> bool:
        """Stop without ending the input. Return whether the savepoint succeeded."""
        body = {"targetDirectory": directory_uri, "drain": False}
        request_id = self._send_request("/stop", body)["request-id"]

        def get_completed_response() -> Any:
            response = self._send_request(f"/savepoints/{request_id}")
            return response if response["status"]["id"] == "COMPLETED" or is_abandoned() else None

        response = wait_until(get_completed_response, "the savepoint", timeout)
        return "location" in (response.get("operation") or {})

    def _send_request(self, suffix: str, body: Any = None, method: str | None = None) -> Any:
        return send_request(self.address, f"jobs/{self.id}{suffix}", body, method)
