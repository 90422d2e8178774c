"""The weight and the significance of events."""

import math

import numpy as np

from driftgrid.analysis.change import ChangeTest
from driftgrid.analysis.snapshot import NOISE, Event, Snapshot
from driftgrid.arrays import Ints
from driftgrid.grid.summary import GridSummary


def add_evidence(
    events: list[Event],
    previous: Snapshot | None,
    current: Snapshot,
    earlier_cells: Ints,
    later_cells: Ints,
) -> list[Event]:
    """Fill in the weight and significance of `events`. Both snapshots are labeled with ids.

    For each cell of a new cluster, `earlier_cells` holds its counterpart in `previous`, or -1.
    `later_cells` holds the same for the cells of `previous`.
    """
    earlier = None if previous is None else previous.summary
    gains = [event for event in events if event.kind in ("born", "split")]
    losses = [event for event in events if event.kind in ("faded", "merged")]
    completed = _measure_events(gains, current, 1.0, earlier, earlier_cells)
    if previous is not None:
        losses = _measure_events(losses, previous, -1.0, current.summary, later_cells)
        completed += _add_convergence(losses, current)
    if earlier is None or not earlier.size or not current.summary.size:
        # Where there were no rows, or none are left, the evidence is the Poisson count itself.
        completed = [
            event._replace(significance=round(2 * math.sqrt(event.weight or 0.0), 3))
            for event in completed
        ]
    return sorted(completed, key=lambda event: (event.id, event.kind))


def _add_convergence(events: list[Event], current: Snapshot) -> list[Event]:
    """Add the evidence in each merged cluster's own rows, which a distant snapshot may lack."""
    if not any(event.kind == "merged" for event in events):
        return events
    ids, first_cells, labels = np.unique(
        current.clustering.labels, return_index=True, return_inverse=True
    )
    scores = -ChangeTest(current.summary, None).score_divergence(labels, labels)[first_cells]
    score_by_id = dict(zip(ids.tolist(), scores.round(3).tolist(), strict=True))
    return [
        event._replace(significance=max(event.significance or 0.0, score_by_id[event.id]))
        if event.kind == "merged"
        else event
        for event in events
    ]


def _measure_events(
    events: list[Event],
    snapshot: Snapshot,
    sign: float,
    other: GridSummary | None,
    counterparts: Ints,
) -> list[Event]:
    """Measure the clusters that `events` add if `sign` is 1, or remove if it is -1.

    `other` is the summary without them, and `counterparts` holds each cell's index in it, or -1.
    """
    if not events:
        return []
    ids, first_cells, labels = np.unique(
        snapshot.clustering.labels, return_index=True, return_inverse=True
    )
    indices = {cluster: index for index, cluster in enumerate(ids.tolist())}
    unions = np.arange(len(ids))
    for event in events:
        unions[[indices[cluster] for cluster in event.related]] = indices.get(event.id, NOISE)
    test = ChangeTest(snapshot.summary, other if sign > 0 else None)
    growths = sign * test.score_growth(labels)[first_cells]
    if other is not None and other.size:
        novelties = test.score_novelty(labels, other, counterparts)
        growths = np.maximum(growths, novelties[first_cells])
    divergences = sign * test.score_divergence(labels, unions[labels])[first_cells]
    weights = np.bincount(labels, snapshot.summary.weights)
    completed = []
    for event in events:
        moved = [indices[cluster] for cluster in event.related or [event.id]]
        score = max(growths[moved].max(), divergences[moved].max() if event.related else 0.0, 0.0)
        weight = float(weights[moved].sum())
        completed.append(event._replace(weight=weight, significance=round(float(score), 3)))
    return completed
