"""Alerts, outliers, descriptions and example rows, in the page, the notebook and the terminal."""

import json
import re
import tarfile
from datetime import timedelta
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from playwright.sync_api import expect

from driftgrid import Run
from driftgrid.cli.outlier_summary import print_outliers, print_outliers_as_json
from driftgrid.cli.query_commands import show_clusters
from driftgrid.cli.summaries import print_result
from driftgrid.errors import NoResultError
from driftgrid.report.alert_selection import select_alerts
from driftgrid.report.outlier_tables import build_outlier_group_table
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.tables import get_file_name
from tests.support import generate_blobs, run_job

MARKUP_TEXT = "</script><b>[red]%{x}\x1b[2J\u202e"
ESCAPED_TEXT = r"</script><b>[red]%{x}\x1b[2J\u202e"
FAULT_ROWS = range(2_500, 2_530)
TOPICS = ["card arrival", "exchange rate"]


@pytest.fixture(scope="module")
def pump_run(tmp_path_factory):
    """A row a second from 00:00:01, in two modes. The flow is 90 in `FAULT_ROWS`."""
    directory = tmp_path_factory.mktemp("pump")
    rows, truth = generate_blobs(4_000, [[30, 200], [30, 230]])
    rows[FAULT_ROWS, 0] = 90
    frame = pd.DataFrame(rows, columns=["flow", "<i>volts"])
    frame["at"] = pd.date_range("2025-01-01 00:00:01", periods=len(frame), freq="s")
    frame["mode"] = np.array([MARKUP_TEXT, "idle"])[truth]
    frame["rank"] = "kept"  # also a column of `examples`
    frame.to_parquet(directory / "rows.parquet")
    settings = {"time": "at", "half_life": "30m", "every": "10m", "keep": "mode,rank"}
    return run_job(directory / "rows.parquet", directory / "out", settings, alert_rate=0.005)


@pytest.fixture(scope="module")
def text_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("texts")
    vectors, truth = generate_blobs(400, 20 * np.eye(2, 16))
    texts = [f"{TOPICS[topic]} question {index}" for index, topic in enumerate(truth)]
    pd.DataFrame({"embedding": [*vectors], "text": texts}).to_parquet(directory / "rows.parquet")
    return run_job(directory / "rows.parquet", directory / "out", keep="text")


def read_table_rows(page, table_id):
    rows = page.locator(f"#{table_id} tbody tr").evaluate_all(
        "(rows) => rows.map(({cells}) => [...cells].map((c) => [c.dataset.heading, c.textContent]))"
    )
    return [*map(dict, rows)]


@pytest.mark.browser
def test_page_charts_every_alert_and_explains_a_burst(pump_run, open_report):
    page, alerts = open_report(pump_run), pump_run.alerts.to_pandas()
    bars, line = page.evaluate("() => document.getElementById('alerts').data")
    assert bars["y"] == np.bincount(alerts["row"] // 600, minlength=7).tolist()
    assert line["y"] == pytest.approx([3] * 6 + [2])
    assert [row["Row"] for row in read_table_rows(page, "alert-rows")] == [
        *map(str, alerts["row"][::-1][:50])
    ]
    page.locator("#alerts .point").nth(4).click(force=True)
    expect(page.locator("#alert-rows-title")).to_have_text("Alerts up to 2025-01-01 00:50 UTC")
    listed = {int(row["Row"]): row for row in read_table_rows(page, "alert-rows")}
    assert max(listed) < 3_000
    alert, expected = listed[2_529], alerts.set_index("row").loc[2_529]
    assert (alert["Time"], alert["rank"]) == ("2025-01-01 00:42:10 UTC", "kept")
    assert re.match(r"flow=90 \(usually (29|30|31)\b", alert["Columns responsible"])
    assert float(alert["p-value"]) == pytest.approx(expected["outlier_p_value"], rel=0.05)

    examples = pump_run.read_examples_at("2025-01-01T00:50").to_pandas()
    examples = examples[
        examples["cluster"] == examples["cluster"][examples["mode"] != "idle"].iloc[0]
    ]
    page.get_by_role("button", name=f"Cluster {examples['cluster'].iloc[0]}", exact=True).click()
    assert [
        (row["Row"], row["mode"], row["rank"]) for row in read_table_rows(page, "examples")
    ] == [(str(row), MARKUP_TEXT, "kept") for row in examples["row"]]
    expect(page.locator("#values")).to_contain_text("</script><b>")
    page.evaluate("() => Plotly.Fx.hover('cells', [{curveNumber: 0, pointNumber: 0}])")
    expect(page.locator("#cells .hovertext")).to_contain_text("<i>volts")
    assert page.locator("main b, main i").count() == 0


def test_terminal_explains_alerts_and_outliers_latest_first(pump_run, capsys):
    print_result(pump_run)
    assert f"{len(pump_run.alerts)} alerts." in capsys.readouterr().out
    print_outliers(pump_run, 30)
    printed = capsys.readouterr().out
    row_sections = [
        re.findall(r"^\S+ \S+ UTC +(\d+) ", part, re.M) for part in printed.split("\n\n")
    ]
    assert row_sections[0] == [*map(str, pump_run.alerts["row"].to_pylist()[::-1][:30])]
    assert row_sections[1] == [*map(str, FAULT_ROWS[::-1])]
    assert "flow=90 (usually " in printed
    assert ESCAPED_TEXT in printed
    assert not {"\x1b", "\u202e"} & {*printed}
    print_outliers_as_json(pump_run, 3)
    alerts = json.loads(capsys.readouterr().out)["alerts"]
    assert [alert["row"] for alert in alerts] == pump_run.alerts["row"].to_pylist()[-3:]


def test_show_gives_the_examples_of_the_requested_time(pump_run, capsys):
    directory, time = pump_run.directory.location, "2025-01-01T00:25"
    expected = pump_run.read_examples_at(time).to_pandas().groupby("cluster")["row"].agg(list)
    show_clusters(directory, at=time, as_json=True)
    clusters = json.loads(capsys.readouterr().out)
    assert {c["id"]: [row["row"] for row in c["examples"]] for c in clusters} == expected.to_dict()
    show_clusters(directory, at=time, cluster_id=1)
    printed = capsys.readouterr().out
    assert re.findall(r"UTC +(\d+)", printed) == [*map(str, expected[1])]
    assert "<i>volts" in printed
    with pytest.raises(NoResultError, match="no cluster 99"):
        show_clusters(directory, cluster_id=99)
    html = pump_run._repr_html_()
    assert (escape(MARKUP_TEXT) in html, "<i>" in html) == (True, False)


def test_cluster_of_embeddings_reads_as_its_texts(text_run, capsys):
    examples = text_run.examples.to_pandas()
    show_clusters(text_run.directory.location)
    printed, html = capsys.readouterr().out, text_run._repr_html_()
    assert {text.rsplit(maxsplit=2)[0] for text in examples["text"]} == {*TOPICS}
    assert all(text in printed for text in examples["text"][examples["rank"] < 2])
    assert all(text in html for text in examples["text"])
    assert "in all" not in printed


def test_outlier_groups_are_listed_latest_first_and_faded_ones_yield(pump_run):
    group = pump_run.outlier_groups().to_pylist()[0]
    changes = [
        {"factor": factor, "weight": weight, "last_seen": group["last_seen"] - timedelta(hours=age)}
        for factor, weight, age in [(50.0, 0.02, 3), (9.0, 2.0, 1), (5.0, 1.0, 0)]
    ]
    groups = pa.Table.from_pylist([group | change for change in changes])
    table = build_outlier_group_table(pump_run.spec, groups, 2)
    assert [row[table.headings.index("Score")] for row in table.rows] == ["5", "9"]
    assert re.match(r"flow=90 \(usually (29|30|31)\b", table.rows[0][-1][0])


def test_run_of_release_0_1_0_is_described_without_examples_or_reasons(tmp_path, capsys):
    with tarfile.open(Path(__file__).parents[1] / "stored" / "0.1.0.tar.xz") as archive:
        archive.extractall(
            tmp_path, [m for m in archive if "finished-auto/run" in m.name], filter="data"
        )
    run = Run(tmp_path / "finished-auto" / "run")
    show_clusters(run.directory.location, at="2025-01-01T00:10")
    print_outliers(run, 3)
    printed = capsys.readouterr().out
    assert "x high (about 30); kind = north" in printed
    assert re.search(r"392 +3.15 +y=-2.155, x=31.675", printed)
    assert "Example" not in printed


@pytest.mark.parametrize("file_count", [1, 7])
def test_selected_alerts_are_the_latest_and_each_frames_highest(tmp_path, file_count):
    random, directory = np.random.default_rng(0), RunDirectory(tmp_path)
    columns = {"time": random.permutation(5_000) + 1.0, "outlier_score": random.random(5_000)}
    alerts = pd.DataFrame(columns).assign(row=range(5_000))
    for number, indices in enumerate(np.array_split(alerts.index, file_count), 1):
        directory.write_table(get_file_name("alerts", number), pa.table(alerts.loc[indices]))
    times, selected = select_alerts(directory, np.arange(50.0, 5_001.0, 50.0))
    ranks = alerts.groupby((alerts["time"] - 1) // 50)["outlier_score"].rank(ascending=False)
    assert sorted(times) == sorted(alerts["time"])
    assert selected["row"].to_pylist() == [*alerts["row"][(ranks <= 3) | (alerts["time"] > 4_950)]]
