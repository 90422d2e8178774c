"""Selection of the rows that a sample reads from each split."""

from collections.abc import Sequence

import numpy as np

from driftgrid.arrays import Ints
from driftgrid.state.splits import Split

DETECTION_SAMPLE_ROWS = 4_000
# A larger input is sampled in contiguous ranges, so that most of it need not be read.
MAX_ROWS_SAMPLED_SINGLY = 1_000_000
_MAX_RANGE_COUNT = 400
# Wide rows are sampled up to this many values, or bytes of text for detection.
_MAX_SAMPLE_VALUES, _MIN_SAMPLE_ROWS = 1 << 24, 2_000
_MAX_DETECTION_BYTES, _MIN_DETECTION_ROWS = 4 << 20, 100


def get_max_sample_rows(values_per_row: int) -> int:
    """Return the number of rows from which a run is planned, at most."""
    return max(_MAX_SAMPLE_VALUES // max(values_per_row, 1), _MIN_SAMPLE_ROWS)


def get_detection_sample_rows(byte_count: int, record_count: int) -> int:
    """Return how many of `record_count` text records, of `byte_count` bytes in all, to inspect."""
    row_count = _MAX_DETECTION_BYTES * record_count // max(byte_count, 1)
    return min(max(row_count, _MIN_DETECTION_ROWS), DETECTION_SAMPLE_ROWS, record_count)


def count_rows(splits: Sequence[Split]) -> int:
    return sum(split.row_count for split in splits)


def select_sample_rows(splits: Sequence[Split], size: int) -> list[tuple[Split, Ints]]:
    """Return each sampled split with its sampled row numbers, about `size` in total."""
    indices = _select_indices(count_rows(splits), size)
    starts = np.cumsum([0, *(split.row_count for split in splits)])
    indices_by_split = np.split(indices, np.searchsorted(indices, starts[1:-1]))
    return [
        (split, split_indices - start + split.first_row)
        for split, split_indices, start in zip(splits, indices_by_split, starts[:-1], strict=True)
        if len(split_indices)
    ]


def _select_indices(row_count: int, size: int) -> Ints:
    """Return a stratified sample of indices that includes the first and the last row.

    It depends only on `row_count` and `size`, so that the file format does not change the sample.
    """
    is_small = row_count <= MAX_ROWS_SAMPLED_SINGLY
    range_count = size if is_small else min(size // 10 + 2, _MAX_RANGE_COUNT)
    range_length = max(1, size // range_count)
    bounds = np.arange(range_count + 1) * row_count // range_count
    max_offsets = np.maximum(np.diff(bounds) - range_length, 0)
    starts = bounds[:-1] + np.random.default_rng(0).integers(0, max_offsets + 1)
    starts[0], starts[-1] = 0, row_count - range_length
    indices: Ints = (starts[:, None] + np.arange(range_length)).ravel()
    return indices
