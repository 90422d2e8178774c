"""The `driftgrid` command."""

import sys
from collections.abc import Callable
from io import TextIOWrapper

import typer

from driftgrid.cli import control_commands, query_commands, run_commands
from driftgrid.cli.garbage_collection import pause_garbage_collection
from driftgrid.cli.logs import configure_logging
from driftgrid.errors import DriftgridError

app = typer.Typer(
    help="Find clusters in a stream, track them over time, and flag outliers.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    # These would print local variables, which may hold secrets.
    pretty_exceptions_enable=False,
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": run_commands.run_demo,
    "run": run_commands.run_job,
    "show": query_commands.show_clusters,
    "events": query_commands.list_events,
    "outliers": query_commands.list_outliers,
    "report": query_commands.create_report,
    "evaluate": query_commands.evaluate_labels,
    "request": control_commands.request_clusters,
    "status": control_commands.show_status,
    "health": control_commands.show_health,
    "stop": control_commands.stop_job,
    "feed": run_commands.feed_topic,
}
for name, command in _COMMANDS.items():
    app.command(name)(command)


def main() -> None:
    pause_garbage_collection()
    if isinstance(sys.stdout, TextIOWrapper):
        # Users' text may have characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    configure_logging()
    try:
        app(prog_name="driftgrid")
    except (DriftgridError, OSError) as error:
        sys.exit(f"Error: {error}")
