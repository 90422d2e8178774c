"""The minimum size and the target number of clusters, which the four published methods share."""

from collections.abc import Callable, Iterable
from typing import Self

import numpy as np
from pydantic import Field

from driftgrid.analysis.snapshot import NOISE, Clustering
from driftgrid.analysis.space import CellSpace
from driftgrid.arrays import Floats, Ints
from driftgrid.config.spec import FrozenModel, ModelSpec, Roles
from driftgrid.errors import ConfigurationError
from driftgrid.grid.cells import round_weights
from driftgrid.grid.summary import GridSummary
from driftgrid.neighbors.components import find_component_roots


class ClusterSizeParameters(FrozenModel):
    """A group of cells is a cluster only from this weight and this fraction of the total weight."""

    min_cluster_weight: float = Field(10.0, ge=0)
    min_cluster_share: float = Field(0.005, ge=0, le=1)

    @classmethod
    def from_spec(cls, spec: ModelSpec) -> Self:
        """Return `spec.parameters`. If `min_cluster_size` is set, it replaces both minimums."""
        if (size := spec.scaled_min_cluster_size) is None:
            return cls(**spec.parameters)
        return cls(**spec.parameters | {"min_cluster_weight": size, "min_cluster_share": 0.0})

    def drop_small_clusters(self, labels: Ints, weights: Floats) -> Ints:
        """Relabel the groups under either minimum as `NOISE`, and number the others from 0."""
        totals = round_weights(np.bincount(labels + 1, weights, 1).astype(np.float64))
        min_weight = max(self.min_cluster_weight, self.min_cluster_share * weights.sum())
        is_cluster = (totals >= min_weight) & (totals > 0)
        is_cluster[0] = False
        return np.where(is_cluster, np.cumsum(is_cluster) - 1, NOISE).take(labels + 1)


def check_unweighted_categories(method: str, roles: Roles) -> None:
    """Reject feature weights on categories for a `method` that has no distance between them."""
    for name, weight in zip(roles.categorical, roles.categorical_weights, strict=True):
        if weight != 1:
            raise ConfigurationError(
                f"feature_weights: the method '{method}' never joins different categories, so the "
                f"weight of '{name}' can only be 0 or 1."
            )


def find_target_clusters(
    summary: GridSummary,
    target_count: int | None,
    cluster_cells: Callable[[float], Clustering],
    threshold: float,
    stricter_thresholds: Iterable[float],
) -> Clustering:
    """Return `cluster_cells(threshold)`, or the clustering that is nearest to `target_count`.

    While there are too few clusters, each of `stricter_thresholds` is tried in turn. If there are
    too many, the nearest are merged.
    """
    best = cluster_cells(threshold)
    if target_count is None or not summary.size:
        return best
    for stricter_threshold in stricter_thresholds:
        if _count_clusters(best) >= target_count:
            break
        best = max(best, cluster_cells(stricter_threshold), key=_count_clusters)
    if _count_clusters(best) <= target_count:
        return best
    return best._replace(labels=_merge_nearest_clusters(summary, best.labels, target_count))


def _count_clusters(clustering: Clustering) -> int:
    return int(clustering.labels.max()) + 1


def _merge_nearest_clusters(summary: GridSummary, labels: Ints, target_count: int) -> Ints:
    """Apply single linkage to the clusters' heaviest cells, by Prim's algorithm."""
    order = np.argsort(-summary.weights, kind="stable")
    order = order[labels[order] != NOISE]
    peaks = order[np.unique(labels[order], return_index=True)[1]]
    space, count = CellSpace(summary), len(peaks)
    distances, parents = np.full(count, np.inf), np.zeros(count, np.int64)
    remaining, latest = np.arange(1, count), 0
    while len(remaining):
        candidates = space.compute_distances(
            peaks[remaining], np.full(len(remaining), peaks[latest])
        )
        is_nearer = candidates < distances[remaining]
        distances[remaining[is_nearer]], parents[remaining[is_nearer]] = (
            candidates[is_nearer],
            latest,
        )
        latest = remaining[distances[remaining].argmin()]
        remaining = remaining[remaining != latest]
    merged = np.argsort(distances, kind="stable")[: count - target_count]
    roots = find_component_roots(count, merged, parents[merged])
    return np.append(np.unique(roots, return_inverse=True)[1], NOISE)[labels]
