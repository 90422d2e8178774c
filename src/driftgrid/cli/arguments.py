"""Arguments that several commands share."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from driftgrid.cli.logs import set_verbose

if TYPE_CHECKING:
    from driftgrid.results.run import Run


def create_option(metavar: str | None, help_text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help_text, show_default=False)


Directory = Annotated[str, typer.Argument(metavar="DIR", help="A run directory.")]
AsJson = Annotated[bool, create_option(None, "Print JSON instead of a table.", "--json")]
Detail = Annotated[
    float | None, create_option("X", "Above 1 for finer clusters, below 1 for coarser.")
]
MinClusterSize = Annotated[float | None, create_option("N", "The least weight of a cluster.")]
TargetClusters = Annotated[int | None, create_option("N", "The number of clusters to aim for.")]
Assignments = Annotated[
    list[str] | None, create_option("KEY=VALUE", "Any other key of the spec.", "--set")
]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", help="How long to wait.")]
Verbose = Annotated[
    bool, typer.Option("--verbose", callback=set_verbose, help="Log each step to standard error.")
]


def collect_offline_settings(assignments: list[str] | None, **options: Any) -> dict[str, Any]:
    """Return the `--set` assignments, overridden by the `options` that were given."""
    from driftgrid.config.options import parse_assignments

    given = {key: value for key, value in options.items() if value is not None}
    return parse_assignments(assignments or []) | given


def open_run(directory: str) -> "Run":
    """Also publish what a killed job had committed, for programs that read the files directly."""
    from driftgrid.results.run import Run
    from driftgrid.storage.commit_log import publish_committed
    from driftgrid.storage.run_directory import RunDirectory

    run = Run(directory)
    with suppress(OSError):  # `Run` also reads a directory that is read-only, or on a full disk
        publish_committed(RunDirectory(directory))
    return run
