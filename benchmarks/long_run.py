"""The files of a long run, and the time to query it: python -m benchmarks.long_run"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.formatting import print_table

_ROWS_PER_SNAPSHOT = 50
_COMMANDS = ("outliers", "report", "show")
_REPETITION_COUNT = 5


def _measure_cpu_seconds(*arguments: object) -> float:
    """Run a command, and return its user and system time."""
    start_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "driftgrid", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_seconds


def _create_run(output_directory: Path, snapshot_count: int) -> None:
    """Three clusters, with labels. One row in a thousand is rejected."""
    random, row_count = np.random.default_rng(0), _ROWS_PER_SNAPSHOT * snapshot_count
    x, y = random.normal(size=(2, row_count)) + 10 * random.integers(3, size=row_count)
    x[::1000] = np.inf
    source = output_directory.with_suffix(".parquet")
    pq.write_table(pa.table({"x": x, "y": y}), source, row_group_size=20_000)
    options = ["--every", _ROWS_PER_SNAPSHOT, "--half-life", 500, "--labels"]
    options += ["--method", "tdca", "--set", "shards=1"]  # the quickest snapshots
    seconds = _measure_cpu_seconds(
        "run", source, "--out", output_directory, "--engine", "local", *options
    )
    print(f"{snapshot_count:,} snapshots took {seconds:.0f} s of CPU")


def _measure_runs(directory: Path, snapshot_counts: list[int]) -> None:
    output_directories = {count: directory / f"run-{count}" for count in snapshot_counts}
    for count, output_directory in output_directories.items():
        if not output_directory.exists():
            _create_run(output_directory, count)
    seconds = defaultdict(list)
    for command in _COMMANDS * _REPETITION_COUNT:
        for count, output_directory in output_directories.items():
            seconds[count, command].append(_measure_cpu_seconds(command, output_directory))
    rows = []
    for count, output_directory in output_directories.items():
        sizes = [path.stat().st_size for path in output_directory.rglob("*") if path.is_file()]
        medians = [statistics.median(seconds[count, command]) for command in _COMMANDS]
        rows.append([f"{count:,}", len(sizes), sum(sizes) // 10**6, *medians])
    print_table("Median CPU seconds", ["Snapshots", "Files", "MB", *_COMMANDS], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--snapshots", type=int, nargs="+", default=[1_000, 50_000])
    parser.add_argument("--directory", type=Path, help="keeps the runs, and reuses those in it")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch_directory:
        directory = arguments.directory or Path(scratch_directory)
        directory.mkdir(parents=True, exist_ok=True)
        _measure_runs(directory, arguments.snapshots)


if __name__ == "__main__":
    main()
