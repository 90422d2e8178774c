"""Moving cells to another grid."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftgrid.analysis.rebinning import Rebinner
from driftgrid.config.spec import Axis, GridSpec
from driftgrid.features.rows import Rows
from driftgrid.grid.aggregation import aggregate_rows, compute_cell_keys
from driftgrid.grid.cells import coarsen_cells, merge_cells
from driftgrid.grid.transform import Grid
from driftgrid.state.plans import replace_settings
from tests.state.specs import SPEC


def build_rows(numbers):
    size = numbers.shape[1]
    return Rows(numbers, np.empty((0, size), np.int64), np.ones(size), {})


def build_cells(numbers, level=0):
    size, grid = numbers.shape[1], Grid(SPEC.grid, SPEC.roles)
    cells = aggregate_rows(grid, build_rows(numbers), np.ones(size, int), np.ones(size), 1)[0].cells
    return merge_cells([coarsen_cells(cells, 0, level)], [1.0])


def build_spec(*widths, columns="xy"):
    grid = GridSpec(axes=[Axis(centre=0.3, width=width) for width in widths])
    return replace_settings(SPEC, {"grid": grid, "columns": [*columns]})


@settings(max_examples=40)
@given(
    st.integers(0, 2**32),
    st.lists(st.sampled_from([0.01, 0.3, 1, 50]), min_size=2, max_size=2),
    st.integers(0, 2),
    st.sampled_from([0, 100, 10_000]),
)
def test_each_cell_keeps_its_weight_and_mean(seed, widths, level, max_part_count):
    cells = build_cells(np.random.default_rng(seed).normal(0, 3, (2, 2000)), level)
    spec = build_spec(*widths)
    parts, sources = Rebinner(SPEC, spec).rebin_cells(cells, level, max_part_count)
    assert parts.size <= cells.size + max_part_count
    assert np.bincount(sources, parts.weights) == pytest.approx(cells.weights)
    assert np.bincount(sources, parts.squared_weights) == pytest.approx(cells.squared_weights)
    grid, positions = Grid(spec.grid, spec.roles), (parts.linear_sums / parts.weights[:, None]).T
    for values, sums in zip(grid.inverse_transform(positions), cells.linear_sums.T, strict=True):
        assert np.bincount(sources, values * parts.weights) == pytest.approx(sums, abs=1e-3)
    keys = compute_cell_keys(grid, positions.copy(), np.empty((0, parts.size), np.int64))
    assert (keys == parts.keys).mean() > 0.99  # a part on a boundary may be rounded across it


def test_cells_are_spread_over_narrower_ones_except_on_a_constant_axis():
    cells = build_cells(np.random.default_rng(0).uniform(0, 4, (2, 4000)) * [[1], [0]])
    parts, _ = Rebinner(SPEC, build_spec(0.1, 0.1)).rebin_cells(cells, 0, 10_000)
    assert len(np.unique(parts.coords[:, 0])) >= 30
    assert len(np.unique(parts.coords[:, 1])) == 1


def test_new_column_is_missing_or_comes_from_nearby_donors():
    random = np.random.default_rng(0)
    numbers = random.normal(size=(3, 3000)) + 20 * random.integers(2, size=3000)
    cells, spec = build_cells(numbers[:2, :2000].copy()), build_spec(1, 1, 1, columns="xyz")
    parts, _ = Rebinner(SPEC, spec).rebin_cells(cells, 0, 10_000)
    assert np.isnan(parts.linear_sums[:, 2]).all()
    parts, _ = Rebinner(SPEC, spec, build_rows(numbers[:, 2000:])).rebin_cells(cells, 0, 10_000)
    x, _, z = parts.compute_centroids().T
    assert ((x > 10) == (z > 10)).all()
    assert z[x > 10].std() == pytest.approx(1, abs=0.25)
