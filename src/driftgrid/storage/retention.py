"""Which output is older than `retention`. The record of that is written before it is deleted."""

import math
from typing import NamedTuple

import pyarrow as pa

from driftgrid.config.spec import Spec
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.table_queries import (
    count_snapshots_until,
    get_snapshot_numbers,
    read_snapshot_rows,
    to_raw_times,
)

EXPIRY_FILE = ".work/expiry.json"


class Expiry(NamedTuple):
    """The deleted part of the output. Times are as `to_raw_times` returns them."""

    snapshot_count: int
    first_time: float  # of the run's first snapshot
    last_time: float  # of the last deleted one
    row_count: int  # the rejected rows among this many of the input are deleted

    def get_min_key(self, table: str) -> str:
        """The least key of a file that is kept. Plans are all kept."""
        if table == "rejected":
            return f"{self.row_count:015}"
        return "" if table == "plans" else f"{self.snapshot_count + 1:09}"

    def drop_expired_rows(self, table: str, rows: pa.Table) -> pa.Table:
        if table == "plans":
            return rows
        if table == "rejected":
            return rows.filter(rows["row"].to_numpy() >= self.row_count)
        return rows.filter(to_raw_times(rows["time"]) > self.last_time)


def get_raw_time_scale(spec: Spec) -> float:
    """The factor from a duration of the spec to one between raw times."""
    return 1e6 if spec.time_kind == "timestamp" else 1.0


def read_expiry(directory: RunDirectory) -> Expiry | None:
    """None if nothing has been deleted."""
    fields = directory.read_json(EXPIRY_FILE)
    return Expiry(**fields) if fields else None


def advance_expiry(directory: RunDirectory, spec: Spec, tolerance: float) -> Expiry | None:
    """Record the snapshots that are more than `spec.retention` before the latest.

    Nothing changes until the oldest exceeds that by `tolerance`, a fraction of it.
    """
    expiry = read_expiry(directory)
    if math.isinf(spec.retention) or not (numbers := get_snapshot_numbers(directory)):
        return expiry
    first_number = max(numbers[0], expiry.snapshot_count + 1 if expiry else 0)
    bounds = read_snapshot_rows(directory, sorted({first_number, numbers[-1]}))
    first_time, latest_time = to_raw_times([bounds[0]["time"], bounds[-1]["time"]]).tolist()
    retention = spec.retention * get_raw_time_scale(spec)
    if latest_time - first_time <= retention * (1 + tolerance):
        return expiry
    count = count_snapshots_until(directory, latest_time - retention, inclusive=False)
    if count < first_number:
        return expiry
    (last,) = read_snapshot_rows(directory, [count])
    expiry = Expiry(
        snapshot_count=count,
        first_time=expiry.first_time if expiry else first_time,
        last_time=to_raw_times([last["time"]]).item(),
        # A bounded input's rejected rows may all count in its last snapshot.
        row_count=last["rejected"] and last["rows"] + last["rejected"],
    )
    directory.write_json(EXPIRY_FILE, expiry._asdict(), durable=True)
    return expiry
