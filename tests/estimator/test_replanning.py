"""A `Clusterer` whose stream changes its scale or its columns."""

import logging

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import adjusted_rand_score

from driftgrid import Clusterer, RejectedRowsWarning
from driftgrid.errors import InputError
from driftgrid.methods.registry import METHODS
from tests.changing_streams import (
    CHANGE_ROW,
    HALF_LIFE,
    REASONS,
    ROW_COUNT,
    assert_clusters_found,
    compute_expected_weight,
    generate_stream,
    split_stream,
)
from tests.support import assert_same_table


@pytest.fixture(autouse=True)
def get_reasons(caplog, monkeypatch):
    """Returns the reason of each new plan that was logged."""
    monkeypatch.setattr(logging.getLogger("driftgrid"), "propagate", True)
    caplog.set_level(logging.INFO, "driftgrid")
    return lambda: [message.partition(": ")[2].rstrip(".") for message in caplog.messages]


def learn_stream(table, size=2000, **options):
    model = Clusterer(**{"half_life": HALF_LIFE, **options})
    for batch in split_stream(table, size):
        model.partial_fit(batch)
    model.predict(table[:1])
    return model


def get_summary(model):
    return model._get_model().get_snapshot().summary


@pytest.mark.parametrize("change", REASONS)
def test_change_gives_one_new_plan_with_the_same_weight(change, get_reasons):
    table, truth = generate_stream(change)
    model = learn_stream(table, settings={"min_weight": 0})
    assert get_reasons() == [REASONS[change]]
    assert model.plan.columns == table.column_names
    assert get_summary(model).weights.sum() == pytest.approx(compute_expected_weight(ROW_COUNT))
    assert_clusters_found(model, table, truth)


@pytest.mark.parametrize("change", ["shrink", "number"])
@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"auto"}))
def test_each_method_follows_a_change(method, change, get_reasons):
    table, truth = generate_stream(change)
    model = learn_stream(table, method=method)
    assert get_reasons() == [REASONS[change]]
    assert adjusted_rand_score(truth[-2000:], model.predict(table[-2000:])) > 0.8


@pytest.mark.parametrize("change", ["number", "category"])
def test_ids_carry_over_to_a_new_column_without_events(change):
    table, _ = generate_stream(change)
    model = Clusterer(half_life=HALF_LIFE).partial_fit(table[:CHANGE_ROW].drop_columns("z"))
    probes = table[-300:]
    ids = model.predict(probes)
    for batch in split_stream(table[CHANGE_ROW : CHANGE_ROW + 3000], 1000):
        assert model.partial_fit(batch).events == []
    assert "z" in model.plan.columns
    assert (model.predict(probes) == ids).mean() > 0.97


@pytest.mark.parametrize("change", ["shrink", "category"])
def test_result_does_not_depend_on_batches_queries_or_saving(change, tmp_path):
    table, _ = generate_stream(change)
    table = table[:24_000]
    expected, model = learn_stream(table, len(table)), Clusterer(half_life=HALF_LIFE)
    for index, batch in enumerate(split_stream(table, 1700)):
        model.partial_fit(batch).save(tmp_path / "model")
        model = Clusterer.load(tmp_path / "model")
        if index % 3 == 0:
            model.predict(batch[:1])
    assert model.plan.grid == expected.plan.grid
    assert_same_table(*(m.clusters.drop_columns("id") for m in (model, expected)))


@pytest.mark.parametrize("change", ["constant", "number"])
def test_single_rows_follow_a_change_whatever_the_queries(change, get_reasons):
    table, truth = generate_stream(change)
    models = Clusterer(half_life=HALF_LIFE), Clusterer(half_life=HALF_LIFE)
    for index, record in enumerate(table.to_pylist()):
        row = {key: value for key, value in record.items() if value is not None}
        if index % 7000 == 6999:
            models[1].predict_one(row)
        for model in models:
            model.learn_one(row)
    assert models[0].plan == models[1].plan
    assert get_reasons() == [REASONS[change]] * 2
    labels = [models[1].predict_one(row) for row in table[-500:].to_pylist()]
    assert adjusted_rand_score(truth[-500:], labels) > 0.95


def test_scale_change_is_followed_if_a_column_appears_with_it(get_reasons):
    table, truth = generate_stream("shrink")
    table = table.append_column("z", generate_stream("number")[0]["z"])
    model = learn_stream(table)
    assert get_reasons()[0] == REASONS["number"]
    assert all(axis.width < 0.02 for axis in model.plan.grid.axes[:2])
    assert_clusters_found(model, table, truth)


def test_scale_change_within_the_first_sample_is_followed():
    table, truth = generate_stream("shrink")
    table = table[CHANGE_ROW - 3000 :]
    assert_clusters_found(learn_stream(table, half_life=6000), table, truth)


def test_fit_plans_each_part_of_a_bounded_input():
    table, truth = generate_stream("shrink")
    model = Clusterer(half_life=HALF_LIFE).fit(table)
    assert [change.reason for change in model.plan.later_grids] == [REASONS["shrink"]]
    assert_clusters_found(model, table, truth)


def test_without_decay_a_change_counts_once_it_has_half_of_the_rows(get_reasons):
    table, _ = generate_stream("constant")
    model = learn_stream(table[: 2 * CHANGE_ROW], half_life=None)
    assert get_reasons() == []
    model.partial_fit(table[2 * CHANGE_ROW :])
    assert get_summary(model).weights.sum() == pytest.approx(ROW_COUNT)
    assert get_reasons() == [REASONS["constant"]]


STEADY_COLUMNS = {
    "cauchy": lambda random, size: random.standard_cauchy(size),
    "lognormal": lambda random, size: random.lognormal(0, 4, size),
    "zipf": lambda random, size: random.zipf(1.5, size),
    "mostly_zero": lambda random, size: random.pareto(1, size) * (random.random(size) < 0.12),
    "rare_flag": lambda random, size: random.random(size) < 0.03,
    "uneven_steps": lambda random, size: random.choice([0, 1e3, 1001], size, p=[0.5, 0.48, 0.02]),
    "mostly_missing": lambda random, size: np.where(random.random(size) < 0.8, np.nan, 1.0),
    "moving": lambda random, size: random.normal(np.arange(size) / 1000),
    "far_birth": lambda random, size: random.normal(
        1e3 * (random.random(size) < 0.5) * (np.arange(size) > size // 3)
    ),
    "burst": lambda random, size: random.normal(0, 1 - 0.999 * (np.arange(size) // 1500 == 12)),
}


@pytest.mark.parametrize("name", STEADY_COLUMNS)
def test_stream_with_a_steady_scale_is_not_planned_again(name, get_reasons):
    random = np.random.default_rng(0)
    columns = {"x": STEADY_COLUMNS[name](random, 200_000) * 1.0, "y": random.normal(size=200_000)}
    learn_stream(pa.table(columns), 50_000)
    assert get_reasons() == []


def test_configured_settings_are_kept(get_reasons):
    table, _ = generate_stream("shrink")
    grid = learn_stream(table[:CHANGE_ROW]).plan.grid
    assert learn_stream(table, settings={"grid": grid.model_dump()}).plan.grid == grid
    assert [axis.width for axis in learn_stream(table, cell_size=0.5).plan.grid.axes] == [0.5, 0.5]
    assert learn_stream(generate_stream("number")[0], columns="x,y").plan.columns == ["x", "y"]
    assert get_reasons() == []
    axes = learn_stream(table, cell_size={"x": 0.5}).plan.grid.axes
    assert axes[0].width == 0.5 and axes[1].width < grid.axes[1].width / 20


def test_only_frequent_columns_of_a_clustered_type_are_added():
    table, _ = generate_stream("number")
    indices, is_early = np.arange(ROW_COUNT), np.arange(ROW_COUNT) < CHANGE_ROW
    for name, values, mask in [
        ("serial", indices, is_early),
        ("token", np.char.add("t", indices.astype(str)), is_early),
        ("rare", np.sin(indices), is_early | (indices % 100 > 0)),
    ]:
        table = table.append_column(name, pa.array(values, mask=mask))
    # In one batch, the new columns are empty in the first sample.
    assert learn_stream(table, ROW_COUNT).plan.columns == ["x", "y", "z"]


def test_added_column_is_optional_and_validated():
    table, truth = generate_stream("number")
    model = learn_stream(table).partial_fit(table[:50].drop_columns("z"))
    assert_clusters_found(model, table.drop_columns("z"), truth)
    with pytest.warns(RejectedRowsWarning, match="'z' is not a number"):
        model.partial_fit([{"x": 0, "y": 0, "z": "high"}])


def test_rows_without_weight_do_not_change_the_plan(get_reasons):
    table, _ = generate_stream("growth")
    weights = np.arange(ROW_COUNT) < CHANGE_ROW
    model = learn_stream(table.append_column("w", pa.array(weights * 1.0)), weight="w")
    assert get_reasons() == []
    assert model.plan.later_grids == []


@pytest.mark.parametrize("phase", [0, 1])
def test_single_rows_reveal_a_column_that_every_other_row_has(phase):
    model = Clusterer()
    for index, row in enumerate(generate_stream("number")[0][: CHANGE_ROW + 2000].to_pylist()):
        model.learn_one(row if index % 2 == phase else {"x": row["x"], "y": row["y"]})
    assert model.plan.columns == ["x", "y", "z"]


def test_matrices_count_against_a_rare_column():
    table, _ = generate_stream("number")
    frame = table.to_pandas()
    model = Clusterer().partial_fit(frame[:CHANGE_ROW].drop(columns="z"))
    for start in range(CHANGE_ROW, ROW_COUNT, 1000):
        model.partial_fit(frame[start : start + 50])
        model.partial_fit(frame[start + 50 : start + 1000].drop(columns="z"))
    assert model.plan.columns == ["x", "y"]


def test_array_may_lack_an_added_column():
    table, _ = generate_stream("number")
    frame = table[-500:].to_pandas().drop(columns="z")
    model = learn_stream(table).partial_fit(frame.to_numpy(), sample_weight=2)
    np.testing.assert_array_equal(model.predict(frame.to_numpy()), model.predict(frame))
    with pytest.raises(InputError, match="have 1 columns"):
        model.partial_fit(frame.to_numpy()[:, :1])


def test_another_spelling_is_not_a_new_column():
    table = generate_stream("number")[0][:CHANGE_ROW].drop_columns("z")
    model = Clusterer().partial_fit(table).partial_fit(table.rename_columns(["X", "y "]))
    assert model.plan.columns == ["x", "y"]
    assert get_summary(model).weights.sum() == 2 * CHANGE_ROW
