"""The faults that a running job can see in its own status, each with its remedy."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from driftgrid.config.column_names import format_column_names
from driftgrid.config.spec import Spec
from driftgrid.state.row_quality import FUTURE_TIME_REASON
from driftgrid.storage.status import InputLoss, JobStatus, RecentRows

# In seconds: for how long a run is unhealthy after a loss, and after a row with a wrong clock.
LOSS_SECONDS = 3600.0
WRONG_CLOCK_SECONDS = 60.0
_MIN_STALL_SECONDS = 30.0
_MIN_OVERDUE_SECONDS = 300.0
_MAX_REJECTED_FRACTION = 0.05
_MAX_LATE_FRACTION = 0.1
_MIN_ROW_COUNT = 5  # fewer rejected or late rows are no fault, whatever their fraction
_MAX_LISTED_COUNT = 5


class Fault(NamedTuple):
    name: str
    message: str
    subject: str = ""  # the columns or locations; a fault is a new one when they change


def find_faults(spec: Spec, status: JobStatus, active_names: Collection[str]) -> list[Fault]:
    """A fraction in `active_names` must fall to half its limit, so that health does not flap."""
    return [
        *_find_source_faults(status),
        *_find_row_faults(status, active_names),
        *_find_time_faults(spec, status),
    ]


def _find_source_faults(status: JobStatus) -> Iterator[Fault]:
    if error := status.get("source_error"):
        message = f"The source cannot be read: {error.rstrip('.')}. Reading is retried."
        yield Fault("source_error", f"{message} Restore the source, or the access to it.")
    losses_by_kind = defaultdict[str, list[InputLoss]](list)
    for loss in status.get("losses", []):
        if status["updated"] - loss["detected"] < LOSS_SECONDS:
            losses_by_kind[loss["kind"]].append(loss)
    for kind, losses in losses_by_kind.items():
        locations = _format_names(dict.fromkeys(loss["location"] for loss in reversed(losses)))
        message = (
            f"{describe_losses(losses)}. Send those rows again, and retain the input "
            "for longer than the job may lag or be stopped."
        )
        yield Fault(kind, message, locations)


def describe_losses(losses: Collection[InputLoss]) -> str:
    locations = _format_names(dict.fromkeys(loss["location"] for loss in losses))
    counts = [loss["count"] for loss in losses]
    count = sum(filter(None, counts))
    amount = f"{'At least ' * (None in counts)}{count:,} records" if count else "Some input"
    kinds = ", ".join(dict.fromkeys(loss["kind"].replace("_", " ") for loss in losses))
    return f"{amount} can never be read ({kinds}: {locations})"


def _find_row_faults(status: JobStatus, active_names: Collection[str]) -> Iterator[Fault]:
    recent = status["recent"]

    def is_exceeded(name: str, fraction: float, limit: float) -> bool:
        limit = limit / 2 if name in active_names else limit
        return fraction > limit and round(fraction * recent["rows"]) >= _MIN_ROW_COUNT

    if is_exceeded("rejected_rows", recent["rejected_fraction"], _MAX_REJECTED_FRACTION):
        yield Fault("rejected_rows", _describe_rejections(recent))
    if is_exceeded("late_rows", recent["late_fraction"], _MAX_LATE_FRACTION):
        yield Fault(
            "late_rows",
            f"{recent['late_fraction']:.0%} of the last {recent['rows']:,} rows arrived after "
            "their snapshot. Check the producers' clocks and delays, or resume with a higher "
            "`lateness`.",
        )
    if usual_fractions := recent["usual_missing_fractions"]:
        columns = [
            f"'{name}' ({recent['missing_fractions'][name]:.0%}, usually {usual_fraction:.0%})"
            for name, usual_fraction in usual_fractions.items()
        ]
        yield Fault(
            "missing_values",
            f"Values are missing from the recent rows in {_format_names(columns)}. If a field was "
            "renamed or removed, restore it in the producer, or start a new run.",
            _format_names(usual_fractions),
        )


def _describe_rejections(recent: RecentRows) -> str:
    reasons = [f"{text} ({fraction:.0%})" for text, fraction in recent["rejection_reasons"].items()]
    text = "; ".join(reasons[:_MAX_LISTED_COUNT])
    if names := [f"'{name}'" for name in recent["rejected_fractions"] if f"'{name}'" not in text]:
        text += f". This concerns {_format_names(names)}"
    return (
        f"{recent['rejected_fraction']:.0%} of the last {recent['rows']:,} rows were rejected: "
        f"{text}. The table rejected/ has the records. Correct the producer, or start a new run "
        "for the changed format."
    )


def _find_time_faults(spec: Spec, status: JobStatus) -> Iterator[Fault]:
    now, times = status["updated"], status["times"]
    if "future_row" in times and now - times["future_row"] < WRONG_CLOCK_SECONDS:
        column = f"'{spec.time}'" if spec.time else "the record time"
        yield Fault(
            "wrong_clocks",
            f"Rows are rejected because {FUTURE_TIME_REASON} ({status['future_rows']:,} so far). "
            f"Find their producer in the table rejected/, and correct its clock for {column}.",
        )
    if partitions := _format_names([*map(str, status.get("ahead", []))]):
        yield Fault(
            "partition_ahead",
            f"These partitions have times far ahead of the others: {partitions}. Correct their "
            "producers' clocks.",
            partitions,
        )
    if partitions := _format_names([*map(str, status.get("behind", []))]):
        yield Fault(
            "partition_behind",
            f"These partitions have times far behind the others, so their rows are late: "
            f"{partitions}. Correct their producers' clocks.",
            partitions,
        )
    stall_seconds, partition = now - times.get("stall", now), status.get("slowest_partition")
    if partition is not None and stall_seconds > max(_MIN_STALL_SECONDS, 3 * spec.idle_timeout):
        yield Fault(
            "time_stalled",
            f"Partition {partition} has held back a snapshot for {stall_seconds:,.0f} s. Check its "
            "broker, and its producer for an open transaction or a stopped clock.",
            str(partition),
        )
    elif spec.time_kind == "timestamp" and "first_row" in times:
        arrival_seconds = times["last_row"] - times["first_row"]
        if arrival_seconds > _MIN_OVERDUE_SECONDS + 3 * (spec.every + spec.lateness):
            yield Fault(
                "snapshot_overdue",
                f"Rows have arrived for {arrival_seconds:,.0f} s without a snapshot, since their "
                "times do not advance. Check the producers' clocks.",
            )


def _format_names(names: Collection[str]) -> str:
    return format_column_names(names, _MAX_LISTED_COUNT)
