"""Whether `auto` finds structure that is not there: in one blob, subsamples or shuffled streams."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import driftgrid
from benchmarks.formatting import print_table
from benchmarks.generated import BLOB_KINDS, generate_single_blob
from benchmarks.quality import score_agreement
from driftgrid import Clusterer

_STATIC_GROUPS = ("shapes", "lowdim", "tabular", "highdim", "embeddings")
_SUBSAMPLE_COUNT, _SUBSAMPLE_FRACTION, _MAX_ARI_RANGE = 5, 0.9, 0.3
_MAX_STREAM_ROWS = 100_000


def count_undivided_blobs(draw_count: int) -> Iterator[list[object]]:
    """Each blob has 1 to 300 columns and 200 to 5,000 rows, both log-uniform."""
    random = np.random.default_rng(100)
    for kind in BLOB_KINDS:
        shapes = np.exp(random.uniform(np.log([200, 1]), np.log([5_000, 300]), (draw_count, 2)))
        blobs = (generate_single_blob(random, kind, *shape) for shape in shapes.astype(np.int64))
        yield [kind, sum(Clusterer().fit(rows).n_clusters <= 1 for rows in blobs)]


def measure_ari_range(path: Path) -> float:
    frame = pd.read_parquet(path).drop(columns="text", errors="ignore")
    scores = []
    for seed in range(_SUBSAMPLE_COUNT):
        rows = frame.sample(frac=_SUBSAMPLE_FRACTION, random_state=seed)
        truth = pd.factorize(rows.pop("label"))[0]
        scores.append(score_agreement(truth, Clusterer().fit_predict(rows)))
    return float(np.ptp(scores))


def count_later_events(rows: pd.DataFrame, directory: Path, **options: object) -> int:
    """Run on `rows` with the default schedule, and count the events after the first fifth."""
    rows.assign(time=np.arange(len(rows))).to_parquet(directory / "rows.parquet", index=False)
    run = driftgrid.run(
        directory / "rows.parquet", directory / "run", engine="local", time="time", **options
    )
    return int((run.events["time"].to_numpy() > len(rows) / 5).sum())


def count_shuffled_events(path: Path) -> int:
    rows = pd.read_parquet(path).sample(frac=1, random_state=0).head(_MAX_STREAM_ROWS)
    rows = rows.drop(columns=["label", "anomaly", "experiment"], errors="ignore")
    options = {"geo": "lat,lon", "columns": "lat,lon"} if "lat" in rows else {}
    with tempfile.TemporaryDirectory() as directory:
        return count_later_events(
            rows.select_dtypes(exclude="datetime"), Path(directory), **options
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="as for benchmarks.quality")
    parser.add_argument("--draws", type=int, default=100)
    arguments = parser.parse_args()

    def list_datasets(*groups: str) -> list[Path]:
        return [
            path for group in groups for path in sorted(arguments.data.glob(f"{group}/*.parquet"))
        ]

    counts = ([path.stem, count_shuffled_events(path)] for path in list_datasets("real", "field"))
    print_table("Shuffled streams", ["Set", "Events after the first fifth"], counts)
    headings = ["Blob", f"At most one cluster, of {arguments.draws}"]
    print_table("One blob", headings, count_undivided_blobs(arguments.draws))
    ranges = {path.stem: measure_ari_range(path) for path in list_datasets(*_STATIC_GROUPS)}
    unstable = [[name, f"{size:.2f}"] for name, size in ranges.items() if size > _MAX_ARI_RANGE]
    print_table(f"Unstable sets, of {len(ranges)}", ["Set", "Range of ARI"], unstable)


if __name__ == "__main__":
    main()
