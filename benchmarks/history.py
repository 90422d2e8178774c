"""The size of `history/` and the accuracy of window queries: python -m benchmarks.history"""

import argparse
import math
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from sklearn.metrics import adjusted_rand_score

from benchmarks.formatting import print_table
from driftgrid import Run
from driftgrid.config.execution import ExecutionOptions
from driftgrid.datasets import generate_demo_stream
from driftgrid.jobs.prepare import prepare_job, save_job
from driftgrid.jobs.runner import launch_job
from driftgrid.methods.registry import METHODS
from driftgrid.planning.options import build_options
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.spec_file import spec_to_settings

_ROWS_PER_SNAPSHOT = 10
_WINDOW_DURATIONS = ("2m", "5m", "15m", "30m")


def _run_local_job(rows: pa.Table, scratch_directory: Path, *layers: dict[str, Any]) -> Run:
    """Run the local engine on `rows`, without writing a report."""
    directory = Path(tempfile.mkdtemp(dir=scratch_directory))
    pq.write_table(rows, directory / "rows.parquet")
    options = build_options(*layers, {"source": str(directory / "rows.parquet")})
    job = prepare_job(options, RunDirectory(directory / "run"), 1)[0]
    save_job(job)
    launch_job(job, ExecutionOptions("local", 1), threading.Event())
    return Run(directory / "run")


def _measure_storage(scratch_directory: Path, max_snapshot_count: int) -> Iterator[list[Any]]:
    random = np.random.default_rng(0)
    settings = {"every": _ROWS_PER_SNAPSHOT, "half_life": 100, "cell_size": 0.5, "shards": 1}
    for power in range(2, round(math.log10(max_snapshot_count)) + 1):
        rows = pa.table([*random.normal(size=(2, _ROWS_PER_SNAPSHOT * 10**power))], ["x", "y"])
        run = _run_local_job(rows, scratch_directory, settings, {"method": "tdca"})
        files = [*Path(run.directory.location, "history").iterdir()]
        kibibytes = sum(file.stat().st_size for file in files) // 1024
        yield [f"{len(run.snapshots):,}", len(files), kibibytes]


def _score_windows(scratch_directory: Path) -> Iterator[list[Any]]:
    stream = generate_demo_stream(500_000).drop_columns("truth")
    for method in METHODS:
        full_run = _run_local_job(stream, scratch_directory, {"method": method, "time": "time"})
        scores, is_exact = [], True
        for duration in _WINDOW_DURATIONS:
            window = full_run.last(duration)
            start = pa.scalar(window.start).cast(stream["time"].type)
            rows = stream.filter(pc.greater(stream["time"], start))
            window_run = _run_local_job(rows, scratch_directory, spec_to_settings(full_run.spec))
            scores.append(adjusted_rand_score(window_run.predict(rows), window.predict(rows)))
            for totals in full_run.totals(duration).to_pylist():
                values = rows[totals["column"]].to_numpy()
                is_exact &= (totals["count"], totals["sum"]) == (len(values), math.fsum(values))
        yield [method, *scores, "exact" if is_exact else "inexact"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--snapshots", type=int, default=100_000, help="in the longest run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch_directory:
        title = "ARI of a window against a new run on its rows"
        headings = ["Method", *_WINDOW_DURATIONS, "Totals"]
        print_table(title, headings, _score_windows(Path(scratch_directory)))
        rows = _measure_storage(Path(scratch_directory), arguments.snapshots)
        print_table("The directory history/", ["Snapshots", "Files", "KiB"], rows)


if __name__ == "__main__":
    main()
