"""Stream clustering without tuning, on Apache Flink or in one process."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from driftgrid.errors import DriftgridError

if TYPE_CHECKING:
    from driftgrid.api import check_health, run, stop
    from driftgrid.estimator.clusterer import Clusterer
    from driftgrid.pipeline.prediction import RejectedRowsWarning
    from driftgrid.results.run import Run

__all__ = [
    "Clusterer",
    "DriftgridError",
    "RejectedRowsWarning",
    "Run",
    "check_health",
    "run",
    "stop",
]

# Imported on first use, so that the command line and Flink's workers start quickly.
_LAZY_MODULES = {
    "Clusterer": "estimator.clusterer",
    "RejectedRowsWarning": "pipeline.prediction",
    "Run": "results.run",
    "check_health": "api",
    "run": "api",
    "stop": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'driftgrid' has no attribute '{name}'")
    return resolve_name(f"driftgrid.{_LAZY_MODULES[name]}:{name}")
