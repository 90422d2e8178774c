"""Nearest-neighbor search by a k-d tree with a cap on each axis's part of the distance.

The cap lets a categorical column be an axis: any two distinct hashes are exactly the cap apart.

References
----------
Friedman, Bentley and Finkel, "An algorithm for finding best matches in logarithmic expected time",
ACM Transactions on Mathematical Software 3, 1977.

Beis and Lowe, "Shape indexing using approximate nearest-neighbour search in high-dimensional
spaces", CVPR, 1997 (best-bin-first search).

Hoare, "Algorithm 65: Find", Communications of the ACM 4(7), 1961 (quickselect).
"""

import numpy as np

from driftgrid.arrays import Floats, Ints, kernel

_LEAF_SIZE = 32
# An unsigned index needs no check for wrapping around.
_ONE = np.uint64(1)
# Limits on the leaves that one query visits. In few dimensions they are never reached. In many,
# they keep the time linear, and the result is the best among the nearest leaves.
MAX_LEAVES_ACCURATE, MAX_LEAVES_FAST = 48, 6


class KDTree:
    """A balanced k-d tree.

    Parameters
    ----------
    points : array of shape (points, axes)
        The points to index.
    caps : array of shape (axes,), optional
        The maximum that each axis adds to a squared distance. By default there is none.
    """

    def __init__(self, points: Floats, caps: Floats | None = None) -> None:
        self.size, axis_count = points.shape
        self._caps = np.full(axis_count, np.inf) if caps is None else caps
        leaf_count = 1 << (max(self.size - 1, 0) // _LEAF_SIZE).bit_length()
        self._points = np.ascontiguousarray(points)
        self._order = np.arange(self.size)
        self._boxes = np.empty((2 * leaf_count, 2, axis_count))
        self._leaves = np.zeros((leaf_count, axis_count, _LEAF_SIZE))
        self._starts = np.arange(leaf_count + 1) * self.size // leaf_count
        _build_tree(self._points, self._caps, self._starts, self._order, self._boxes, self._leaves)

    def find_nearest(
        self, queries: Floats, count: int, max_leaves: int = MAX_LEAVES_ACCURATE
    ) -> tuple[Ints, Floats]:
        """Return the indices and squared distances of each query's `count` nearest points.

        Both have shape (queries, min(count, size)), nearest first. A query visits at most
        `max_leaves + count // 2` leaves.
        """
        return self._query_tree(
            np.ascontiguousarray(queries), np.arange(len(queries)), count, max_leaves
        )

    def find_neighbors(
        self, count: int, max_leaves: int = MAX_LEAVES_ACCURATE
    ) -> tuple[Ints, Floats]:
        """Return `find_nearest` for the tree's own points. Each is its own neighbor."""
        return self._query_tree(self._points, self._order, count, max_leaves)

    def sort_points(self) -> Ints:
        """Renumber the points in the order of the leaves. Return each one's former index.

        Near points then have near indices, so that traversals of their graph stay in the CPU cache.
        """
        order, self._order = self._order, np.arange(self.size)
        self._points = self._points.take(order, axis=0)
        return order

    def _query_tree(
        self, queries: Floats, query_order: Ints, count: int, max_leaves: int
    ) -> tuple[Ints, Floats]:
        shape = len(queries), min(count, self.size)
        indices, squared_distances = np.empty(shape, dtype=np.int64), np.empty(shape)
        if shape[1]:
            tree = self._caps, self._starts, self._order, self._boxes, self._leaves
            _search_tree(
                queries, query_order, max_leaves + count // 2, *tree, indices, squared_distances
            )
        return indices, squared_distances


@kernel
def _build_tree(
    points: Floats, caps: Floats, starts: Ints, order: Ints, boxes: Floats, leaves: Floats
) -> None:
    """Fill `order`, the bounding `boxes` and the `leaves`.

    Node n has children 2n and 2n + 1, and splits its points at the median of the axis with the
    greatest spread.
    """
    axis_count = points.shape[1]
    spreads = np.empty(axis_count)
    level_start = 1
    for node in range(1, len(boxes)):
        if node == 2 * level_start:
            level_start = node
        leaf_count = len(leaves) // level_start
        leaf = (node - level_start) * leaf_count
        start, stop = starts[leaf], starts[leaf + leaf_count]
        for axis in range(axis_count):
            boxes[node, 0, axis], boxes[node, 1, axis], spreads[axis] = np.inf, -np.inf, 0.0
        for index in range(start, stop):
            point, other = order[index], order[stop - 1 - (index - start) // 2]
            for axis in range(axis_count):
                value = points[point, axis]
                boxes[node, 0, axis] = min(boxes[node, 0, axis], value)
                boxes[node, 1, axis] = max(boxes[node, 1, axis], value)
                spreads[axis] += min((value - points[other, axis]) ** 2, caps[axis])
        if leaf_count == 1:
            for index in range(start, stop):
                for axis in range(axis_count):
                    leaves[leaf, axis, index - start] = points[order[index], axis]
        elif axis_count:
            widest = 0
            for axis in range(axis_count):
                if spreads[axis] > spreads[widest]:
                    widest = axis
            _partition_at_rank(
                points, widest, order, start, stop - 1, starts[leaf + leaf_count // 2]
            )


@kernel
def _partition_at_rank(
    points: Floats, axis: int, order: Ints, low: int, high: int, middle: int
) -> None:
    """Partition `order[low : high + 1]` around its element of rank `middle` on `axis`."""
    while low < high:
        pivot = points[order[middle], axis]
        left, right = low, high
        while left <= right:
            while points[order[left], axis] < pivot:
                left += 1
            while points[order[right], axis] > pivot:
                right -= 1
            if left <= right:
                order[left], order[right] = order[right], order[left]
                left += 1
                right -= 1
        if right < middle:
            low = left
        if middle < left:
            high = right


@kernel
def _search_tree(
    queries: Floats,
    query_order: Ints,
    max_leaves: int,
    caps: Floats,
    starts: Ints,
    order: Ints,
    boxes: Floats,
    leaves: Floats,
    indices: Ints,
    squared_distances: Floats,
) -> None:
    """Best-bin-first: descend to the nearer child, then continue from the nearest queued node."""
    axis_count, last = len(caps), indices.shape[1] - 1
    queue, lower_bounds = np.empty(40 * max_leaves, dtype=np.int64), np.empty(40 * max_leaves)
    distances, candidates = np.empty(leaves.shape[2]), np.empty(leaves.shape[2], dtype=np.int64)
    # The results start at index 1, after a sentinel for the insertion sort.
    best_distances, best_points = np.full(last + 2, -1.0), np.zeros(last + 2, dtype=np.int64)
    for query in query_order:
        for index in range(last + 1):
            best_distances[index + 1], best_points[index + 1] = np.inf, 0
        queue[0], lower_bounds[0] = 1, 0.0
        queue_size, visited_count, result_count, max_distance = 1, 0, 0, np.inf
        while queue_size and visited_count < max_leaves:
            best, min_bound = 0, lower_bounds[0]
            for index in range(1, queue_size):
                if lower_bounds[index] < min_bound:
                    best, min_bound = index, lower_bounds[index]
            if min_bound >= max_distance:
                break
            node = queue[best]
            queue_size -= 1
            queue[best], lower_bounds[best] = queue[queue_size], lower_bounds[queue_size]
            while node < len(leaves) and min_bound < max_distance:
                node *= 2
                left = right = 0.0
                for axis in range(axis_count):
                    value = queries[query, axis]
                    offset = max(boxes[node, 0, axis] - value, value - boxes[node, 1, axis], 0.0)
                    left += min(offset * offset, caps[axis])
                    offset = max(boxes[node + 1, 0, axis] - value, value - boxes[node + 1, 1, axis])
                    right += min(max(offset, 0.0) ** 2, caps[axis])
                min_bound = min(left, right)
                if max(left, right) < max_distance:
                    queue[queue_size] = node + (left <= right)
                    lower_bounds[queue_size] = max(left, right)
                    queue_size += 1
                node += left > right
            if min_bound >= max_distance:
                continue
            visited_count += 1
            leaf = node - len(leaves)
            for slot in range(len(distances)):
                distances[slot] = 0.0
            for axis in range(axis_count):
                value, cap = queries[query, axis], caps[axis]
                for slot in range(len(distances)):
                    term = (leaves[leaf, axis, slot] - value) ** 2
                    distances[slot] += term if term < cap else cap
            # Filtering without a branch avoids most mispredictions.
            candidate_count = 0
            for slot in range(starts[leaf + 1] - starts[leaf]):
                candidates[np.uint64(candidate_count)] = slot
                candidate_count += distances[slot] < max_distance
            for candidate in range(candidate_count):
                distance = distances[np.uint64(candidates[candidate])]
                if distance < max_distance:
                    rank, result_count = np.uint64(result_count), min(result_count + 1, last)
                    while best_distances[rank] > distance:
                        best_distances[rank + _ONE] = best_distances[rank]
                        best_points[rank + _ONE] = best_points[rank]
                        rank -= _ONE
                    best_distances[rank + _ONE] = distance
                    best_points[rank + _ONE] = starts[leaf] + candidates[candidate]
                    max_distance = best_distances[last + 1]
        for index in range(last + 1):
            indices[query, index] = order[np.uint64(best_points[index + 1])]
            squared_distances[query, index] = best_distances[index + 1]
