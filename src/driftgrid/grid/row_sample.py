"""A bounded sample of raw rows: those with the lowest priorities.

A row's priority is its hash over its forward-decayed weight. It never changes, so samples merge in
any order, and it does not depend on the grid.

References
----------
Duffield, Lund and Thorup, "Priority sampling for estimation of arbitrary subset sums", JACM, 2007.

Cormode, Shkapenyuk, Srivastava and Xu, "Forward decay: a practical time decay model for streaming
systems", ICDE, 2009.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from driftgrid.arrays import Bools, Floats, Ints, kernel
from driftgrid.config.spec import Roles
from driftgrid.features.rows import Rows, concat_rows
from driftgrid.grid.kept_values import concat_kept_values, hash_kept_values, take_kept_values
from driftgrid.grid.keys import group_keys
from driftgrid.grid.row_hashes import compute_priorities

# The `row_numbers` of a row whose number is not known, and of one that was made from a cell.
UNKNOWN_ROW, PSEUDO_ROW = -1, -2
_MAX_VARIANTS = 8
_SUBSAMPLE_STEP = 17


class RowOrigins(NamedTuple):
    """What a sample retains of the input's rows, besides their clustered values."""

    row_numbers: Ints | None = None
    kept: pa.Table | None = None

    @classmethod
    def from_table(cls, table: pa.Table, keep: list[str], row_numbers: Ints | None) -> Self:
        """A column of `keep` that `table` lacks is null."""
        names = {*table.column_names} if keep else ()
        columns = [table[name] if name in names else pa.nulls(len(table)) for name in keep]
        return cls(row_numbers, pa.table(columns, keep) if keep else None)

    def take(self, selection: Ints | slice) -> "RowOrigins":
        row_numbers, kept = self
        return RowOrigins(
            None if row_numbers is None else row_numbers[selection], _take_table(kept, selection)
        )


class RowSample(NamedTuple):
    """Entries in no particular order. The field order is a stored format.

    Rows with equal time, values and weight have one key. A key has an entry for each *variant*,
    which is a distinct combination of kept values, up to a limit.
    """

    rows: Rows
    keys: Ints
    priorities: Floats
    counts: Ints  # of rows; only the sum over a key's entries is meaningful
    variant_counts: Ints  # of the rows with the entry's own kept values
    row_numbers: Ints  # the least of those rows
    kept: pa.Table | None = None
    threshold: float = math.inf  # rows with this priority or more may have been dropped

    @property
    def size(self) -> int:
        return len(self.keys)

    @property
    def nbytes(self) -> int:
        kept_bytes = 0 if self.kept is None else int(self.kept.nbytes)
        return self.rows.numbers.nbytes + self.rows.categories.nbytes + 48 * self.size + kept_bytes

    def take(self, selection: Ints | slice) -> "RowSample":
        return RowSample(
            self.rows.take(selection),
            self.keys[selection],
            self.priorities[selection],
            self.counts[selection],
            self.variant_counts[selection],
            self.row_numbers[selection],
            _take_table(self.kept, selection),
            self.threshold,
        )

    def truncate(self, threshold: float) -> "RowSample":
        """Return the entries whose priority is under `threshold`."""
        threshold = min(threshold, self.threshold)
        indices = np.flatnonzero(self.priorities < threshold)
        sample = self if len(indices) == self.size else self.take(indices)
        return sample._replace(threshold=threshold)

    def drop_unused_names(self) -> "RowSample":
        return self._replace(rows=drop_unused_names(self.rows))


def concat_origins(parts: Sequence[RowOrigins], sizes: Sequence[int]) -> RowOrigins:
    """Either all `parts` have row numbers, or the result has none."""
    if len(parts) == 1:
        return parts[0]
    row_numbers = [part.row_numbers for part in parts if part.row_numbers is not None]
    return RowOrigins(
        np.concatenate(row_numbers) if len(row_numbers) == len(parts) else None,
        concat_kept_values([part.kept for part in parts], sizes),
    )


def create_empty_sample(roles: Roles) -> RowSample:
    floats, ints = np.empty(0), np.empty(0, np.int64)
    numbers, categories = (
        floats.reshape(roles.number_count, 0),
        ints.reshape(len(roles.categorical), 0),
    )
    return RowSample(Rows(numbers, categories, floats, {}), ints, floats, ints, ints, ints)


def build_sample(
    rows: Rows, origins: RowOrigins, indices: Ints, keys: Ints, half_life: float
) -> RowSample:
    """Return an entry for each of the rows at `indices`, which have `keys`."""
    (row_numbers, kept), counts = origins, np.ones(len(indices), np.int64)
    rows = drop_unused_names(rows._replace(errors=None).take(indices))
    return RowSample(
        rows,
        keys,
        compute_priorities(keys, rows.times, rows.weights, half_life),
        counts,
        counts,
        np.full(len(indices), UNKNOWN_ROW) if row_numbers is None else row_numbers[indices],
        None if kept is None else take_kept_values(kept, indices),
    )


def concat_samples(samples: Sequence[RowSample]) -> RowSample:
    """Keys may repeat in the result, until `merge_duplicates`."""
    if len(samples) == 1:
        return samples[0]
    rows, keys, priorities, counts, variant_counts, row_numbers, kept, thresholds = zip(
        *samples, strict=True
    )
    return RowSample(
        concat_rows(rows),
        np.concatenate(keys),
        np.concatenate(priorities),
        np.concatenate(counts),
        np.concatenate(variant_counts),
        np.concatenate(row_numbers),
        concat_kept_values(kept, [sample.size for sample in samples]),
        min(thresholds),
    )


def merge_samples(samples: Sequence[RowSample], capacity: int) -> RowSample:
    """Return the `capacity` distinct rows with the lowest priorities in one or more `samples`."""
    threshold = min(sample.threshold for sample in samples)
    if sum(sample.size for sample in samples) > capacity:
        lowest = select_lowest(np.concatenate([s.priorities for s in samples]), capacity + 1)
        threshold = min(threshold, get_threshold(lowest, capacity))
    merged = concat_samples([sample.truncate(threshold) for sample in samples])
    return merge_duplicates(merged).drop_unused_names()


def get_threshold(lowest: Floats, capacity: int) -> float:
    """Return the first value of `select_lowest` that exceeds `capacity`, or infinity."""
    return float(lowest[capacity]) if len(lowest) > capacity else math.inf


def select_lowest(priorities: Floats, count: int) -> Floats:
    """Return up to `count` distinct values of `priorities`: the lowest, in ascending order."""
    if len(priorities) > 3 * count:
        # A subsample gives a limit under which there are nearly always enough values.
        rank = count * 5 // (4 * _SUBSAMPLE_STEP)
        limit = np.partition(priorities[::_SUBSAMPLE_STEP], rank)[rank]
        if len(lowest := np.unique(priorities[np.flatnonzero(priorities < limit)])) >= count:
            return lowest[:count]
    return np.unique(priorities)[:count]


def merge_duplicates(sample: RowSample) -> RowSample:
    """Merge the entries of each variant, and retain the variants of a key with the lowest hashes.

    The entries stay in their order.
    """
    groups, first_indices = group_keys(sample.keys)
    if len(first_indices) == sample.size:
        return sample
    variants, indices = groups, first_indices
    is_retained = np.ones(len(indices), np.bool_)
    if sample.kept is not None:
        repeated = np.flatnonzero(np.bincount(groups)[groups] > 1)
        hashes = sample.keys.copy()
        hashes[repeated] = hash_kept_values(sample.kept.take(repeated), hashes[repeated])
        variants, indices = group_keys(hashes)
        is_retained = _mark_lowest_variants(groups[indices], hashes[indices])
    row_numbers = sample.row_numbers[indices]
    np.minimum.at(row_numbers, variants, sample.row_numbers)
    indices = indices[is_retained]
    counts = np.zeros(len(indices), np.int64)
    counts[np.unique(groups[indices], return_index=True)[1]] = np.bincount(groups, sample.counts)
    return sample.take(indices)._replace(
        counts=counts,
        variant_counts=np.bincount(variants, sample.variant_counts).astype(np.int64)[is_retained],
        row_numbers=row_numbers[is_retained],
    )


def drop_unused_names(rows: Rows) -> Rows:
    if not rows.names:
        return rows
    categories = rows.categories.ravel()
    keys = categories[group_keys(categories)[1]].tolist()
    return rows._replace(names={key: rows.names[key] for key in keys if key in rows.names})


@kernel
def _mark_lowest_variants(groups: Ints, hashes: Ints) -> Bools:
    """Return the mask of each group's lowest `hashes`, which are distinct."""
    lowest = np.full((groups.max() + 1, _MAX_VARIANTS), np.iinfo(np.int64).max)
    for index in range(len(groups)):
        values, value = lowest[groups[index]], hashes[index]
        for slot in range(_MAX_VARIANTS if value < values[-1] else 0):
            values[slot], value = min(values[slot], value), max(values[slot], value)
    is_lowest = np.empty(len(groups), np.bool_)
    for index in range(len(groups)):
        is_lowest[index] = hashes[index] <= lowest[groups[index], -1]
    return is_lowest


def _take_table(table: pa.Table | None, selection: Ints | slice) -> pa.Table | None:
    if table is None:
        return None
    return table[selection] if isinstance(selection, slice) else table.take(selection)
