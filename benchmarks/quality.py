"""The adjusted Rand index on default settings, on generated data or on labeled data sets.

The data directory has a subdirectory for each group, with Parquet files whose class is in `label`.
The group `outliers` is scored by ROC AUC instead.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score, roc_auc_score

from benchmarks.formatting import print_table
from benchmarks.generated import FAMILIES
from benchmarks.outliers import score_prequentially
from driftgrid import Clusterer, DriftgridError
from driftgrid.arrays import Ints

_WINDOW_SIZE = 1_000
HALF_LIFE = 500
_STREAM_ROW_COUNT = 30_000
_KDD_ROW_COUNT = 100_000
_OUTLIER_BATCH_SIZE = 256


def score_agreement(truth: Ints, labels: Ints) -> float:
    """Return the adjusted Rand index of `labels`.

    That is uninformative if `truth` has one class, so return the fraction of rows in the largest
    cluster instead.
    """
    if np.ptp(truth):
        return float(adjusted_rand_score(truth, labels))
    return float(np.bincount(labels[labels >= 0], minlength=1).max() / len(labels))


def score_families(seeds: range) -> Iterator[list[object]]:
    for name, generate_rows in FAMILIES.items():
        samples = (generate_rows(np.random.default_rng(seed)) for seed in seeds)
        scores = [score_agreement(truth, Clusterer().fit_predict(rows)) for rows, truth in samples]
        yield [name, f"{np.mean(scores):.2f}", f"{min(scores):.2f}"]


def score_single_batch(path: Path) -> float:
    """Shuffle the rows, learn them in one `partial_fit`, and label them."""
    frame = pd.read_parquet(path)
    frame = frame.iloc[np.random.default_rng(0).permutation(len(frame))]
    rows = frame.drop(columns="label")
    return score_agreement(
        pd.factorize(frame["label"])[0], Clusterer().partial_fit(rows).predict(rows)
    )


def read_windows(path: Path) -> Iterator[tuple[pd.DataFrame, Ints]]:
    """Yield the rows and the classes of each window of a stream."""
    row_count = _KDD_ROW_COUNT if path.stem.startswith("kdd99") else _STREAM_ROW_COUNT
    frame = pd.read_parquet(path).head(row_count)
    for _, window in frame.groupby(np.arange(len(frame)) // _WINDOW_SIZE):
        yield window.drop(columns="label"), pd.factorize(window["label"])[0]


def score_windows(path: Path) -> float:
    """Learn and then label each window. Windows with only one class are excluded from the mean."""
    model, scores = Clusterer(half_life=HALF_LIFE), []
    for rows, truth in read_windows(path):
        labels = model.partial_fit(rows).predict(rows)
        if truth.any():
            scores.append(score_agreement(truth, labels))
    return float(np.mean(scores))


def score_fit(path: Path) -> float:
    """A data set for which `fit_predict` raises `DriftgridError` scores 0."""
    rows = pd.read_parquet(path).drop(columns="text", errors="ignore")
    classes = pd.factorize(rows.pop("label"))[0]
    try:
        return score_agreement(classes, Clusterer().fit_predict(rows))
    except DriftgridError as error:
        print(f"{path.stem}: {error}", file=sys.stderr)
        return 0.0


def score_outliers(path: Path) -> float:
    rows = pd.read_parquet(path)
    is_outlier = rows.pop("label") == "outlier"
    scores = score_prequentially(Clusterer(), rows, _OUTLIER_BATCH_SIZE)
    return float(roc_auc_score(is_outlier.iloc[_OUTLIER_BATCH_SIZE:], scores))


SCORERS = {
    "shapes": score_single_batch,
    "drift": score_windows,
    "real": score_windows,
    "lowdim": score_fit,
    "tabular": score_fit,
    "highdim": score_fit,
    "embeddings": score_fit,
    "outliers": score_outliers,
}


def score_datasets(data_directory: Path) -> Iterator[list[object]]:
    for group, score_dataset in SCORERS.items():
        paths = sorted((data_directory / group).glob("*.parquet"))
        scores = {path.stem: score_dataset(path) for path in paths}
        yield from ([group, name, f"{score:.2f}"] for name, score in scores.items())
        yield [group, "mean", f"{np.mean(list(scores.values())):.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="default: generated data")
    parser.add_argument("--seeds", type=int, default=10)
    # `fit_auto` uses seeds 0 and 1.
    parser.add_argument("--first-seed", type=int, default=100)
    arguments = parser.parse_args()
    if arguments.data:
        print_table("Labelled sets", ["Group", "Set", "Score"], score_datasets(arguments.data))
    else:
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
        print_table("Generated data", ["Family", "Mean ARI", "Worst"], score_families(seeds))


if __name__ == "__main__":
    main()
