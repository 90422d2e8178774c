"""Default column selection and geodetic columns, in complete runs."""

import numpy as np
import pandas as pd
import pytest

from tests.support import generate_blobs, run_job


def run_frame(columns, tmp_path, **settings):
    pd.DataFrame(columns).to_csv(tmp_path / "rows.csv", index=False)
    return run_job(tmp_path / "rows.csv", tmp_path / "out", **settings)


def test_plan_lists_excluded_columns_with_reasons(tmp_path, capsys):
    random, rows = np.random.default_rng(0), np.arange(500)
    columns = {
        "no": rows,
        "customer_id": random.integers(1, 40, 500),
        "key": [random.bytes(8).hex() for _ in rows],
        "remark": [f"called back about the order number {row}" for row in rows],
        "seen": pd.date_range("2024-01-01", periods=500, freq="h"),
        "month": [f"{1980 + row // 12}-{row % 12 + 1:02}" for row in rows],
        "blank": None,
        "amount": random.normal(size=500),
        "items": random.integers(1, 6, 500),
        "paid": random.choice(["card", "cash"], 500),
    }
    spec = run_frame(columns, tmp_path).spec
    assert (spec.columns, spec.categorical) == (["amount", "items", "paid"], ["paid"])
    assert (
        "no (a row counter); customer_id, key (an identifier); "
        "remark (free text); seen, month (a time); blank (empty)"
    ) in capsys.readouterr().out


def test_geodetic_clusters_near_pole_and_across_antimeridian(tmp_path):
    centers = np.array([[70.0, 20.0], [-17.0, 180.0], [89.0, -100.0]])
    offsets, _ = generate_blobs(3_000, [[0, 0]], spread=0.05)
    positions = centers[np.arange(3_000) % 3]
    positions += offsets / np.column_stack([np.ones(3_000), np.cos(np.radians(positions[:, 0]))])
    columns = {"lat": [*positions[:, 0], 120], "lon": [*(positions[:, 1] + 180) % 360 - 180, 0]}
    actual = run_frame(columns, tmp_path, geo="lat,lon", cell_size="2km", labels=True)
    assert actual.rejected["reason"].to_pylist() == ["'lat' is not a latitude (-90 to 90)"]
    assert actual.spec.grid.axes[0].width == 2_000
    clusters = sorted(actual.at().to_pylist(), key=lambda cluster: cluster["centre"]["lat"])
    assert [round(cluster["centre"]["lat"]) for cluster in clusters] == [-17, 70, 89]
    assert clusters[0]["low"]["lon"] > 179.5 and clusters[0]["high"]["lon"] < -179.5


def test_geodetic_columns_combine_with_other_columns_and_errors(tmp_path):
    rows, _ = generate_blobs(3_000, [[0, 0, 0], [0, 0, 30]])
    columns = {"lat": 60 + rows[:, 0] / 20, "lon": rows[:, 1] / 10, "depth": rows[:, 2], "off": 300}
    actual = run_frame(columns, tmp_path, geo="lat,lon", method="uncertain", error=["lat=off"])
    assert actual.spec.columns == ["lat", "lon", "depth"]
    depths = sorted(cluster["centre"]["depth"] for cluster in actual.at().to_pylist())
    assert depths == pytest.approx([0, 30], abs=0.5)
