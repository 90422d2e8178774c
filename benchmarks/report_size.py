"""The size of the report of a run with 1,000 snapshots of 100,000 cells in 500 clusters, and
a million alerts.

Only one snapshot is computed, and its tables are copied for each later time. The page is not
compressed, so identical snapshots do not reduce its size.
"""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import driftgrid
from driftgrid import Run
from driftgrid.report import write_report
from driftgrid.storage.maintenance import maintain_directory
from driftgrid.storage.tables import EVENTS_SCHEMA, add_time_column, get_file_name

SNAPSHOT_COUNT = 1_000
CELL_COUNT = 100_000
CLUSTER_COUNT = 500
ALERT_COUNT = 1_000_000


def create_long_run(directory: Path, **options: Any) -> Run:
    random, row_count = np.random.default_rng(0), 4 * CELL_COUNT
    x_indices, y_indices = np.divmod(random.integers(CLUSTER_COUNT, size=row_count), 25)
    columns = {"x": random.normal(40.0 * x_indices, 1.0), "y": random.normal(40.0 * y_indices, 1.0)}
    pq.write_table(pa.table(columns), directory / "rows.parquet")
    source, out = directory / "rows.parquet", directory / "run"
    run = driftgrid.run(source, out, engine="local", parallelism=1, cell_size=0.28, **options)
    table_names = ("snapshots", "clusters", "cells")
    tables = {name: getattr(run, name).drop_columns("time") for name in table_names}
    examples = run.examples.drop_columns("time")
    merge_event = {"kind": "merged", "id": 0, "related": [1]}
    tables["events"] = pa.Table.from_pylist([merge_event] * 10, EVENTS_SCHEMA)
    for number in range(2, SNAPSHOT_COUNT + 1):
        for name, table in tables.items():
            run.directory.write_table(
                get_file_name(name, number), add_time_column(run.spec, number * row_count, table)
            )
    last_examples = add_time_column(run.spec, SNAPSHOT_COUNT * row_count, examples)
    run.directory.write_table(get_file_name("examples", SNAPSHOT_COUNT), last_examples)
    return run


def add_alerts(run: Run) -> None:
    """Copy the first snapshot's alerts into each later interval, and merge the files."""
    alerts = run.alerts
    alerts = alerts.take(np.arange(ALERT_COUNT // (SNAPSHOT_COUNT - 1)) % len(alerts))
    interval = run.snapshots["time"][0].as_py()
    for number in range(2, SNAPSHOT_COUNT + 1):
        times = pc.add(alerts["time"], (number - 1) * interval)
        run.directory.write_table(
            get_file_name("alerts", number), alerts.set_column(0, "time", times)
        )
    maintain_directory(run.directory, run.spec)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        run = create_long_run(Path(directory), alert_rate=0.001)
        add_alerts(run)
        start_time = time.process_time()
        write_report(run)
        seconds, latest = time.process_time() - start_time, run.snapshots.to_pylist()[-1]
        byte_count = Path(run.directory.location, "report.html").stat().st_size
        print(
            f"{len(run.snapshots):,} snapshots, {latest['cells']:,} cells, {latest['clusters']} "
            f"clusters, {len(run.alerts):,} alerts: "
            f"{byte_count / 1e6:.1f} MB, written in {seconds:.1f} s of CPU"
        )


if __name__ == "__main__":
    main()
