"""The fraction of alerts on shuffled public data, as a multiple of the rate that was asked for."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import driftgrid
from benchmarks.formatting import print_table
from driftgrid.arrays import Floats

_GROUPS = ("outliers", "real", "field")
_RATES = (0.01, 0.001)
_UNUSED_COLUMNS = ["label", "anomaly", "experiment", "time", "datetime"]
_BATCH_COUNT, _MIN_BATCH_SIZE = 100, 256


def compute_run_p_values(rows: pd.DataFrame, *, has_time: bool) -> Floats:
    """With a time, the run has its default half-life and snapshots. Otherwise it has one."""
    with tempfile.TemporaryDirectory() as name:
        source, time = Path(name, "rows.parquet"), "row_time" if has_time else None
        (rows.assign(row_time=rows.index + 1) if has_time else rows).to_parquet(source, index=False)
        run = driftgrid.run(source, Path(name, "out"), engine="local", labels=True, time=time)
        return np.asarray(run.labels["outlier_p_value"])


def compute_clusterer_p_values(rows: pd.DataFrame) -> Floats:
    """Query each batch but the first, and then learn it."""
    size = max(len(rows) // _BATCH_COUNT, _MIN_BATCH_SIZE)
    model, p_values = driftgrid.Clusterer().partial_fit(rows[:size]), []
    for start in range(size, len(rows), size):
        p_values.append(model.outlier_p_value(rows[start : start + size]))
        model.partial_fit(rows[start : start + size])
    return np.concatenate(p_values)


def _measure_sets(paths: list[Path], seed: int) -> Iterator[list[Any]]:
    for path in paths:
        rows = pd.read_parquet(path).drop(columns=_UNUSED_COLUMNS, errors="ignore")
        rows = rows.sample(frac=1, random_state=seed, ignore_index=True)
        results = [compute_run_p_values(rows, has_time=has_time) for has_time in (False, True)]
        results.append(compute_clusterer_p_values(rows))
        ratios = [f"{np.mean(p <= rate) / rate:.2f}" for p in results for rate in _RATES]
        yield [path.stem, f"{len(rows):,}", *ratios]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"the directory of {', '.join(_GROUPS)}")
    parser.add_argument("sets", nargs="*", help="default: all")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    paths = [
        path for group in _GROUPS for path in sorted(arguments.data.glob(f"{group}/*.parquet"))
    ]
    paths = [path for path in paths if path.stem in arguments.sets or not arguments.sets]
    interfaces = ("One snapshot", "Stream", "Clusterer")
    headings = ["Set", "Rows", *(f"{name}, {rate:.1%}" for name in interfaces for rate in _RATES)]
    print_table("Alerts over those expected", headings, _measure_sets(paths, arguments.seed))


if __name__ == "__main__":
    main()
