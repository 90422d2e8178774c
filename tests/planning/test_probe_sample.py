"""The row sample, and the spacings that are measured on it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftgrid.features.rows import Rows
from driftgrid.grid.spacings import compare_spacings, measure_reference, measure_spacings
from driftgrid.grid.transform import Grid
from driftgrid.planning.probe_sample import merge_samples, sample_rows
from tests.state.specs import SPEC

GRID = Grid(SPEC.grid, SPEC.roles)


def build_rows(numbers):
    size = numbers.shape[1]
    return Rows(numbers, np.empty((0, size), np.int64), np.arange(size, dtype=float), {})


@given(st.integers(0, 2**32), st.integers(1, 9), st.integers(1, 600))
def test_samples_merge_in_any_order(seed, part_count, capacity):
    random = np.random.default_rng(seed)
    rows = build_rows(random.normal(size=(2, 500)))
    priorities = sample_rows(rows, 100).priorities
    parts = np.array_split(random.permutation(500), part_count)
    sample = merge_samples([sample_rows(rows.take(parts[0]), 100)], capacity)
    for indices in parts[1:]:
        sample = merge_samples([sample_rows(rows.take(indices), 100), sample], capacity)
    assert sorted(sample.rows.times) == sorted(np.argsort(priorities)[:capacity])


def test_probability_follows_decay_and_multiplicity():
    rows = build_rows(np.random.default_rng(0).normal(size=(2, 400_000)))
    multiplicities = np.where(rows.times % 2, 3.0, 1.0)
    times = merge_samples([sample_rows(rows, 40_000, multiplicities)], 2000).rows.times
    assert (times >= 360_000).mean() == pytest.approx(0.5, abs=0.04)
    assert (times % 2).mean() == pytest.approx(0.75, abs=0.04)


@given(st.integers(0, 2**32), st.integers(200, 2000), st.sampled_from([0, 1, 9]))
def test_spacings_match_their_definition(seed, size, decimals):
    random = np.random.default_rng(seed)
    numbers = random.normal(0, 3, (2, size)).round(decimals)
    numbers[random.random(numbers.shape) < 0.3] = np.nan
    for values, actual in zip(numbers, measure_spacings(GRID, build_rows(numbers)).T, strict=True):
        values, estimates = np.sort(values[~np.isnan(values)]), []
        for count in (20, 28, 40):
            gaps = np.diff(values[((np.arange(count) + 0.5) * (len(values) / count)).astype(int)])
            estimates.append(np.quantile(gaps[gaps > 0], 0.5, method="lower") * (gaps > 0).sum())
        assert actual == pytest.approx([min(estimates), max(estimates)])


@pytest.mark.parametrize(("factor", "direction"), [(0.1, -1), (0.5, 0), (3, 0), (10, 1), (0, 0)])
def test_comparison_gives_the_direction_of_a_large_change(factor, direction):
    first, later = np.random.default_rng(0).normal(size=(2, 2, 256))
    spacings = measure_spacings(GRID, build_rows(later * [[factor], [1]]))
    reference = measure_reference(GRID, build_rows(first))
    assert compare_spacings(spacings, reference).tolist() == [direction, 0]
