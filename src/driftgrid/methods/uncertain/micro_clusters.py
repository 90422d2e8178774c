"""The micro-clusters of `uncertain`: their two bounded buffers, and the links between them.

Lengths are in cells, and the maximum radius of a micro-cluster, ε, is one cell. Buffer 0 holds the
potential cores, in the slots below `core_capacity`. Buffer 1 holds the outliers, in the rest.
"""

import math
from typing import NamedTuple

import numpy as np

from driftgrid.arrays import Bools, Floats, Ints, kernel

# A seeded core starts near one of `first_cores`. It is pruned like an outlier until it is promoted.
OUTLIER, CORE, SEEDED = 0, 1, 2
# The rows of `Buffers.statistics`.
WEIGHT, SQUARED_WEIGHT, CREATION_TIME, STATUS, ERROR, SPREAD = range(6)
# Weights are rescaled at least this often, in half-lives, so that none overflows.
_MAX_RESCALE_INTERVAL = 32.0


class Buffers(NamedTuple):
    """Each matrix has a column per slot: first those of the potential cores, then the outliers'."""

    statistics: Floats  # ERROR is the mean of ‖b‖² over the rows, and SPREAD is ‖deviations‖²
    centers: Floats  # (axes, slots)
    deviations: Floats  # (axes, slots): the uncertainty of the center
    identities: Ints  # (3, slots): the key, the categorical hash, and the index of the first row
    counts: Ints  # the number of potential cores, and of outliers


class Arrivals(NamedTuple):
    """The new rows of a shard. Each array has an entry per row."""

    order: Ints
    times: Floats
    weights: Floats
    positions: Floats  # zero where missing
    errors: Floats  # (rows, axes), or (rows, 0) if no row has one
    keys: Ints
    categorical_hashes: Ints  # a row joins only a micro-cluster with an equal hash


class PruningRules(NamedTuple):
    half_life: float
    promotion_weight: float  # βμ
    period: float  # T_p
    seeds_until: float
    has_warmup: bool  # whether βμ starts low and rises with a new stream's weight


@kernel
def compute_macro_distance(a: float, b: float) -> float:
    """Return the length of the connection number a + bi."""
    return a * a / (a + b) if a > 0.0 else 0.0


@kernel
def compute_outlier_floor(age: float, period: float, half_life: float) -> float:
    """Return ξ, the weight of a micro-cluster that gained one row in every `period`."""
    decay_rate = -math.log(2.0) / half_life
    return math.expm1(decay_rate * (age + period)) / math.expm1(decay_rate * period)


@kernel
def _compute_promotion_weight(
    buffers: Buffers, core_capacity: int, rules: PruningRules, time: float
) -> float:
    """Return βμ, times the fraction of its steady weight that the stream has accumulated.

    That fraction is measured from the creation of the oldest micro-cluster.
    """
    if not rules.has_warmup:
        return rules.promotion_weight
    oldest = time
    for buffer in range(2):
        for slot in range(buffer * core_capacity, buffer * core_capacity + buffers.counts[buffer]):
            oldest = min(oldest, buffers.statistics[CREATION_TIME, slot])
    fraction = 1.0 - 2.0 ** ((oldest - time) / rules.half_life)
    return float(max(rules.promotion_weight * fraction, min(rules.promotion_weight, 1.0)))


@kernel
def _copy_slot(buffers: Buffers, source: int, target: int) -> None:
    for row in range(len(buffers.statistics)):
        buffers.statistics[row, target] = buffers.statistics[row, source]
    for row in range(len(buffers.identities)):
        buffers.identities[row, target] = buffers.identities[row, source]
    for axis in range(len(buffers.centers)):
        buffers.centers[axis, target] = buffers.centers[axis, source]
        buffers.deviations[axis, target] = buffers.deviations[axis, source]


@kernel
def _allocate_slot(weights: Floats, counts: Ints, buffer: int, start: int, stop: int) -> int:
    """Return a free slot of a buffer, or that of its lightest micro-cluster if it is full."""
    if start + counts[buffer] < stop:
        counts[buffer] += 1
        return int(start + counts[buffer] - 1)
    lightest = start
    for slot in range(start, stop):
        if weights[slot] < weights[lightest]:
            lightest = slot
    return lightest


@kernel
def _decay_and_prune(
    buffers: Buffers, core_capacity: int, rules: PruningRules, since: float, until: float
) -> None:
    """Decay the weights, and prune at the last multiple of T_p in between, if there is one."""
    statistics, counts = buffers.statistics, buffers.counts
    check_time = np.floor(until / rules.period) * rules.period
    decay_factor = 2.0 ** ((since - until) / rules.half_life)
    factor_at_check = 2.0 ** ((since - check_time) / rules.half_life)
    promotion_weight = _compute_promotion_weight(buffers, core_capacity, rules, check_time)
    for buffer in range(2):
        start = buffer * core_capacity
        for slot in range(start + counts[buffer] - 1, start - 1, -1):
            floor = promotion_weight
            if statistics[STATUS, slot] != CORE:
                age = check_time - statistics[CREATION_TIME, slot]
                floor = min(compute_outlier_floor(age, rules.period, rules.half_life), floor)
            is_pruned = check_time > since and statistics[WEIGHT, slot] * factor_at_check < floor
            statistics[WEIGHT, slot] *= decay_factor
            statistics[SQUARED_WEIGHT, slot] *= decay_factor * decay_factor
            if is_pruned or statistics[WEIGHT, slot] < 1e-100:
                counts[buffer] -= 1
                _copy_slot(buffers, start + counts[buffer], slot)


@kernel
def learn_rows(
    buffers: Buffers,
    core_capacity: int,
    rows: Arrivals,
    seeds: Floats,
    rules: PruningRules,
    time_range: Floats,
) -> None:
    """Add the `rows` in order, advancing from `time_range[0]` to `time_range[1]`.

    `seeds` holds the positions of `first_cores`. Weights are stored as of `since`, so that adding a
    row does not decay every micro-cluster.
    """
    statistics, centers, deviations, identities, counts = buffers
    axis_count, slot_count = centers.shape
    distance_buffer, lower_bounds = np.empty(slot_count), np.empty(slot_count)
    since, next_update = time_range[0], -np.inf
    for row in rows.order:
        time, position, error = rows.times[row], rows.positions[row], rows.errors[row]
        if time > next_update:
            now = max(since, time)
            _decay_and_prune(buffers, core_capacity, rules, since, now)
            since = now
            next_update = (np.floor(now / rules.period) + 1) * rules.period
            next_update = min(next_update, now + _MAX_RESCALE_INTERVAL * rules.half_life)
        growth = 2.0 ** ((time - since) / rules.half_life)
        weight = rows.weights[row] * growth
        if weight < 1e-100:
            continue
        squared_error = 0.0
        for axis in range(len(error)):
            squared_error += error[axis] ** 2

        joined_slot = -1
        for buffer in range(2):
            start = buffer * core_capacity
            squared_distances = distance_buffer[: counts[buffer]]
            categorical_hashes = identities[1, start : start + len(squared_distances)]
            for slot in range(len(squared_distances)):
                squared_distances[slot] = (
                    0.0 if categorical_hashes[slot] == rows.categorical_hashes[row] else np.inf
                )
            for axis in range(axis_count):
                axis_centers = centers[axis, start : start + len(squared_distances)]
                value = position[axis]
                for slot in range(len(squared_distances)):
                    squared_distances[slot] += (axis_centers[slot] - value) ** 2
            # The nearest minimizes 2a + b, and b² is at least ‖b₁‖² + ‖b₂‖².
            spreads = statistics[SPREAD, start : start + len(squared_distances)]
            for slot in range(len(squared_distances)):
                lower_bounds[slot] = 2 * math.sqrt(squared_distances[slot]) + math.sqrt(
                    spreads[slot] + squared_error
                )
            nearest, min_distance = -1, np.inf
            for slot in range(len(squared_distances)):
                if lower_bounds[slot] < min_distance:
                    uncertainty = spreads[slot] + squared_error
                    for axis in range(len(error)):
                        uncertainty += 2 * error[axis] * deviations[axis, start + slot]
                    distance = 2 * math.sqrt(squared_distances[slot]) + math.sqrt(uncertainty)
                    if distance < min_distance:
                        nearest, min_distance = slot, distance
            if nearest < 0:
                continue
            slot = start + nearest
            fraction = weight / (statistics[WEIGHT, slot] + weight)
            spread = (1 - fraction) * (
                statistics[SPREAD, slot] + fraction * squared_distances[nearest]
            )
            uncertainty = (1 - fraction) * statistics[ERROR, slot] + fraction * squared_error
            if compute_macro_distance(math.sqrt(spread), math.sqrt(uncertainty)) < 1.0:
                for axis in range(axis_count):
                    offset = position[axis] - centers[axis, slot]
                    centers[axis, slot] += fraction * offset
                    variance = (1 - fraction) * (
                        deviations[axis, slot] ** 2 + fraction * offset * offset
                    )
                    deviations[axis, slot] = math.sqrt(variance)
                statistics[WEIGHT, slot] += weight
                statistics[SQUARED_WEIGHT, slot] += weight * growth
                statistics[SPREAD, slot], statistics[ERROR, slot] = spread, uncertainty
                joined_slot = slot
                break

        if joined_slot < 0:
            is_seeded = False
            for seed in range(len(seeds) if time <= rules.seeds_until else 0):
                seed_distance = 0.0
                for axis in range(axis_count):
                    seed_distance += (seeds[seed, axis] - position[axis]) ** 2
                is_seeded |= (
                    compute_macro_distance(math.sqrt(seed_distance), math.sqrt(squared_error)) < 1.0
                )
            if is_seeded and counts[0] < core_capacity:
                slot = _allocate_slot(statistics[WEIGHT], counts, 0, 0, core_capacity)
            else:
                slot = _allocate_slot(statistics[WEIGHT], counts, 1, core_capacity, slot_count)
            statistics[WEIGHT, slot], statistics[SQUARED_WEIGHT, slot] = weight, weight * growth
            statistics[CREATION_TIME, slot] = time
            statistics[ERROR, slot] = squared_error
            statistics[SPREAD, slot] = 0.0
            statistics[STATUS, slot] = SEEDED if slot < core_capacity else OUTLIER
            identities[0, slot], identities[1, slot] = rows.keys[row], rows.categorical_hashes[row]
            identities[2, slot] = row
            for axis in range(axis_count):
                centers[axis, slot], deviations[axis, slot] = position[axis], 0.0
            # A heavy row stands for several, of which the later ones join the first.
            if rows.weights[row] <= 1.0:
                continue
            joined_slot = slot
        if statistics[STATUS, joined_slot] != CORE and (
            statistics[WEIGHT, joined_slot]
            > _compute_promotion_weight(buffers, core_capacity, rules, time) * max(growth, 1.0)
        ):
            statistics[STATUS, joined_slot] = CORE
            if joined_slot >= core_capacity:
                _copy_slot(
                    buffers,
                    joined_slot,
                    _allocate_slot(statistics[WEIGHT], counts, 0, 0, core_capacity),
                )
                counts[1] -= 1
                _copy_slot(buffers, core_capacity + counts[1], joined_slot)
    _decay_and_prune(buffers, core_capacity, rules, since, time_range[1])


@kernel
def find_links(
    centers: Floats,
    deviations: Floats,
    categorical_hashes: Ints,
    is_core: Bools,
    is_outlier: Bools,
    link_within: float,
) -> tuple[Ints, Ints]:
    """Return the pairs of a core and a micro-cluster whose distance is under `link_within`.

    `centers` and `deviations` have a row per micro-cluster. The uncertainty b = ‖b₁ + b₂‖ grows
    with the number of axes, but only its component along the line between two centers makes them
    overlap. So b is limited to √2 times that component, which leaves round micro-clusters in a
    plane unchanged. An outlier keeps the whole b, since its center has its rows' noise on all axes.
    """
    sources, targets = [], []
    for core in np.flatnonzero(is_core):
        for other in range(len(centers)):
            if categorical_hashes[core] != categorical_hashes[other]:
                continue
            squared_distance = squared_uncertainty = weighted_uncertainty = 0.0
            for axis in range(centers.shape[1]):
                squared_offset = (centers[core, axis] - centers[other, axis]) ** 2
                squared_deviation = (deviations[core, axis] + deviations[other, axis]) ** 2
                squared_distance += squared_offset
                squared_uncertainty += squared_deviation
                weighted_uncertainty += squared_offset * squared_deviation
            if squared_distance > 0 and not is_outlier[other]:
                limit = 2 * weighted_uncertainty / squared_distance
                squared_uncertainty = min(squared_uncertainty, limit)
            a, b = math.sqrt(squared_distance), math.sqrt(squared_uncertainty)
            if compute_macro_distance(a, b) < link_within:
                sources.append(core)
                targets.append(other)
    return np.array(sources), np.array(targets)
