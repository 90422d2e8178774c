"""Keeping the clusters of the previous snapshot where the stream has not changed.

Each snapshot is clustered afresh, and borderline clusters then come and go by chance. A cluster
that appears or disappears is *disputed*. The new result prevails if the stream has changed there,
or if the dispute has lasted long enough to show that the earlier result was the mistake.
"""

import math

import numpy as np

from driftgrid.analysis.cell_matching import locate_unmatched_cells
from driftgrid.analysis.change import ChangeTest
from driftgrid.analysis.group_separation import measure_separation
from driftgrid.analysis.snapshot import NOISE, Snapshot
from driftgrid.analysis.space import CellSpace, find_stale_cells, match_cells_by_key, sum_by_group
from driftgrid.arrays import Bools, Floats, Ints
from driftgrid.grid.summary import GridSummary
from driftgrid.methods.auto.granularity import renumber_labels

DISPUTE_KEY = "dispute"
# A dispute ends after this many half-lives.
_MAX_DISPUTE_HALF_LIVES = 16.0
# A gain's ends earlier if its duration in half-lives, times its fraction of the weight, reaches
# this cost, and it has lasted for this many snapshots.
_CORRECTION_COST, _MIN_DISPUTE_SNAPSHOTS = 1.0, 4
# A stream gains evidence for this many half-lives, or forever if it does not decay.
_WARM_UP_HALF_LIVES = 1.5
# Meanwhile a dispute also ends when the evidence has grown by this factor. A loss takes longer: a
# test that no longer rejects is weaker evidence than one that does.
_GAIN_EVIDENCE_GROWTH, _LOSS_EVIDENCE_GROWTH = 1.7, 4.0
# A cluster is distinct if it has this separation from the one with the nearest center.
_MIN_DISTINCT_SEPARATION = 2.5
# A stale cluster that weighs less than this many typical rows is not kept.
_MIN_STALE_ROWS = 7.0
_UNKNOWN = -2


def stabilize_labels(
    summary: GridSummary, labels: Ints, previous: Snapshot, half_life: float, critical_z: float
) -> tuple[Ints, Floats]:
    """Return the labels, and the progress of each cell's dispute, which is negative for a loss."""
    earlier, weights, no_disputes = previous.summary, summary.weights, np.zeros(summary.size)
    # Coarser cells may have hidden a gap.
    if not earlier.size or earlier.level > summary.level:
        return labels, no_disputes
    previous_labels = np.append(renumber_labels(previous.clustering.labels), _UNKNOWN)
    cells = match_cells_by_key(earlier, summary)
    if not any(mask.any() for mask in _find_disputes(previous_labels[cells], labels, weights)[:2]):
        return labels, no_disputes

    cells = locate_unmatched_cells(CellSpace.from_snapshot(previous), summary, cells)
    old_labels = previous_labels[cells]
    is_lost, is_new, successors, predecessors = _find_disputes(old_labels, labels, weights)
    old_labels = np.where(old_labels == _UNKNOWN, predecessors[labels], old_labels)
    is_gain = is_new[labels]
    signs = np.where(is_gain, 1.0, -1.0)
    earlier_disputes = previous.clustering.per_cell.get(DISPUTE_KEY, np.zeros(earlier.size))
    disputes = np.maximum(signs * np.append(earlier_disputes, 0.0)[cells], 0.0)
    was_disputed = disputes > 0
    # The progress that a dispute made in the warm-up must not shorten its duration afterwards.
    if _is_warming_up(earlier) and not _is_warming_up(summary):
        disputes[:] = 0.0
    disputes += _measure_progress(earlier, summary, half_life, old_labels, labels, is_gain)
    test, has_expired = ChangeTest(summary, earlier), disputes >= 1
    # One event corrects all the lasting parts of an old cluster.
    is_due = is_new & _find_majorities(labels, len(is_new), weights, has_expired)
    has_expired |= is_gain & was_disputed & np.isin(predecessors, predecessors[is_due])[labels]

    def find_confirmed(groups: Ints, partners: Ints, sign: float, is_certain: Bools) -> Bools:
        """Return the mask of the labels in `groups` whose gain (1) or loss (-1) stands.

        `partners` holds the other partition's label for most of each.
        """
        unions = partners[groups]
        divergences = sign * test.score_divergence(groups, unions) * (unions != NOISE)
        has_changed = np.maximum(sign * test.score_growth(groups), divergences) > critical_z
        return _find_majorities(groups, len(partners), weights, has_changed | is_certain)

    is_light = _compute_shares(old_labels, weights) * _count_rows(summary) < _MIN_STALE_ROWS
    has_faded = is_light & find_stale_cells(summary)
    is_lost &= ~find_confirmed(old_labels, successors, -1.0, has_expired | has_faded)
    is_novel = test.score_novelty(labels, earlier, cells) > critical_z
    is_new &= ~find_confirmed(labels, predecessors, 1.0, has_expired | is_novel)

    # An old cluster that continues takes its successor's number, and any other gets a new one.
    continues = ~is_lost & ~is_new[successors]
    old_numbers = np.where(continues, successors, len(is_new) + np.arange(len(is_lost)))
    old_numbers[NOISE] = NOISE
    is_reverted = np.where(is_gain, is_new[labels], is_lost[old_labels])
    # A cluster that loses most of its weight to old ones must not leave a fragment.
    is_mostly_reverted = _find_majorities(labels, len(is_new), weights, is_reverted)
    is_reverted |= is_mostly_reverted[labels] & (labels != NOISE)
    stable_labels = np.where(is_reverted, old_numbers[old_labels], labels)
    return renumber_labels(stable_labels), signs * disputes * is_reverted


def _measure_progress(
    earlier: GridSummary,
    summary: GridSummary,
    half_life: float,
    old_labels: Ints,
    labels: Ints,
    is_gain: Bools,
) -> Floats:
    """Return the fraction of each cell's dispute that has passed since `earlier`.

    `is_gain` marks the cells of new clusters. Any other cell's dispute is over a loss.
    """
    weights = summary.weights
    shares = is_gain * _compute_shares(labels, weights)
    # Distinct clusters are unlikely to be chance, so they count together.
    is_distinct = _find_distinct_cells(summary, labels, is_gain)
    shares[is_distinct] = weights[is_distinct].sum() / weights.sum()
    half_lives = max(summary.time - earlier.time, 0.0) / half_life
    progress = np.minimum(half_lives * shares / _CORRECTION_COST, 1 / _MIN_DISPUTE_SNAPSHOTS)
    progress = np.maximum(progress, half_lives / _MAX_DISPUTE_HALF_LIVES)
    if not _is_warming_up(summary):
        return progress
    required_growths = np.where(is_gain, _GAIN_EVIDENCE_GROWTH, _LOSS_EVIDENCE_GROWTH)
    growth = _count_rows(summary) / _count_rows(earlier)
    progress = np.maximum(progress, math.log(growth) / np.log(required_growths))
    return np.where(is_distinct | (is_gain & (old_labels == NOISE)), 1.0, progress)


def _is_warming_up(summary: GridSummary) -> bool:
    # After t half-lives, a row's weight averages (1 + 2**-t) / 2, weighted by itself.
    mean_weight = summary.squared_weights.sum() / summary.weights.sum()
    return bool(mean_weight > (1 + 2**-_WARM_UP_HALF_LIVES) / 2)


def _count_rows(summary: GridSummary) -> float:
    """Return the effective sample size."""
    return float(summary.weights.sum() ** 2 / summary.squared_weights.sum())


def _find_majorities(labels: Ints, count: int, weights: Floats, mask: Bools) -> Bools:
    """Return which of `count` labels have most of their weight in `mask`. The last is `NOISE`."""
    return np.bincount(labels % count, np.where(mask, weights, -weights), count) > 0


def _compute_shares(labels: Ints, weights: Floats) -> Floats:
    """Return the fraction of the total weight that has each cell's label."""
    return np.asarray(np.bincount(labels - NOISE, weights)[labels - NOISE] / weights.sum())


def _find_distinct_cells(summary: GridSummary, labels: Ints, is_candidate: Bools) -> Bools:
    """Return the mask of the candidate cells whose cluster is far from the nearest other one."""
    groups = labels - NOISE
    fractions = summary.weights / np.bincount(groups, summary.weights)[groups]
    centers = sum_by_group(groups, fractions, summary.centroids)
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    is_distinct = np.zeros(len(centers), dtype=np.bool_)
    for group in np.unique(groups[is_candidate]):
        squared_distances = ((centers - centers[group]) ** 2).sum(axis=1)
        squared_distances[[0, group]] = np.inf
        nearest = squared_distances.argmin()
        if squared_distances[nearest] < np.inf:
            separation = measure_separation(summary, members[group], members[nearest])
            is_distinct[group] = separation > _MIN_DISTINCT_SEPARATION
    return is_distinct[groups]


def _find_disputes(
    old_labels: Ints, labels: Ints, weights: Floats
) -> tuple[Bools, Bools, Ints, Ints]:
    """Match the old clusters with the new ones that share most of the weight of both.

    Return the masks of the unmatched old and new clusters, then the label under which most of each
    old and each new cluster's weight lies. The last entry of each array is for `NOISE`.
    """
    is_known = old_labels != _UNKNOWN
    old_count, new_count = max(int(old_labels.max()), NOISE) + 2, int(labels.max()) + 2
    pairs, inverse = np.unique(
        old_labels[is_known] % old_count * new_count + labels[is_known] % new_count,
        return_inverse=True,
    )
    overlaps = np.bincount(inverse, weights[is_known])
    order = np.argsort(overlaps, kind="stable")
    (olds, news), overlaps = np.divmod(pairs[order], new_count), overlaps[order]
    successors, predecessors = np.full(old_count, NOISE), np.full(new_count, NOISE)
    # Of repeated indices, the last is assigned.
    successors[olds] = np.where(news == new_count - 1, NOISE, news)
    predecessors[news] = np.where(olds == old_count - 1, NOISE, olds)
    successors[NOISE] = predecessors[NOISE] = NOISE
    is_match = (successors[olds] == news) & (predecessors[news] == olds)
    is_match &= 2 * overlaps > np.bincount(olds, overlaps)[olds]
    is_lost, is_new = np.ones(old_count, dtype=np.bool_), np.ones(new_count, dtype=np.bool_)
    is_lost[olds[is_match]] = is_new[news[is_match]] = False
    is_lost[NOISE] = is_new[NOISE] = False
    return is_lost, is_new, successors, predecessors
