"""Matching clusters between consecutive snapshots, which gives persistent ids and events."""

from typing import NamedTuple

import numpy as np

from driftgrid.analysis.cell_matching import locate_unmatched_cells
from driftgrid.analysis.event_evidence import add_evidence
from driftgrid.analysis.group_separation import measure_separation
from driftgrid.analysis.snapshot import NOISE, Event, Snapshot
from driftgrid.analysis.space import CellSpace, find_stale_cells, group_integers, match_cells_by_key
from driftgrid.arrays import Floats, Ints

# A previous cluster continues in a current one that covers this fraction of its weight.
_MIN_SUCCESSOR_FRACTION = 0.3
# A current cluster descends from a previous one that covers this fraction of its weight.
_MIN_PREDECESSOR_FRACTION = 0.5
# It is a split only if the predecessor already had this fraction of that weight there. Otherwise
# the cluster grew at the predecessor's boundary, and is born.
_MIN_SPLIT_FRACTION = 0.25
# A cluster's first rows, too few to stand alone, may be assigned to any other. So it is also born
# if it has this separation from the predecessor, and its rows have lost at most this fraction of
# the weight that the predecessor's rows have lost.
_MIN_NEWBORN_SEPARATION, _MAX_NEWBORN_DECAY_RATIO = 4.0, 0.6
# With more than this fraction of a cluster's weight in cells that the other snapshot lacks, those
# cells are matched by nearest neighbor.
_MAX_UNMATCHED_FRACTION = 0.2


class TrackingResult(NamedTuple):
    labels: Ints
    events: list[Event]
    next_id: int


class _Match(NamedTuple):
    """The cluster of the other snapshot that covers the largest part of a cluster's weight."""

    target: int
    weight: float
    fraction: float


def track_clusters(previous: Snapshot | None, current: Snapshot, next_id: int) -> TrackingResult:
    """Convert the cluster numbers of `current` to ids, and list the events since `previous`.

    New ids start at `next_id`, and are assigned heaviest cluster first.
    """
    labels, weights = current.clustering.labels, _sum_cluster_weights(current)
    old_weights = {} if previous is None else _sum_cluster_weights(previous)
    successors: dict[int, _Match] = {}
    predecessors: dict[int, _Match] = {}
    overlaps: dict[tuple[int, int], float] = {}
    stale_ids: set[int] = set()
    earlier_cells, later_cells = np.full(current.summary.size, -1), np.empty(0, dtype=np.int64)
    if previous is not None and previous.summary.size and current.summary.size:
        later_cells = _locate_cells(previous, current, old_weights)
    if previous is not None and previous.summary.size and weights:
        overlaps = _compute_overlaps(previous, current, later_cells, old_weights)
        successors = _select_best_matches(overlaps, old_weights)
        stale_ids = _find_stale_clusters(previous, old_weights)
        continued = {
            match.target
            for old_id, match in successors.items()
            if match.fraction >= _MIN_SUCCESSOR_FRACTION and old_id not in stale_ids
        }
        unmatched = {number: weights[number] for number in weights if number not in continued}
        earlier_cells = _locate_cells(current, previous, unmatched)
        predecessors = _select_best_matches(
            _compute_overlaps(current, previous, earlier_cells, unmatched), weights
        )
        # The remainder of a stale cluster may lie at another's boundary, which is not a merge.
        for old_id in stale_ids & successors.keys():
            predecessor = predecessors.get(successors[old_id].target)
            if successors[old_id].target in continued or (
                predecessor and predecessor.target != old_id
            ):
                del successors[old_id]

    sources: dict[int, list[int]] = {}
    for old_id in sorted(successors, key=lambda old_id: -successors[old_id].weight):
        if successors[old_id].fraction >= _MIN_SUCCESSOR_FRACTION:
            sources.setdefault(successors[old_id].target, []).append(old_id)
    # A cluster has not merged while a part of it remains a separate cluster.
    for number, (old_id, _, fraction) in predecessors.items():
        merged_ids = sources.get(successors[old_id].target, []) if old_id in successors else []
        if (
            number not in sources
            and fraction >= _MIN_PREDECESSOR_FRACTION
            and old_id in merged_ids[1:]
        ):
            merged_ids.remove(old_id)
            sources[number] = [old_id]
    ids = {number: old_ids[0] for number, old_ids in sources.items()}
    events = [
        Event("merged", old_ids[0], sorted(old_ids[1:]))
        for old_ids in sources.values()
        if old_ids[1:]
    ]
    # The current cluster in which each previous one continues.
    continuations = {old_id: number for number, old_ids in sources.items() for old_id in old_ids}

    splits: dict[int, list[int]] = {}
    weight_ratio = 1.0 if previous is None else _compute_weight_ratio(previous, current)
    for number, weight in weights.items():
        if number in ids:
            continue
        old_id, _, fraction = predecessors.get(number, _Match(NOISE, 0.0, 0.0))
        is_descendant = fraction >= _MIN_PREDECESSOR_FRACTION
        # A stale cluster's outlying cells may cover a new cluster, which is not its continuation.
        if is_descendant and old_id not in continuations and old_id not in stale_ids:
            ids[number], continuations[old_id] = old_id, number
            continue
        ids[number], next_id = next_id, next_id + 1
        if (
            is_descendant
            and old_id in continuations
            and overlaps.get((old_id, number), 0.0) >= _MIN_SPLIT_FRACTION * weight_ratio * weight
            and not _is_newborn(current, number, continuations[old_id])
        ):
            splits.setdefault(ids[continuations[old_id]], []).append(ids[number])
        else:
            events.append(Event("born", ids[number], []))
    events += [Event("split", old_id, new_ids) for old_id, new_ids in splits.items()]
    events += [Event("faded", old_id, []) for old_id in old_weights if old_id not in continuations]

    # The last entry is for NOISE, which is -1.
    id_by_number = np.full(max(ids, default=0) + 2, NOISE)
    id_by_number[list(ids)] = list(ids.values())
    tracked = current._replace(clustering=current.clustering._replace(labels=id_by_number[labels]))
    return TrackingResult(
        tracked.clustering.labels,
        add_evidence(events, previous, tracked, earlier_cells, later_cells),
        next_id,
    )


def _find_stale_clusters(snapshot: Snapshot, weights: dict[int, float]) -> set[int]:
    """Return the clusters that have most of their weight in stale cells."""
    summary, labels = snapshot.summary, snapshot.clustering.labels
    is_stale = find_stale_cells(summary)
    stale_weights = _sum_weights_by_code(labels[is_stale], summary.weights[is_stale])
    return {
        cluster for cluster in weights if stale_weights.get(cluster, 0.0) > weights[cluster] / 2
    }


def _is_newborn(snapshot: Snapshot, cluster: int, other: int) -> bool:
    """Return whether `cluster` is far from `other`, and has much younger rows."""
    summary, labels = snapshot.summary, snapshot.clustering.labels
    sides = np.flatnonzero(labels == cluster), np.flatnonzero(labels == other)
    decay, other_decay = (
        1 - summary.squared_weights[cells].sum() / summary.weights[cells].sum() for cells in sides
    )
    is_younger = decay + 1e-6 < _MAX_NEWBORN_DECAY_RATIO * other_decay
    return bool(is_younger) and measure_separation(summary, *sides) > _MIN_NEWBORN_SEPARATION


def _compute_weight_ratio(previous: Snapshot, current: Snapshot) -> float:
    """Return the ratio of the total weights, at most 1, to discount the growth of the stream."""
    total = current.summary.weights.sum()
    return min(float(previous.summary.weights.sum() / total), 1.0) if total else 1.0


def _sum_weights_by_code(codes: Ints, weights: Floats) -> dict[int, float]:
    """Return the weight of each code, heaviest first. Ties are in order of first occurrence."""
    groups, first_indices = group_integers(codes)
    totals = np.bincount(groups, weights, len(first_indices))
    order = np.argsort(-totals, kind="stable")
    return dict(zip(codes[first_indices[order]].tolist(), totals[order].tolist(), strict=True))


def _sum_cluster_weights(snapshot: Snapshot) -> dict[int, float]:
    totals = _sum_weights_by_code(snapshot.clustering.labels, snapshot.summary.weights)
    totals.pop(NOISE, None)
    return totals


def _locate_cells(source: Snapshot, target: Snapshot, clusters: dict[int, float]) -> Ints:
    """Return each source cell's counterpart in `target`, or -1."""
    labels, cells = source.clustering.labels, match_cells_by_key(target.summary, source.summary)
    # Run the nearest-neighbor search only for `clusters` with too much weight unmatched by key.
    unmatched_weights = _sum_weights_by_code(labels[cells < 0], source.summary.weights[cells < 0])
    clusters_to_search = [
        cluster
        for cluster, weight in clusters.items()
        if unmatched_weights.get(cluster, 0.0) > _MAX_UNMATCHED_FRACTION * weight
    ]
    return locate_unmatched_cells(
        CellSpace.from_snapshot(target), source.summary, cells, np.isin(labels, clusters_to_search)
    )


def _compute_overlaps(
    source: Snapshot, target: Snapshot, cells: Ints, clusters: dict[int, float]
) -> dict[tuple[int, int], float]:
    """Return the weight of each of the source `clusters` in each target cluster, heaviest first."""
    source_labels = source.clustering.labels
    target_labels = target.clustering.labels[cells]
    is_overlap = (cells >= 0) & (target_labels != NOISE) & np.isin(source_labels, list(clusters))
    base = int(target_labels.max()) + 2
    totals = _sum_weights_by_code(
        source_labels[is_overlap] * base + target_labels[is_overlap],
        source.summary.weights[is_overlap],
    )
    return {divmod(code, base): weight for code, weight in totals.items()}


def _select_best_matches(
    overlaps: dict[tuple[int, int], float], weights: dict[int, float]
) -> dict[int, _Match]:
    matches: dict[int, _Match] = {}
    for (source, target), weight in overlaps.items():
        matches.setdefault(source, _Match(target, weight, weight / weights[source]))
    return matches
