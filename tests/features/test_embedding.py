"""Cyclic columns."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftgrid import Clusterer
from driftgrid.config.spec import Roles
from driftgrid.features.embedding import embed_numbers, recover_numbers, wrap_values

ROLES = Roles(geo=("lat", "lon"), numeric=["x"], cyclic={"hour": 24, "wind": 360}, vectors={"v": 2})


@given(st.integers(0, 2**32))
def test_recovered_numbers_are_wrapped_into_their_period(seed):
    numbers = np.random.default_rng(seed).uniform(-80, 80, (ROLES.number_count, 20))
    values = embed_numbers(numbers, ROLES)
    numbers[3:5] %= [[24], [360]]
    assert len(values) == ROLES.axis_count
    np.testing.assert_allclose(recover_numbers(values, ROLES), numbers)


def test_short_distances_are_in_the_unit_of_the_column():
    before, after = embed_numbers(np.array([[23.9, 0.1]]), Roles(cyclic={"hour": 24})).T
    assert np.linalg.norm(after - before) == pytest.approx(0.2, rel=1e-3)


def test_wrapped_value_is_never_the_period():
    assert wrap_values(np.array([-1e-20, 24.0, -1.0]), 24.0).tolist() == [0, 0, 23]


def test_cells_are_no_narrower_than_the_step_between_values():
    hours = np.random.default_rng(0).normal(0, 2, (3000, 1)).round() % 24
    assert [axis.width for axis in Clusterer(cyclic="x0=24").fit(hours).plan.grid.axes] == [1, 1]


def test_cluster_across_the_end_of_the_period_is_described_in_its_unit():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"hour": random.normal(random.choice([-0.5, 12], 3000, p=[0.6, 0.4]), 1)})
    night, noon = Clusterer(cyclic={"hour": 24}).fit(rows).clusters.to_pylist()
    statistics = [night[name]["hour"] for name in ("low", "centre", "high")]
    assert statistics == pytest.approx([21.5, 23.5, 1.5], abs=0.2)
    assert (night["distinctive"], noon["distinctive"]) == (["hour near 23.5"], ["hour near 12"])
