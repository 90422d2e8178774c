"""report.html, rendered in headless Chromium."""

import subprocess
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from benchmarks.report_size import CELL_COUNT, CLUSTER_COUNT, SNAPSHOT_COUNT, create_long_run
from driftgrid import Run
from driftgrid.report import write_report
from driftgrid.report.colors import get_cluster_color
from tests.report.page_support import read_plotted_cells, read_table_ids, run_on_columns
from tests.services.processes import wait_until
from tests.support import COMMAND, generate_blobs, run_in_background

pytestmark = pytest.mark.browser
MARKUP_TEXT = "</script><b>{{script}}%{x}&amp;"
PAUSE_AT_THIRD_SNAPSHOT = """() => {
    const getElement = (id) => document.getElementById(id);
    const pausePlayback = () =>
        getElement("slider").value === "2" && getElement("play").click();
    new MutationObserver(pausePlayback).observe(getElement("time"), {childList: true});
}"""


def test_slider_shows_each_snapshot_with_stable_colors(demo_run, open_report):
    page, times = open_report(demo_run), demo_run.snapshots["time"].to_pylist()
    clusters, cells = demo_run.clusters.to_pandas(), demo_run.cells.to_pandas()
    for index in (0, 7, len(times) - 1):
        page.locator("#slider").fill(str(index))
        expect(page.locator("#time")).to_contain_text(f"{times[index]:%Y-%m-%d %H:%M}")
        assert read_table_ids(page) == clusters["id"][clusters["time"] == times[index]].tolist()
        plotted, stored = read_plotted_cells(page), cells[cells["time"] == times[index]]
        assert sorted(plotted["cluster"]) == sorted(stored["cluster"])
        expected = sorted(position["x"] for position in stored["position"])
        np.testing.assert_allclose(sorted(plotted["x"]), expected, atol=1e-4)
        assert plotted["color"].tolist() == [*map(get_cluster_color, plotted["cluster"])]


def test_playback_restarts_and_pauses(demo_run, open_report):
    page = open_report(demo_run)
    # The page clicks Pause itself, since playback could end before Playwright's click arrives.
    page.evaluate(PAUSE_AT_THIRD_SNAPSHOT)
    page.click("#play")
    expect(page.locator("#slider")).to_have_value("2", timeout=60_000)
    page.wait_for_timeout(600)
    assert (page.input_value("#slider"), page.text_content("#play")) == ("2", "Play")


def test_every_weight_and_event_is_plotted(demo_run, open_report):
    traces = open_report(demo_run).evaluate("() => document.getElementById('weights').data")
    lines = [trace for trace in traces if trace["mode"] == "lines" and "customdata" in trace]
    weights = [weight for line in lines for weight in line["y"] if weight is not None]
    np.testing.assert_allclose(
        sorted(weights), sorted(demo_run.clusters["weight"].to_pylist()), 1e-6
    )
    markers = [
        (trace["name"], cluster_id)
        for trace in traces
        if "text" in trace
        for cluster_id in trace["customdata"]
    ]
    assert sorted(markers) == sorted(
        (row["kind"], row["id"]) for row in demo_run.events.to_pylist()
    )


def test_selection_and_zoom_persist_after_reload(demo_run, open_report):
    page = open_report(demo_run)
    page.locator("#clusters tbody tr").nth(1).click()
    page.locator("#cells").scroll_into_view_if_needed()
    read_range = "() => document.getElementById('cells').layout.xaxis.range"
    initial_range, box = page.evaluate(read_range), page.locator("#cells").bounding_box()
    page.mouse.move(box["x"] + 300, box["y"] + 150)
    page.mouse.down()
    page.mouse.move(box["x"] + 600, box["y"] + 350, steps=3)
    page.mouse.up()
    page.wait_for_function(f"() => ({read_range})()[0] > {initial_range[0] + 1}")
    zoomed_range = page.evaluate(read_range)
    page.reload()
    assert page.evaluate(read_range) == zoomed_range
    assert page.locator("#cells .annotation-text").all_text_contents() in (
        [],
        [str(read_table_ids(page)[1])],
    )
    expect(page.locator("#clusters .selected td").first).to_have_text(str(read_table_ids(page)[1]))
    page.locator("#cells .nsewdrag").dblclick(position={"x": 5, "y": 5}, delay=50, force=True)
    page.wait_for_function(f"() => ({read_range})()[0] === {initial_range[0]}")


def test_markup_in_input_is_escaped(open_report, tmp_path):
    rows, truth = generate_blobs(900, [[0, 0], [20, 0]])
    categories = np.array([MARKUP_TEXT[:12], "<img src=x>"])[truth]
    columns = {"x": [*rows[:-1, 0], "<b>bad"], MARKUP_TEXT: rows[:, 1], "<i>kind": categories}
    page = open_report(run_on_columns(columns, tmp_path, labels=True))
    page.select_option("#x-axis", label=MARKUP_TEXT)
    page.select_option("#y-axis", label="<i>kind")
    expect(page.locator("#cells .xtitle")).to_have_text(MARKUP_TEXT)
    assert {*page.locator("#cells .ytick").all_text_contents()} == {*categories}
    for table, text in [
        ("clusters", "</script><b>"),
        ("settings", MARKUP_TEXT),
        ("rejected", "<b>bad"),
    ]:
        expect(page.locator(f"#{table} tbody")).to_contain_text(text)
    expect(page.locator("#outlier-rows")).to_contain_text(MARKUP_TEXT)
    assert page.locator("main b, main i, main img").count() == 0


def test_rejected_rows_are_counted_by_reason(open_report, tmp_path):
    x = [*np.linspace(0, 1, 200), "bad", "worse", "inf"]
    page = open_report(run_on_columns({"x": x, "y": 1.5}, tmp_path))
    rows = [
        row.locator("td").all_text_contents()[:3]
        for row in page.locator("#rejected tbody tr").all()
    ]
    assert rows == [["'x' is not a number", "2", "200"], ["'x' is infinite", "1", "202"]]
    expect(page.locator("#totals")).to_contain_text("200 rows used, 3 rejected")


def test_map_does_not_split_cluster_at_longitude_180(open_report, tmp_path):
    rows, _ = generate_blobs(2_000, [[52, 180], [60, 210]], spread=0.5)
    columns = {"lat": rows[:, 0], "lon": (rows[:, 1] + 180) % 360 - 180}
    page = open_report(run_on_columns(columns, tmp_path, geo="lat,lon"))
    assert np.ptp(read_plotted_cells(page)["x"]) < 40
    assert {"180°", "160°W"} <= {*page.locator("#cells .xtick").all_text_contents()}
    assert page.evaluate("() => document.getElementById('cells').data[0].x.length") > 100


@pytest.mark.parametrize(
    "columns",
    [
        {"x": [1.5, 50.5, 900.5], "y": [1.5, 700.5, 3.5]},
        {"x": [1.5] * 50, "y": [2.5] * 50, "z": [0.0] * 50},
        {"x": generate_blobs(500, [[0], [20]])[0][:, 0]},
        {"a": ["p", "q"] * 99, "b": ["r", None] * 99, "c": ["s"] * 198},
        {"x": [*np.geomspace(1e-3, 1e9, 499), 1e300], "y": np.linspace(1e9, 1e9 + 1, 500)},
        pd.DataFrame(generate_blobs(300, [[0] * 80, [9] * 80])[0]).add_prefix("c"),
    ],
    ids=[
        "isolated points",
        "identical rows",
        "one column",
        "categories",
        "extreme values",
        "80 columns",
    ],
)
def test_edge_case_inputs_are_plotted(columns, open_report, tmp_path):
    run = run_on_columns(columns, tmp_path)
    page = open_report(run)
    cells = read_plotted_cells(page)
    assert len(cells) == len(run.cells)
    assert np.isfinite(cells[["x", "y"]].to_numpy(float)).all()
    assert read_table_ids(page) == run.at()["id"].to_pylist()
    expect(page.locator("#controls")).to_be_hidden()


def test_report_of_long_run_with_many_clusters_is_under_20_mb(open_report, tmp_path):
    run = create_long_run(tmp_path)
    write_report(run)
    latest = run.snapshots.to_pylist()[-1]
    assert (len(run.snapshots), latest["clusters"]) == (SNAPSHOT_COUNT, CLUSTER_COUNT)
    assert latest["cells"] >= CELL_COUNT
    assert (tmp_path / "run" / "report.html").stat().st_size < 20e6
    page = open_report(run)
    page.locator("#slider").fill("3")
    plotted_ids = {*read_plotted_cells(page)["cluster"]} - {-1}
    assert {*read_table_ids(page)} == plotted_ids == {*range(CLUSTER_COUNT)}


def test_follow_option_refreshes_open_page(open_report, tmp_path):
    (source := tmp_path / "in").mkdir()
    output_directory = tmp_path / "out"
    frame = pd.DataFrame(generate_blobs(1_500, [[0, 0], [20, 0]])[0], columns=["x", "y"])
    frame.to_csv(source / "1.csv", index=False)
    settings = {"watch": True, "every": 1_000, "half_life": 5_000, "checkpoint_interval": 0.2}
    with ExitStack() as cleanup:
        with run_in_background(source, output_directory, settings) as wait_for_status:
            wait_for_status(lambda _: (output_directory / "snapshots").exists())
            report_process = cleanup.enter_context(
                subprocess.Popen([*COMMAND, "report", output_directory, "--follow"])
            )
            cleanup.callback(report_process.kill)
            wait_until((output_directory / "report.html").exists, "the report")
            page = open_report(Run(output_directory))
            expect(page.locator("#refresh-indicator")).to_be_visible()
            expect(page.locator("#totals")).to_contain_text("1,000 rows used")
            frame[:1_000].to_csv(source / "2.csv", index=False)
            expect(page.locator("#totals")).to_contain_text("2,000 rows used", timeout=60_000)
        assert report_process.wait(60) == 0
    expect(page.locator("#refresh-indicator")).to_be_hidden(timeout=60_000)
