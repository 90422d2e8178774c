"""TDCA keeps a sparse cluster, follows change at any λ, and takes linear time."""

import math
from collections import Counter
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from benchmarks.papers.shared import ResultTables, learn_windows
from benchmarks.timing import measure_cpu_seconds
from driftgrid import Clusterer
from driftgrid.datasets import generate_demo_stream

_UNIT = 250  # rows in the paper's unit of time


def evaluate_claims() -> ResultTables:
    yield "a cluster beside one 20 times as dense", _evaluate_skewed_density()
    yield "events on the demo stream, which has one of each kind", _count_events()
    yield "CPU time by rows", _measure_cpu_time()


def _evaluate_skewed_density() -> pd.DataFrame:
    random, results = np.random.default_rng(0), {}
    truth = random.choice([0, 1, -1], 40_000, p=[0.94, 0.047, 0.013])
    for layout, gap in (("separate", 20), ("adjacent", 0)):
        points = random.uniform(0, 20, (len(truth), 2))
        points[truth == 1, 0] += 20 + gap
        points[truth == -1] = random.uniform(-20, 80, ((truth == -1).sum(), 2))
        # Without its decay rates, density peaks and floor, `mixed` is one global threshold.
        threshold_only = {"slowdown": 1, "speedup": 1, "follow_within": 1e-9}
        for name, method, parameters in (
            ("tdca", "tdca", {}),
            ("mean density", "mixed", threshold_only),
        ):
            model = Clusterer(method=method, half_life=3_000, cell_size=2, parameters=parameters)
            labels = model.partial_fit(points).predict(points)
            dense = np.bincount(labels[truth == 0] + 1).argmax() - 1
            sparse_labels = labels[(truth == 1) & (labels != dense) & (labels >= 0)]
            results[layout, name] = {
                "sparse rows in one cluster of their own": np.bincount(
                    sparse_labels, minlength=1
                ).max()
                / (truth == 1).sum(),
                "ARI": adjusted_rand_score(truth, labels),
            }
    return pd.DataFrame(results).T


def _count_events() -> pd.DataFrame:
    frame, results = generate_demo_stream(100_000).to_pandas(), {}
    rows, truth = frame[["x", "y"]], frame["truth"]
    for decay in (0, 0.25, 0.5, 1, 2, 3):
        settings: dict[str, Any] = {"cell_size": 1.5, "parameters": {"time_unit": _UNIT}}
        half_life = _UNIT / decay if decay else math.inf
        # With a schedule, every change of the clusters is an event.
        model = Clusterer(method="tdca", half_life=half_life, every=2_000, **settings)
        events, scores = Counter(dict.fromkeys(["born", "merged", "split", "faded"], 0)), []
        for window in learn_windows(model, rows, 2_000):
            scores.append(adjusted_rand_score(truth[window], model.predict(rows[window])))
            events.update(event.kind for event in model.events if window.start >= 10_000)
        results[f"λ = {decay}"] = {
            **events,
            "last clusters": model.n_clusters,
            "ARI": np.mean(scores),
        }
    return pd.DataFrame(results).T


def _learn_rows(rows: pd.DataFrame) -> int:
    model = Clusterer(method="tdca", half_life=10_000)
    for _ in learn_windows(model, rows, 100_000):
        pass
    return model.n_clusters


def _measure_cpu_time() -> pd.DataFrame:
    results = {}
    for millions in (1, 2, 4, 8):
        rows = generate_demo_stream(millions * 10**6).select(["x", "y"]).to_pandas()
        seconds = measure_cpu_seconds(partial(_learn_rows, rows))
        results[f"{millions} million"] = {"seconds": seconds, "ns a row": seconds * 1e3 / millions}
    return pd.DataFrame(results).T
