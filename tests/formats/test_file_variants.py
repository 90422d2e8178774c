"""A run has the same result for each variant of one table."""

import pyarrow.compute as pc
import pytest

from driftgrid.config.options import read_settings
from driftgrid.errors import AmbiguousInputError
from tests.formats.variants import SETTINGS, VARIANTS, format_csv, generate_records, write_variant
from tests.support import assert_same_table, run_job


@pytest.fixture(scope="module")
def clean_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clean")
    return run_job(write_variant("clean", directory), directory / "out", SETTINGS)


def test_clean_file_gives_two_clusters(clean_run):
    assert (
        clean_run.snapshots["rows"][-1].as_py() == len(clean_run.labels) == len(generate_records())
    )
    assert clean_run.snapshots["time"][-1].as_py() == generate_records()[-1][0]
    heaviest = clean_run.at().to_pylist()[:2]
    centres = {row["categories"]["kind"]["value"]: row["centre"] for row in heaviest}
    assert centres["café"] == pytest.approx({"x": 1200, "y": -40}, rel=0.03)
    assert centres["thé vert"] == pytest.approx({"x": 2500, "y": 30}, rel=0.03)


def flatten_clusters(clusters):
    flat = clusters.drop_columns("distinctive").flatten().flatten()
    index = flat.column_names.index("description")
    flat = flat.set_column(index, "description", pc.utf8_lower(flat["description"]))
    return flat.rename_columns([name.lower() for name in flat.column_names])


@pytest.mark.parametrize("name", VARIANTS)
def test_each_variant_gives_same_result_as_clean_file(name, clean_run, tmp_path):
    actual = run_job(
        write_variant(name, tmp_path), tmp_path / "out", SETTINGS, VARIANTS[name].settings
    )
    assert actual.rejected.to_pylist() == []
    for table in ("snapshots", "events", "labels"):
        assert_same_table(getattr(actual, table), getattr(clean_run, table))
    assert_same_table(flatten_clusters(actual.clusters), flatten_clusters(clean_run.clusters))


@pytest.mark.parametrize(
    "name", ["european-spreadsheet", "row-of-units", "row-names", "json-lines"]
)
def test_default_columns_do_not_depend_on_variant(name, tmp_path):
    assert run_job(write_variant(name, tmp_path), tmp_path / "out").spec.columns == [
        "x",
        "y",
        "kind",
    ]


@pytest.mark.parametrize("name", ["european-spreadsheet", "dates-day-first", "no-header"])
def test_saved_spec_skips_format_detection(name, tmp_path, monkeypatch):
    first = run_job(
        write_variant(name, tmp_path), tmp_path / "first", SETTINGS, VARIANTS[name].settings
    )
    monkeypatch.delattr("driftgrid.formats.detection.infer_types")
    second = run_job(None, tmp_path / "again", read_settings(tmp_path / "first" / "spec.toml"))
    assert_same_table(second.clusters, first.clusters)


def test_file_without_header_gets_numbered_columns(tmp_path):
    actual = run_job(write_variant("no-header", tmp_path), tmp_path / "out", time="column1")
    assert actual.spec.columns == ["column2", "column3", "column4"]
    assert actual.snapshots["rows"][-1].as_py() == len(generate_records())


def test_reversed_row_order_gives_same_result(clean_run, tmp_path):
    (tmp_path / "rows.csv").write_text(format_csv(rows=generate_records()[::-1]), encoding="utf-8")
    actual = run_job(tmp_path / "rows.csv", tmp_path / "out", SETTINGS)
    assert_same_table(actual.clusters, clean_run.clusters)
    assert actual.labels["cluster"].to_pylist() == clean_run.labels["cluster"].to_pylist()[::-1]


@pytest.mark.parametrize("name", ["cp1252", "utf-16"])
def test_non_utf8_encoding_must_be_configured(name, tmp_path):
    with pytest.raises(AmbiguousInputError, match=f"not UTF-8.*input.encoding={name}"):
        run_job(write_variant(name, tmp_path), tmp_path / "out", SETTINGS)
