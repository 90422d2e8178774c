"""The health signals in a job's status, and the start and end of each fault."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator

from driftgrid.config.spec import Spec
from driftgrid.pipeline.health_rules import Fault, find_faults
from driftgrid.pipeline.job import Job
from driftgrid.state.coordinator import CoordinatorState
from driftgrid.state.row_quality import FUTURE_TIME_REASON, RowQuality
from driftgrid.storage.status import Incident, JobStatus, RecentRows, drop_old_incidents

_MAX_ARRIVAL_GAP_SECONDS = 60.0


class HealthTracker:
    def __init__(self, job: Job, previous: JobStatus) -> None:
        """`previous` is the last status before a restart, from which the incidents continue."""
        self._job, self._previous = job, previous
        self._watermark: float | None = None  # at the last poll

    def add_signals(self, status: JobStatus, state: CoordinatorState) -> JobStatus:
        """Return `status` with the keys that describe its health."""
        status = status | {
            "recent": _summarize_recent_rows(state.quality, status["updated"], self._job.spec),
            "future_rows": state.quality.future_count,
        }
        watermark = self._job.source.watermark_tracker.get_watermark()
        status["times"] = self._update_times(status, state, watermark)
        status["partitions"] = sorted(
            self._list_partitions() | {*self._find_new_partitions(status)}
        )
        status["incidents"] = self._update_incidents(status)
        self._previous, self._watermark = status, watermark
        return status

    def _update_times(
        self, status: JobStatus, state: CoordinatorState, watermark: float
    ) -> dict[str, float]:
        now, previous = status["updated"], self._previous
        times = dict(previous.get("times", {}))
        if status["future_rows"] > previous.get("future_rows", 0):
            times["future_row"] = now
        if status["snapshots"] > previous.get("snapshots", 0):
            times["snapshot"] = now
        if self._job.source.is_bounded:
            return times
        if times.get("snapshot") == now or self._watermark is None:
            times.pop("first_row", None)
        elif status["waiting"] > previous["waiting"]:
            # A pause in the input is no part of the time for which rows have arrived.
            pause = max(now - times.get("last_row", now) - _MAX_ARRIVAL_GAP_SECONDS, 0.0)
            times["first_row"] = min(times.get("first_row", math.inf) + pause, now)
            times["last_row"] = now
        next_snapshot, lateness = status["next_snapshot"], self._job.spec.lateness
        is_due = next_snapshot is not None and state.max_time - lateness > next_snapshot
        if is_due and watermark == self._watermark:
            times.setdefault("stall", now)
        else:
            times.pop("stall", None)
        return times

    def _list_partitions(self) -> set[int]:
        return {*self._job.manifest.start_offsets, *self._previous.get("partitions", [])}

    def _find_new_partitions(self, status: JobStatus) -> list[int]:
        return sorted({*map(int, status.get("offsets", {}))} - self._list_partitions())

    def _update_incidents(self, status: JobStatus) -> list[Incident]:
        now, incidents = status["updated"], self._previous.get("incidents", [])
        active_names = {incident["name"] for incident in incidents if incident["end"] is None}
        faults = {(f.name, f.subject): f for f in find_faults(self._job.spec, status, active_names)}
        updated = [*_continue_incidents(incidents, faults, now)]
        updated += [
            Incident(name=name, subject=subject, message=message, start=now, end=None)
            for name, message, subject in faults.values()
        ]
        for partition in self._find_new_partitions(status):
            name, message = "partition_added", f"Partition {partition} was added, and is read."
            updated.append(
                Incident(name=name, subject=str(partition), message=message, start=now, end=now)
            )
        return drop_old_incidents(updated, now)


def _continue_incidents(
    incidents: list[Incident], faults: dict[tuple[str, str], Fault], now: float
) -> Iterator[Incident]:
    """End the incidents that are not in `faults`, and remove the others from `faults`."""
    for incident in incidents:
        if incident["end"] is not None:
            yield incident
        elif fault := faults.pop((incident["name"], incident["subject"]), None):
            yield incident | {"message": fault.message}
        else:
            yield incident | {"end": now}


def _summarize_recent_rows(quality: RowQuality, now: float, spec: Spec) -> RecentRows:
    counts = quality.get_recent_counts(now)
    row_count, missing = counts.read, dict(sorted(counts.missing.items()))
    reasons = {reason: count / row_count for reason, count in counts.rejection_reasons.items()}
    rejected_fractions = defaultdict[str, float](float)
    for reason, fraction in reasons.items():
        for name in _find_reason_columns(reason, spec):
            rejected_fractions[name] += fraction
    return RecentRows(
        rows=row_count,
        rejected_fraction=counts.rejected / max(row_count, 1),
        late_fraction=counts.late / max(row_count, 1),
        rejection_reasons=reasons,
        rejected_fractions=dict(rejected_fractions),
        missing_fractions={name: n / counts.accepted for name, n in missing.items() if n},
        usual_missing_fractions={
            name: baseline.fraction
            for name, count in missing.items()
            if (baseline := quality.baselines.get(name))
            and baseline.is_exceeded(count, counts.accepted)
        },
    )


def _find_reason_columns(reason: str, spec: Spec) -> list[str]:
    if reason == FUTURE_TIME_REASON:
        return [spec.time] if spec.time else []
    if "clustered column" in reason:
        return spec.columns
    return re.findall(r"(?:^| )'(.+?)'(?= |$)", reason)
