"""The time of one snapshot in the gather: clustering, id tracking and writing the tables."""

from typing import Any

import numpy as np

from benchmarks.formatting import print_table
from benchmarks.streams import Stream
from benchmarks.timing import BenchmarkConfig, measure_wall_seconds
from driftgrid import Clusterer
from driftgrid.analysis.totals import get_totals_width
from driftgrid.grid.summary import ShardSummary
from driftgrid.methods.registry import create_method
from driftgrid.pipeline.job import Job
from driftgrid.pipeline.publisher import Publisher
from driftgrid.pipeline.validation import RowValidator
from driftgrid.state.messages import SnapshotCounts, Trigger
from driftgrid.storage.commit_log import StagingWriter
from driftgrid.storage.manifest import Manifest
from driftgrid.storage.run_directory import RunDirectory

# (column count, cell size). With a cell size of None, planning selects it.
_CASES = [(2, None), (2, 0.3), (2, 0.1), (10, None), (10, 10.0), (40, None)]


def _measure_snapshot(
    config: BenchmarkConfig, column_count: int, cell_size: float | None
) -> list[Any]:
    table = Stream(config.scale_rows(1_000_000), column_count, time_kind=None).generate_table()
    spec = Clusterer(cell_size=cell_size).fit(table).plan
    rows = RowValidator.from_spec(spec).convert_rows(table, np.arange(len(table)))[0]
    cells = create_method(spec).aggregate_rows(rows, np.zeros(rows.size, np.int64))[0].cells
    directory = RunDirectory(config.scratch_directory / "gather")
    manifest = Manifest(source_name="files", initial_time=0.0)
    publisher = Publisher(Job(spec, manifest, directory), StagingWriter(directory, staged=False))
    counts = SnapshotCounts(np.zeros(get_totals_width(column_count)), rejected_count=0)
    trigger = Trigger(0, "snapshot", 0, 0.0, snapshot_number=1, counts=counts)
    summaries = [ShardSummary(cells, 0, {})]
    seconds = measure_wall_seconds(lambda: publisher.apply_trigger(trigger, summaries))
    return [column_count, cell_size or "chosen", f"{cells.size:,}", f"{1000 * seconds:,.0f}"]


def run_benchmark(config: BenchmarkConfig) -> None:
    headings = ["Columns", "Cell size", "Cells", "Milliseconds"]
    rows = (_measure_snapshot(config, *case) for case in _CASES)
    print_table("One snapshot of a million rows", headings, rows)
