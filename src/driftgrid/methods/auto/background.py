"""Finding the points that are noise, in data of few dimensions.

References
----------
Hopkins and Skellam, "A new method for determining the type of distribution of plant individuals",
Annals of Botany 18, 1954.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from driftgrid.analysis.snapshot import NOISE
from driftgrid.arrays import Bools, Floats, Ints
from driftgrid.methods.auto.density import KERNEL_ROWS, DensityGraph
from driftgrid.methods.auto.quantiles import compute_quantile
from driftgrid.neighbors.kd_tree import KDTree

# In two dimensions, a point whose log density is this far below its cluster's mean is noise.
_MAX_DEPTH = 4.2
# So is a small group this far below the mean of all rows, without a background and with one.
_MAX_TAIL_DEPTH, _MAX_CLUMP_DEPTH = 3.0, 0.8
# Probes are scattered over the bounding box, and those farthest from any cluster are evaluated.
_PROBE_COUNT, _REMOTE_PROBE_COUNT, _PROBE_NEIGHBORS = 400, 120, 6
# The part of the box where those lie must have this many rows.
_MIN_REMOTE_ROWS = 25.0
_MAX_SAMPLE = 500
# A plateau with under this fraction of the rows is noise wherever it lies.
_MIN_PLATEAU_FRACTION = 0.1
# A background's log density is at least this far below that of a typical cluster.
_MIN_CONTRAST = 1.5


class Background(NamedTuple):
    """A sparse, uniform plateau."""

    mask: Bools
    is_noise: bool  # False for a plateau beside the clusters, which is a cluster itself


def disconnect_background(graph: DensityGraph, background: Background | None) -> DensityGraph:
    """Remove the background's edges, through which it would join the clusters in it."""
    if background is None:
        return graph
    is_removed = background.mask[:, None] | background.mask[graph.neighbors]
    is_removed[:, 0] = False
    return graph._replace(squared_lengths=np.where(is_removed, np.inf, graph.squared_lengths))


def mark_noise(graph: DensityGraph, labels: Ints, background: Background | None) -> Ints:
    """Mark sparse points as noise. Without a `background`, clusters keep their tails."""
    totals = np.bincount(labels, graph.counts)
    sums = np.bincount(labels, graph.counts * graph.log_densities)
    levels = (sums / totals)[labels]
    is_noise = levels - graph.log_densities > _MAX_DEPTH * max(graph.dimension, 2) / 2
    # A few rows that are close together by chance, in a long tail or a background, are no cluster.
    max_depth = _MAX_TAIL_DEPTH if background is None else _MAX_CLUMP_DEPTH
    is_small = totals[labels] < 3 * KERNEL_ROWS
    is_noise |= is_small & (sums.sum() / totals.sum() - levels > max_depth)
    labels = np.where(is_noise, NOISE, labels)
    if background is None:
        return labels
    return np.where(background.mask, NOISE if background.is_noise else len(totals), labels)


def find_background(graph: DensityGraph, max_spread: float) -> Background | None:
    """Test for a background.

    The null hypothesis is a Poisson process of constant intensity in the space between the
    clusters. Empty space and the tails of clusters both reject it, and then this returns None.
    """
    positions, counts, axis_count = graph.positions, graph.counts, graph.positions.shape[1]
    # This is the intensity in the full space, whereas `graph` has that in the intrinsic dimension.
    levels = np.log(graph.kernel_counts) - axis_count / 2 * np.log(graph.squared_radii)
    typical_level = compute_quantile(levels, counts, 0.6)
    is_dense = levels > typical_level - 0.8 * _MIN_CONTRAST
    sparse_positions, sparse_counts = positions[~is_dense], counts[~is_dense]
    # On a line, the space between clusters is too small to tell a background from their tails.
    if len(sparse_counts) < 2 * _MIN_REMOTE_ROWS or axis_count == 1:
        return None

    sample, dense_sample = (
        part[:: -(-len(part) // _MAX_SAMPLE)] for part in (sparse_positions, positions[is_dense])
    )
    margin = len(sample) // 100
    ordered = np.sort(sample, axis=0)
    low, high = ordered[[margin, -1 - margin]]
    probes = low + (high - low) * _get_unit_probes(axis_count)
    remoteness = KDTree(dense_sample).find_nearest(np.vstack([probes, sample]), 1)[1][:, 0]
    remote_probes = np.argsort(-remoteness[:_PROBE_COUNT], kind="stable")[:_REMOTE_PROBE_COUNT]
    is_remote = remoteness[_PROBE_COUNT:] >= remoteness[remote_probes[-1]]
    if is_remote.mean() * sparse_counts.sum() < _MIN_REMOTE_ROWS:
        return None
    probes = probes[remote_probes]
    nearest, squared_distances = KDTree(sparse_positions).find_nearest(probes, _PROBE_NEIGHBORS)
    squared_radii = squared_distances[:, -1] + 1e-9
    # In a void, the nearest row is about as far away as the others.
    is_void = (squared_distances[:, 0] / squared_radii) ** (axis_count / 2) > 0.3
    # Part of a probe's ball lies outside the box.
    clearances = np.minimum(probes - low, high - probes) / np.sqrt(squared_radii)[:, None]
    volumes = squared_radii ** (axis_count / 2) * np.minimum(0.5 + 0.6 * clearances, 1).prod(axis=1)
    probe_levels = np.log(sparse_counts[nearest[:, :-1]].sum(axis=1) / volumes)
    level = float(np.median(probe_levels))
    if (
        is_void[: _REMOTE_PROBE_COUNT // 2].mean() > 0.3
        # Between clusters that are close together, their tails overlap to a plateau.
        or np.median(remoteness[remote_probes] / squared_radii) < 0.6
        or probe_levels.std() > max_spread
        or level > typical_level - _MIN_CONTRAST
    ):
        return None
    margin = len(sample) // 20
    low, high = ordered[[margin, -1 - margin]]
    is_inside = ((low < dense_sample) & (dense_sample < high)).all(axis=1)
    threshold = level + np.clip((typical_level - level) / 2, 1.0, 2.0)
    mask = levels < threshold
    is_light = counts[mask].sum() < _MIN_PLATEAU_FRACTION * counts.sum()
    return Background(mask, bool(is_light or is_inside.mean() > 0.3))


@cache
def _get_unit_probes(axis_count: int) -> Floats:
    return np.random.default_rng(0).random((_PROBE_COUNT, axis_count))
