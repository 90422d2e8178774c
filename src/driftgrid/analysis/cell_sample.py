"""A sample of a snapshot's cells that is large enough to plot it."""

import numpy as np
import pyarrow as pa

from driftgrid.analysis.descriptions import build_number_struct, build_struct
from driftgrid.analysis.snapshot import Snapshot
from driftgrid.arrays import Floats, Ints
from driftgrid.config.spec import ModelSpec
from driftgrid.features.categories import get_category_name
from driftgrid.grid.transform import Grid

_MAX_CELLS, _MIN_CELLS, _MAX_VALUES = 4_000, 200, 40_000
# This many elements of a vector, which is one column of single precision, count as one value.
_ELEMENTS_PER_VALUE = 10
_UNIFORM_BITS = 24


def sample_cells(spec: ModelSpec, snapshot: Snapshot) -> pa.Table:
    """Return each sampled cell's `cluster`, `weight`, `position` and `categories`.

    The last two are structs with a field for each column, or null without such columns. Positions
    are in the users' units.
    """
    summary, roles = snapshot.summary, spec.roles
    sampled = subsample_cells(
        snapshot.clustering.labels, summary.weights, summary.keys, get_cell_sample_size(spec)
    )
    numbers = Grid(spec.grid, roles).inverse_transform(summary.centroids[sampled].T)
    categories = []
    for hashes in summary.categories[sampled].T:
        distinct, codes = np.unique(hashes, return_inverse=True)
        names = pa.array(
            [get_category_name(summary.names, key) for key in distinct.tolist()], pa.string()
        )
        categories.append(names.take(codes))
    return pa.table(
        {
            "cluster": snapshot.clustering.labels[sampled],
            "weight": (summary.weights[sampled] * spec.weight_unit).astype(np.float32),
            "position": build_number_struct(roles, numbers, np.float32),
            "categories": build_struct(roles.categorical, categories, len(sampled)),
        }
    )


def get_cell_sample_size(spec: ModelSpec) -> int:
    """Return the number of cells to sample: fewer with many columns, to bound the stored size."""
    width = len(spec.roles.columns) + sum(spec.roles.vectors.values()) // _ELEMENTS_PER_VALUE
    return min(max(_MAX_VALUES // width, _MIN_CELLS), _MAX_CELLS)


def subsample_cells(labels: Ints, weights: Floats, keys: Ints, max_count: int) -> Ints:
    """Return the indices of about `max_count` cells: heavy ones more often, and some of each
    cluster.

    A cell's random variate comes from its key, so the same cells are selected in consecutive
    snapshots. The result is sorted by priority, so any prefix is a valid sample too.
    """
    variates = ((keys >> 16) & ((1 << _UNIFORM_BITS) - 1)) + 1.0
    priorities = np.sqrt(weights) / variates
    if len(labels):
        _, groups = np.unique(labels, return_inverse=True)
        # Oversample small clusters, so that their shapes remain visible.
        priorities /= np.sqrt(np.bincount(groups, np.sqrt(weights)))[groups]
        max_priorities = np.zeros(groups.max() + 1)
        np.maximum.at(max_priorities, groups, priorities)
        is_cluster_maximum = priorities == max_priorities[groups]
        priorities[is_cluster_maximum] += priorities.max()
        max_count = max(max_count, min(len(max_priorities), _MAX_CELLS))
    sampled = np.arange(len(labels))
    if len(labels) > max_count:
        sampled = np.argpartition(-priorities, max_count)[:max_count]
    order: Ints = np.lexsort((sampled, -priorities[sampled]))
    return sampled[order]
