"""Runs for the browser tests, and queries of their page."""

import pandas as pd

from tests.support import run_job

# Returns the cluster id, color and coordinates of each plotted cell.
READ_PLOTTED_CELLS = """() => document.getElementById("cells").data
    .filter((trace) => trace.customdata)
    .flatMap(({customdata, marker, x, y}) =>
        customdata.map((id, index) => [id, marker.color, x[index], y[index]]))"""


def run_on_columns(columns, directory, **settings):
    pd.DataFrame(columns).to_csv(directory / "rows.csv", index=False)
    return run_job(directory / "rows.csv", directory / "out", **settings)


def read_plotted_cells(page):
    return pd.DataFrame(page.evaluate(READ_PLOTTED_CELLS), columns=["cluster", "color", "x", "y"])


def read_table_ids(page):
    return [int(text) for text in page.locator("#clusters td:first-child").all_text_contents()]


def read_ranges(page, plot_id="cells"):
    """The displayed range of the x axis and of the y axis."""
    return page.evaluate(
        "(id) => ['xaxis', 'yaxis'].map((key) => document.getElementById(id).layout[key].range)",
        plot_id,
    )


def read_selected_ids(page):
    return [int(text) for text in page.locator("#clusters .selected button").all_text_contents()]


def locate_point(page, x, y):
    """The position in the viewport of a point in the plot of cells."""
    area = page.locator("#cells .nsewdrag")
    area.evaluate("(element) => element.scrollIntoView({block: 'center'})")
    box, ((left, right), (bottom, top)) = area.bounding_box(), read_ranges(page)
    return (
        box["x"] + box["width"] * (x - left) / (right - left),
        box["y"] + box["height"] * (top - y) / (top - bottom),
    )
