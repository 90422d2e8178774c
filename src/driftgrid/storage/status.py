"""`status.json`: the progress that a running job reports. Also where it takes requests."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import TypedDict, cast

from driftgrid.storage.run_directory import RunDirectory

STATUS_FILE = "status.json"
REQUESTS_DIRECTORY = "requests"
RESPONSES_DIRECTORY = "answers"
_MAX_INCIDENT_AGE_SECONDS = 86_400.0
_MAX_INCIDENTS_PER_NAME = 5


class InputLoss(TypedDict):
    """Input that can never be read."""

    kind: str  # such as "lost_offsets"
    location: str  # a partition or a file
    count: int | None  # of rows or offsets; None if unknown
    detected: float  # Unix time


class RecentRows(TypedDict):
    """Each fraction is of the `rows` that were read last. One that is 0 has no key."""

    rows: int
    rejected_fraction: float
    late_fraction: float
    rejection_reasons: dict[str, float]
    rejected_fractions: dict[str, float]  # by the column that a reason names
    missing_fractions: dict[str, float]  # by column, of the accepted rows
    usual_missing_fractions: dict[str, float]  # of the columns whose fraction is now unusual


class Incident(TypedDict):
    """A fault, or an event that is none. Times are Unix times."""

    name: str
    subject: str  # distinguishes the incidents of one name
    message: str
    start: float
    end: float | None  # None while it lasts


class JobStatus(TypedDict, total=False):
    updated: float
    read: int
    rejected: int
    late: int
    waiting: int
    snapshots: int
    latest: float | None
    stream_time: float  # `latest`, without a minority that is ahead
    next_snapshot: float | None
    losses: list[InputLoss]
    source_error: str | None  # why the source cannot be read at present
    recent: RecentRows
    future_rows: int
    # Unix times of the last "snapshot" and "future_row"; of the "first_row" and "last_row" since
    # that snapshot; and since when a due snapshot is held back ("stall").
    times: dict[str, float]
    incidents: list[Incident]
    # Of a partitioned source.
    partitions: list[int]  # all that the run has seen
    topic_id: str | None  # differs once the topic is created again
    offsets: dict[str, int]
    idle: list[int]
    majority_time: float | None  # that the partitions with half of the recent rows have reached
    is_caught_up: bool  # whether no partition has a backlog
    slowest_partition: int | None  # whose time is the watermark's, while others are later
    behind: list[int]  # caught up, and no longer waited for, since their times lag the stream's
    ahead: list[int]  # whose times exceed those of the caught-up majority by over `max_ahead`


def read_status(directory: RunDirectory) -> JobStatus:
    """Empty until the job has reported."""
    return cast(JobStatus, directory.read_json(STATUS_FILE) or {})


def drop_old_incidents(incidents: Sequence[Incident], now: float) -> list[Incident]:
    """Keep those that last, and the last few of each name that ended recently."""
    kept, counts = [], Counter[str]()
    for incident in reversed(incidents):
        name, end = incident["name"], incident["end"]
        counts[name] += 1
        if end is None or (
            now - end < _MAX_INCIDENT_AGE_SECONDS and counts[name] <= _MAX_INCIDENTS_PER_NAME
        ):
            kept.append(incident)
    return kept[::-1]


def get_response_name(request_name: str) -> str:
    return f"{RESPONSES_DIRECTORY}/{PurePosixPath(request_name).stem}.parquet"


def get_refusal_name(request_name: str) -> str:
    """The file with the reason why a request has no response, as a JSON string."""
    return f"{REQUESTS_DIRECTORY}/.{PurePosixPath(request_name).stem}.refused"
