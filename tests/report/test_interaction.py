"""report.html under a mouse, a keyboard alone, and touch, and its accessibility."""

import json
import zipfile
from urllib.parse import quote

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.report.page_support import (
    locate_point,
    read_plotted_cells,
    read_ranges,
    read_selected_ids,
    read_table_ids,
)
from tests.services.maven import fetch_jars

pytestmark = pytest.mark.browser
# The thousands of markers are shapes without text or focus, and would take most of the time.
FIND_VIOLATIONS = """async () => {
    const {violations} = await axe.run({exclude: ".scatterlayer"}, {resultTypes: ["violations"]});
    return violations.map(({id, nodes}) => [id, nodes.map(({target}) => target)]);
}"""
# Returns the text of each table cell that exceeds the viewport, or in which a short word is broken.
FIND_UNREADABLE_CELLS = """() => [...document.querySelectorAll("td")].filter((cell) => {
    const texts = [...cell.childNodes].filter((node) => node.nodeType === Node.TEXT_NODE);
    const isBroken = (node) => [...node.data.matchAll(/\\w{2,20}/g)].some((match) => {
        const range = new Range();
        range.setStart(node, match.index);
        range.setEnd(node, match.index + match[0].length);
        return range.getClientRects().length > 1;
    });
    return cell.getBoundingClientRect().right > 390 || texts.some(isBroken);
}).map((cell) => cell.textContent)"""


def click_button(page, plot_id, name):
    """Without scrolling, so that positions in the viewport stay valid."""
    page.locator(f"#{plot_id}-zoom").get_by_role("button", name=name).dispatch_event("click")


def press_tab_until(page, selector):
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
            return
    pytest.fail(f"Tab does not reach {selector}.")


def find_axe_violations(page):
    [jar] = fetch_jars("axe-core.pom.xml").glob("*.jar")
    page.evaluate(zipfile.Path(jar, "axe.min.js").read_text("utf-8"))
    return page.evaluate(FIND_VIOLATIONS)


def find_merge(run):
    return next(event for event in run.events.to_pylist() if event["kind"] == "merged")


def get_frame_index(run, time):
    return run.snapshots["time"].to_pylist().index(time)


def test_double_click_and_autoscale_only_reset_the_view(city_run, open_report):
    page = open_report(city_run)
    initial_ranges, center = read_ranges(page), city_run.at()["centre"][0].as_py()
    # This position is over a cluster in the first view, and over nothing after zooming.
    position = locate_point(page, center["lon"], center["lat"])
    for zoom_button in ("Zoom in", None):
        if zoom_button:
            click_button(page, "cells", zoom_button)
            assert read_ranges(page) != initial_ranges
        page.mouse.dblclick(*position)
        np.testing.assert_allclose(read_ranges(page), initial_ranges)
        assert read_selected_ids(page) == []
    page.mouse.click(*position, delay=100)  # Plotly looks for a point at most every 50 ms
    expect(page.locator("#clusters .selected button")).to_have_text(str(city_run.at()["id"][0]))
    click_button(page, "cells", "Zoom in")
    page.locator("#cells [data-title='Autoscale']").click()
    np.testing.assert_allclose(read_ranges(page), initial_ranges)


def test_map_frames_the_city_and_reveals_a_far_cluster(city_run, open_report):
    page, clusters = open_report(city_run), city_run.at().to_pylist()
    (west, east), (south, north) = read_ranges(page)
    assert (west < -95.55, east > -95.25, south < 29.65, 29.95 < north < south + 0.5) == (True,) * 4
    expect(page.locator("#cells-note")).to_contain_text("Out of view")
    [far_id] = [cluster["id"] for cluster in clusters if cluster["centre"]["lat"] > 31]
    page.get_by_role("button", name=f"Cluster {far_id}", exact=True).click()
    assert read_ranges(page)[1][1] > 31.4
    click_button(page, "cells", "Show all cells")
    expect(page.locator("#cells-note")).not_to_contain_text("Out of view")
    # Cells are 400 m wide, and a thousandth of a degree is about 100 m.
    expect(page.locator("#values td").nth(1)).to_have_text("31.400")


def test_click_on_a_label_selects_its_cluster_and_keeps_the_zoom(coarse_run, open_report):
    page = open_report(coarse_run)
    for plot_id in ("cells", "weights"):
        label = page.locator(f"#{plot_id} .annotation-text").last
        cluster_id = label.text_content()
        label.click(force=True)
        expect(page.locator("#selection-status")).to_contain_text(f"Cluster {cluster_id}")
        page.keyboard.press("Escape")
    initial_ranges = read_ranges(page, "weights")
    page.locator("#weights").scroll_into_view_if_needed()
    box = page.locator("#weights .nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 100, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + 300, box["y"] + 150, steps=2)
    page.mouse.up()
    page.wait_for_function("() => decodeURIComponent(location.hash).includes('weightsZoom\":[[')")
    zoomed_ranges = read_ranges(page, "weights")
    page.locator("#clusters tbody tr").first.click()
    page.locator("#slider").fill("3")
    assert read_ranges(page, "weights") == zoomed_ranges != initial_ranges


def test_selection_says_where_a_merged_cluster_went(coarse_run, open_report):
    page, merge = open_report(coarse_run), find_merge(coarse_run)
    merged_id, frame_index = merge["related"][0], get_frame_index(coarse_run, merge["time"])
    page.locator("#slider").fill(str(frame_index - 1))
    page.get_by_role("button", name=f"Cluster {merged_id}", exact=True).click()
    read_opacities = "() => document.getElementById('cells').data.map(({marker}) => marker.opacity)"
    assert len({*page.evaluate(read_opacities)}) == 2
    page.locator("#slider").fill(str(frame_index))
    expect(page.locator("#selection-status")).to_have_text(
        f"Cluster {merged_id} merged into cluster {merge['id']} at {merge['time']:%F %H:%M} UTC."
    )
    assert min(page.evaluate(read_opacities)) > 0.5
    assert find_axe_violations(page) == []
    page.click("#select-successor")
    assert read_selected_ids(page) == [merge["id"]]
    page.keyboard.press("Escape")
    assert (read_selected_ids(page), page.text_content("#selection-status")) == ([], "")


def test_keyboard_alone_moves_zooms_selects_and_reads_events(coarse_run, open_report):
    page, times = open_report(coarse_run), coarse_run.snapshots["time"].to_pylist()
    press_tab_until(page, "#slider")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#slider")).to_have_attribute("aria-valuetext", f"{times[-2]:%F %H:%M} UTC")
    (left, right), _ = read_ranges(page)
    press_tab_until(page, "#cells-zoom [aria-label='Zoom in']")
    page.keyboard.press("Enter")
    press_tab_until(page, "#cells-zoom [aria-label='Pan right']")
    page.keyboard.press("Space")
    (new_left, new_right), _ = read_ranges(page)
    assert new_right - new_left == pytest.approx((right - left) / 2)
    assert new_left + new_right > left + right + 1e-3
    press_tab_until(page, "#clusters button")
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert read_selected_ids(page) == read_table_ids(page)[1:2]
    expect(page.locator("#clusters .selected button")).to_be_focused()
    expect(page.locator("#details-title")).to_contain_text(f"Cluster {read_table_ids(page)[1]} ")
    assert page.locator("#events tbody tr").count() == len(coarse_run.events)
    press_tab_until(page, "#event-kind")
    page.keyboard.press("m")
    press_tab_until(page, "#events button")
    for key in ("End", "Enter"):
        page.keyboard.press(key)
    merge = find_merge(coarse_run)
    assert page.input_value("#slider") == str(get_frame_index(coarse_run, merge["time"]))
    assert read_selected_ids(page) == [merge["id"]]
    expect(page.locator("#events tbody tr").last).to_contain_text(
        f"{merge['time']:%F %H:%M} UTCCluster {merge['related'][0]} merged into {merge['id']}"
    )


def test_slow_click_on_the_table_selects_during_playback(coarse_run, open_report):
    page = open_report(coarse_run)
    page.clock.install(time=0)
    page.clock.pause_at(3_600)
    page.click("#play")
    page.locator("#clusters tbody tr").first.hover()
    page.mouse.down()
    page.clock.run_for(1_000)
    page.mouse.up()
    assert (page.input_value("#slider"), read_selected_ids(page)) == ("0", read_table_ids(page)[:1])
    page.clock.run_for(500)
    assert page.input_value("#slider") != "0"


def test_invalid_link_gives_the_first_view(city_run, open_report):
    link = quote(json.dumps({"selectedId": city_run.at()["id"][0].as_py(), "time": None}))
    page = open_report(city_run, fragment=f"#{link[:-2]}")
    assert len(read_plotted_cells(page))
    initial_ranges = read_ranges(page)
    wrong_types = {"selectedId": "a", "xAxisIndex": -1, "yAxisIndex": 99, "cellsZoom": [[1], 2]}
    extreme_zoom = {"selectedId": 0, "cellsZoom": [[-1e15, 1e15], [30, 30 + 1e-14]]}
    for state, selected_count in ((extreme_zoom, 1), (wrong_types, 0)):
        page.evaluate("(fragment) => { location.hash = fragment; }", quote(json.dumps(state)))
        expect(page.locator("#clusters .selected")).to_have_count(selected_count)
    assert read_ranges(page) == initial_ranges


def test_phone_scrolls_on_a_swipe_selects_on_a_tap_and_fits_its_tables(coarse_run, open_report):
    page = open_report(coarse_run, is_phone=True)
    initial_ranges, cells = read_ranges(page), read_plotted_cells(page)
    cluster_id = read_table_ids(page)[0]
    center = cells[cells["cluster"] == cluster_id].iloc[0]
    page.touchscreen.tap(*locate_point(page, center["x"], center["y"]))
    expect(page.locator("#clusters .selected button")).to_have_text(str(cluster_id))
    x, y = locate_point(page, *np.mean(initial_ranges, axis=1))
    scroll_offset, session = page.evaluate("scrollY"), page.context.new_cdp_session(page)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 4]):
        points = [{"x": x + 8 * step, "y": y - 30 * step}]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function(f"() => scrollY > {scroll_offset + 50}")
    assert read_ranges(page) == initial_ranges
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.evaluate(FIND_UNREADABLE_CELLS) == []
    page.locator("#cells-zoom [aria-label='Zoom in']").tap()
    assert np.ptp(read_ranges(page)[0]) == pytest.approx(np.ptp(initial_ranges[0]) / 2)
    assert find_axe_violations(page) == []
