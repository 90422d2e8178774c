"""The coordinator's Flink metrics. A gauge in PyFlink is an integer, so fractions are in ppm."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from pyflink.datastream import RuntimeContext

from driftgrid.pipeline.monitor import JobMonitor
from driftgrid.storage.status import JobStatus

# Every gauge is reported after every batch, so those of columns and reasons are added on demand.
_MAX_GAUGE_COUNT = 128
_GaugeKey = tuple[str] | tuple[str, str, str]  # a name, and optionally a label and its value


def register_metrics(runtime_context: RuntimeContext, monitor: JobMonitor) -> None:
    coordinator = monitor.coordinator
    metrics = runtime_context.get_metrics_group().add_group("driftgrid")
    metrics.gauge("rows", lambda: coordinator.state.read_count)
    metrics.gauge("rejected_rows", lambda: coordinator.state.rejected_count)
    metrics.gauge("late_rows", lambda: coordinator.state.late_count)
    metrics.gauge("waiting_rows", lambda: coordinator.state.pending_count)
    monitor.listeners.append(_HealthGauges(metrics).update_values)


class _HealthGauges:
    def __init__(self, metrics: Any) -> None:
        self._metrics = metrics
        self._values: dict[_GaugeKey, int] = {}

    def update_values(self, status: JobStatus) -> None:
        values = self._values
        values |= dict.fromkeys(values, 0)
        for key, value in _list_health_values(status):
            if key not in values:
                name, *label = key
                if name != "unhealthy" and len(values) >= _MAX_GAUGE_COUNT:
                    continue
                group = self._metrics.add_group(*label) if label else self._metrics
                group.gauge(name, partial(values.get, key))
            values[key] = round(value)


def _list_health_values(status: JobStatus) -> Iterator[tuple[_GaugeKey, float]]:
    now, recent, losses = status["updated"], status["recent"], status.get("losses", [])
    fault_names = {incident["name"] for incident in status["incidents"] if incident["end"] is None}
    partition, snapshot_time = status.get("slowest_partition"), status["times"].get("snapshot")
    yield ("healthy",), not fault_names
    yield ("snapshot_age_seconds",), -1 if snapshot_time is None else now - snapshot_time
    yield ("slowest_partition",), -1 if partition is None else partition
    yield ("recent_rejected_ppm",), 1e6 * recent["rejected_fraction"]
    yield ("recent_late_ppm",), 1e6 * recent["late_fraction"]
    yield ("future_rows",), status["future_rows"]
    yield ("input_losses",), len(losses)
    yield ("lost_records",), sum(loss["count"] or 0 for loss in losses)
    yield ("source_error",), bool(status.get("source_error"))
    for name in fault_names:
        yield ("unhealthy", "reason", name), 1
    for name, fraction in recent["rejected_fractions"].items():
        yield ("rejected_ppm", "column", name), 1e6 * fraction
    for name, fraction in recent["missing_fractions"].items():
        yield ("missing_ppm", "column", name), 1e6 * fraction
