"""Logging each change of a run's health, in the process that submitted it."""

import logging
import time
from contextlib import suppress

from driftgrid.jobs.health import check_job_health
from driftgrid.pipeline.job import Job

_LOGGER = logging.getLogger(__name__)
_CHECK_INTERVAL_SECONDS = 2.0
# The runner and the supervisor report these themselves.
_UNLOGGED_NAMES = {"job_failed", "job_stopped", "job_interrupted"}
_UNLOGGED_NAMES |= {"job_restarting", "job_restarted"}


class HealthLog:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._check_time = time.time()
        self._active: set[tuple[str, str]] = set()  # names and subjects
        self._logged_starts: dict[tuple[str, str], float] = {}
        self._start_time = self._check_time

    def log_changes(self, *, is_final: bool = False) -> None:
        if is_final or time.time() - self._check_time >= _CHECK_INTERVAL_SECONDS:
            self._check_time = time.time()
            with suppress(OSError):  # the job reports a failure of its storage
                self._compare_health()

    def _compare_health(self) -> None:
        health, previous = check_job_health(self._job), self._active
        reasons = {(r["name"], r["subject"]): r["message"] for r in health.reasons}
        self._active = {key for key in reasons if key[0] not in _UNLOGGED_NAMES}
        for incident in health.incidents:
            key = name, _ = incident["name"], incident["subject"]
            if incident["start"] > self._logged_starts.get(key, self._start_time):
                self._logged_starts[key] = incident["start"]
                # It began and ended between two checks.
                if key not in previous and name not in _UNLOGGED_NAMES:
                    _LOGGER.warning("Incident (%s): %s", name, incident["message"])
        for key in sorted(self._active - previous):
            _LOGGER.warning("Unhealthy (%s): %s", key[0], reasons[key])
        ended_names = {name for name, _ in previous} - {name for name, _ in reasons}
        if ended_names and health.state == "running":
            verdict = "Healthy again" if health.healthy else "Recovered"
            _LOGGER.info("%s: %s ended.", verdict, ", ".join(sorted(ended_names)))
