"""Assembly of report.html: a single file that makes no network requests."""

import json
import re
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

from driftgrid.report.readable_run import ReadableRun
from driftgrid.report.view_model import build_view_model

REPORT_FILE = "report.html"
# The scripts share one scope. The first defines what all use, and the last starts the page.
_SCRIPT_NAMES = (
    *("view_model", "view_state", "tables", "plots", "playback", "clusters", "events"),
    *("cell_plot", "weight_chart", "alerts", "main"),
)


def write_report(run: ReadableRun, refresh_seconds: float | None = None) -> None:
    """Write report.html to the run directory.

    If `refresh_seconds` is set, an open page reloads itself at that interval.
    """
    view_model = {**build_view_model(run), "refreshSeconds": refresh_seconds}
    view_model_json = json.dumps(view_model, separators=(",", ":"))
    resources = files("driftgrid.report") / "assets"
    substitutions = {
        # With "<" escaped, text from the input cannot close the script element.
        b"view_model": view_model_json.replace("<", "\\u003c").encode(),
        b"plotly": _read_plotly_script(),
        b"style": (resources / "page.css").read_bytes(),
        b"script": b"\n".join((resources / f"{name}.js").read_bytes() for name in _SCRIPT_NAMES),
    }
    template = (resources / "page.html").read_bytes()
    page = re.sub(rb"\{\{(\w+)\}\}", lambda match: substitutions[match[1]], template)
    run.directory.write_bytes(REPORT_FILE, page)


def _read_plotly_script() -> bytes:
    """Read plotly.min.js without importing Plotly, which is slow to import."""
    package = find_spec("plotly")
    assert package is not None and package.origin is not None
    return (Path(package.origin).parent / "package_data" / "plotly.min.js").read_bytes()
