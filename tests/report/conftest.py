import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import sync_playwright

from driftgrid.datasets import generate_demo_stream
from tests.report.page_support import run_on_columns
from tests.support import generate_blobs, run_job

CHROMIUM_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
PHONE_OPTIONS = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}


# Playwright's event loop runs in the test's thread, so it must end with each module.
@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert chromium, "Put chromium on the PATH, or name it in CHROMIUM."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture
def open_report(browser):
    """Open a run's report. A console error or a request for any other URL fails the test."""
    errors = []

    def open_page(run, *, fragment="", is_phone=False):
        page = cleanup.enter_context(browser.new_page(**PHONE_OPTIONS if is_phone else {}))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on(
            "request", lambda request: "/report.html" in request.url or errors.append(request.url)
        )
        page.goto(Path(run.directory.location, "report.html").as_uri() + fragment)
        return page

    with ExitStack() as cleanup:
        yield open_page
    assert errors == []


def run_demo_stream(directory, **options):
    pq.write_table(generate_demo_stream(30_000), directory / "rows.parquet")
    settings = {"time": "time", "half_life": "1m", "every": "4m", "keep": "truth"}
    return run_job(directory / "rows.parquet", directory / "out", settings, **options)


@pytest.fixture(scope="module")
def demo_run(tmp_path_factory):
    return run_demo_stream(tmp_path_factory.mktemp("demo"))


@pytest.fixture(scope="module")
def coarse_run(tmp_path_factory):
    """It has every section of the page, and few cells, which render quickly."""
    return run_demo_stream(tmp_path_factory.mktemp("coarse"), cell_size=3, alert_rate=0.0005)


@pytest.fixture(scope="module")
def city_run(tmp_path_factory):
    """Three districts, and geocoding errors: 1% at one far address, and 20 scattered rows."""
    rows, _ = generate_blobs(4_000, [[29.7, -95.5], [29.7, -95.3], [29.9, -95.4]], spread=0.015)
    rows[:40] = [31.4, -95.1]
    rows[40:60] += np.random.default_rng(0).normal(0, 0.7, (20, 2))
    columns = {"lat": rows[:, 0], "lon": rows[:, 1]}
    return run_on_columns(columns, tmp_path_factory.mktemp("city"), geo="lat,lon", cell_size="400m")
