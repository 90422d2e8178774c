"""Cell keys, which are 64-bit hashes, and the hash table that groups and finds them.

A key covers a cell's coordinates, its missing mask and its categories. Keys are stored, so the hash
function is part of the stored format.

References
----------
Steele, Lea and Flood, "Fast splittable pseudorandom number generators", OOPSLA, 2014 (SplitMix64).
"""

import math

import numpy as np
from numpy.typing import NDArray

from driftgrid.arrays import Floats, Ints, kernel

# Adding this to an integral float puts the integer in the low mantissa bits. AVX2 has no
# float-to-int64 conversion.
_SHIFTER = 1.5 * 2.0**52
_SHIFTER_BITS = 0x4338000000000000
# Alternating bits, so that no boundary between two cells survives every coarsening.
_BIAS = 0x5555555555555555
_CHUNK_SIZE = 1024

# An open-addressing hash table with linear probing. Its size is a power of two, and each slot
# holds an index into an array of distinct keys, or -1 if it is empty.
KeyTable = NDArray[np.int32]


@kernel
def _mix_bits(value: int) -> int:
    """Apply the finalizer of SplitMix64."""
    bits = np.uint64(value)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits ^ (bits >> np.uint64(31)))  # type: ignore[return-value]


@kernel
def _get_column_multiplier(column: int) -> int:
    return _mix_bits((column + 1) * 0x1E3779B97F4A7C15) | 1


@kernel
def get_column_multipliers(column_count: int) -> Ints:
    return np.array([_get_column_multiplier(column) for column in range(column_count)])


@kernel
def mix_hashes(hashes: Ints) -> Ints:
    """Apply the finalizer in place, and return `hashes`. It maps 0 to 0."""
    for index in range(len(hashes)):
        hashes[index] = _mix_bits(hashes[index])
    return hashes


@kernel
def hash_missing_masks(positions: Floats) -> Ints:
    """Return a hash of the set of axes that each row lacks: 0 for a complete row."""
    hashes = np.zeros(positions.shape[1], dtype=np.int64)
    for axis in range(len(positions)):
        values, multiplier = positions[axis], _get_column_multiplier(-2 - axis)
        missing_count = 0
        for row in range(len(values)):
            missing_count += math.isnan(values[row])
        if missing_count:
            for row in range(len(values)):
                hashes[row] += multiplier if math.isnan(values[row]) else 0
    return hashes


@kernel
def hash_rows(projected: Floats, missing_hashes: Ints, categories: Ints, level: int) -> Ints:
    """Return the key of each row's cell at coarsening `level`.

    `projected` has shape (grid dimensions, rows), and `categories` has shape (columns, rows).
    """
    dimension_count, row_count = projected.shape
    bias = float(_BIAS & ((1 << level) - 1))
    scale = 0.5**level
    keys = missing_hashes * _get_column_multiplier(dimension_count)
    for start in range(0, row_count, _CHUNK_SIZE):
        total = keys[start : start + _CHUNK_SIZE]
        for dimension in range(dimension_count):
            values = projected[dimension, start : start + _CHUNK_SIZE]
            factor = _get_column_multiplier(dimension)
            for row in range(len(total)):
                coord = 0.0 if math.isnan(values[row]) else np.floor(values[row])
                shifted = np.float64(np.floor((coord + bias) * scale) + _SHIFTER)
                total[row] += (shifted.view(np.int64) - _SHIFTER_BITS) * factor
        for column in range(len(categories)):
            hashes = categories[column, start : start + _CHUNK_SIZE]
            factor = _get_column_multiplier(dimension_count + 1 + column)
            for row in range(len(total)):
                total[row] += hashes[row] * factor
        for row in range(len(total)):
            total[row] = _mix_bits(total[row])
    return keys


@kernel
def hash_cells(coords: Ints, categorical_keys: Ints) -> Ints:
    """Return the same keys as `hash_rows`, from matrices with a row per cell."""
    dimension_count = coords.shape[1]
    factors = get_column_multipliers(dimension_count + categorical_keys.shape[1])
    keys = np.empty(len(coords), dtype=np.int64)
    for cell in range(len(coords)):
        total = 0
        for column in range(dimension_count):
            total += coords[cell, column] * factors[column]
        for column in range(categorical_keys.shape[1]):
            total += categorical_keys[cell, column] * factors[dimension_count + column]
        keys[cell] = _mix_bits(total)
    return keys


def to_uniform(hashes: Ints) -> Floats:
    """Return a variate in (0, 1) for each hash, from bits that do not select the shard."""
    return ((hashes >> 16 & 0xFFFFFFFFFF) + 0.5) * 2.0**-40


def measure_boundary_distances(positions: Floats, level: int) -> Floats:
    """Return each coordinate's distance to the nearer boundary of its cell at `level`."""
    width = 1 << level
    offsets = positions + (_BIAS & (width - 1))
    offsets -= np.floor(offsets / width) * width  # several times as fast as `%`
    return np.asarray(np.minimum(offsets, width - offsets))


def coarsen_coords(coords: Ints, level: int, target_level: int) -> Ints:
    """Convert `coords` from `level` to `target_level`, where cells are 2**target_level wide."""
    level_count = target_level - level
    return (coords + ((_BIAS >> level) & ((1 << level_count) - 1))) >> level_count


@kernel
def combine_keys_with_ticks(keys: Ints, ticks: Ints) -> Ints:
    """Return a key for each pair of a cell key and a tick."""
    return keys + ticks * 0x1E3779B97F4A7C15


@kernel
def _find_slot(table: KeyTable, table_keys: Ints, key: int) -> np.uint64:
    """Return the slot of `key`, or the empty slot where it belongs.

    Indices are unsigned, so that Numba omits its check for negative ones.
    """
    mask = np.uint64(len(table) - 1)
    # The low 16 bits select the shard, so they vary little within one.
    slot = np.uint64(key >> 16) & mask
    while table[slot] >= 0 and table_keys[np.uint64(table[slot])] != key:
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel
def build_key_table(table_keys: Ints, min_size: int = 4) -> KeyTable:
    """Index distinct hashes at a load factor of at most 1/3. `min_size` is a power of two."""
    size = min_size
    while size < 3 * len(table_keys):
        size *= 2
    table = np.full(size, -1, dtype=np.int32)
    for index in range(len(table_keys)):
        table[_find_slot(table, table_keys, table_keys[index])] = index
    return table


@kernel
def find_keys(table: KeyTable, table_keys: Ints, keys: Ints) -> Ints:
    """Return the index in `table_keys` of each of `keys`, or -1 if it is absent."""
    indices = np.empty(len(keys), dtype=np.int64)
    for index in range(len(keys)):
        indices[index] = table[_find_slot(table, table_keys, keys[index])]
    return indices


@kernel
def group_keys(keys: Ints) -> tuple[Ints, Ints]:
    """Number the distinct `keys`, which must be hashes, in order of first occurrence.

    Return each key's group, and the index of each group's first key.
    """
    groups = np.empty(len(keys), dtype=np.int64)
    first_indices = np.empty(len(keys), dtype=np.int64)
    distinct_keys = np.empty(len(keys), dtype=np.int64)
    # Start with a table that fits the CPU cache, since most rows usually share a cell.
    size = 64
    while size < min(4 * len(keys), 1 << 16):
        size *= 2
    group_count, index = 0, 0
    while index < len(keys):
        table = build_key_table(distinct_keys[:group_count], size)
        while index < len(keys) and 3 * group_count < size:
            key = keys[index]
            slot = _find_slot(table, distinct_keys, key)
            if table[slot] < 0:
                table[slot] = group_count
                distinct_keys[group_count], first_indices[group_count] = key, index
                group_count += 1
            groups[index] = table[slot]
            index += 1
        size *= 4
    return groups, first_indices[:group_count].copy()


def find_distinct_ticks(ticks: Ints) -> tuple[Ints, Ints]:
    """Return the sorted distinct ticks and the inverse indices, without sorting all `ticks`."""
    groups, first_indices = group_keys(combine_keys_with_ticks(np.zeros_like(ticks), ticks))
    order = np.argsort(ticks[first_indices])
    return ticks[first_indices[order]], np.argsort(order)[groups]
