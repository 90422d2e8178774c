"""The commands that read a run directory."""

import time
from typing import Annotated

import typer

from driftgrid.cli.arguments import (
    AsJson,
    Assignments,
    Detail,
    Directory,
    MinClusterSize,
    TargetClusters,
    Verbose,
    collect_offline_settings,
    create_option,
    open_run,
)
from driftgrid.cli.garbage_collection import resume_garbage_collection
from driftgrid.cli.logs import print_message
from driftgrid.errors import ConfigurationError

_REPORT_REFRESH_SECONDS = 5


def show_clusters(
    directory: Directory,
    at: Annotated[str | None, create_option("TIME", "The clusters at this time.")] = None,
    last: Annotated[str | None, create_option("SPAN", "Cluster only this duration's rows.")] = None,
    cluster_id: Annotated[
        int | None, create_option("N", "Only this cluster, with every column.", "--id")
    ] = None,
    detail: Detail = None,
    min_cluster_size: MinClusterSize = None,
    target_clusters: TargetClusters = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> None:
    """Print the latest clusters, or earlier ones, with example rows."""
    from driftgrid.cli import cluster_summary
    from driftgrid.cli.formatting import format_value
    from driftgrid.cli.summaries import print_cell_limit_notices, print_totals

    run = open_run(directory)
    settings = collect_offline_settings(
        assignments,
        detail=detail,
        min_cluster_size=min_cluster_size,
        target_clusters=target_clusters,
    )
    if last is None and settings:
        last = "inf"
    if at and last:
        raise ConfigurationError("--at gives the stored clusters, so it takes no other option.")
    window = None if last is None else run.last(last, **settings)
    if window is None:
        clusters, heading = run.at(at), None
        # A running job may publish another snapshot between the two queries.
        examples = run.read_examples_at(clusters["time"][0].as_py() if len(clusters) else at)
    else:
        clusters, examples = window.clusters, window.examples
        start = "the start" if window.start is None else format_value(window.start, exact=True)
        heading = f"in the rows from {start} to {format_value(window.end, exact=True)}"
    if cluster_id is not None:
        clusters = cluster_summary.select_cluster(clusters, cluster_id)
    if as_json:
        for name, bound in (("end", window.end), ("start", window.start)) if window else ():
            clusters = clusters.add_column(0, name, [[bound] * len(clusters)])
        cluster_summary.print_clusters_as_json(clusters, examples)
        return
    title = None if cluster_id is None else f"Cluster {cluster_id}"
    cluster_summary.print_clusters(run, clusters, heading, title)
    cluster_summary.print_cluster_details(run, clusters, examples)
    if last is not None:
        print_totals(run, last)
    elif at is None:
        print_cell_limit_notices(run)


def list_events(
    directory: Directory,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many of the latest.")] = 20,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> None:
    """List the latest births, merges, splits and fades, with their weight and significance."""
    from driftgrid.cli.formatting import print_events, print_json

    (print_json if as_json else print_events)(open_run(directory).read_latest_events(top))


def list_outliers(
    directory: Directory,
    top: Annotated[int, typer.Option(min=1, max=100, metavar="N", help="How many.")] = 10,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> None:
    """List the most anomalous groups and rows, with the columns responsible."""
    from driftgrid.cli.outlier_summary import print_outliers, print_outliers_as_json

    (print_outliers_as_json if as_json else print_outliers)(open_run(directory), top)


def create_report(
    directory: Directory,
    follow: Annotated[
        bool, create_option(None, "Keep it current while the job runs.", "--follow")
    ] = False,
    verbose: Verbose = False,
) -> None:
    """Write DIR/report.html."""
    from driftgrid.jobs.control import is_running
    from driftgrid.report import write_report

    run, reported = open_run(directory), None
    resume_garbage_collection()
    print_message(f"Report: {run.directory}/report.html")
    while follow and is_running(run.directory):
        if (latest := run.directory.list_names("snapshots")[-1:]) != reported:
            write_report(run, refresh_seconds=_REPORT_REFRESH_SECONDS)
            reported = latest
        time.sleep(1)
    write_report(run)


def evaluate_labels(
    directory: Directory,
    truth: Annotated[str, create_option("COLUMN", "The column of known classes.")],
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> None:
    """Score each snapshot's labels against known classes: ARI, NMI and purity."""
    from driftgrid.cli.formatting import format_value, print_json, print_table

    scores = open_run(directory).evaluate(truth)
    if as_json:
        print_json(scores)
        return
    rows = [{**row, "time": format_value(row["time"], exact=True)} for row in scores.to_pylist()]
    print_table(scores.column_names, [[*row.values()] for row in rows])
    means = [f"{name} {scores[name].to_numpy().mean():.3f}" for name in ("ari", "nmi", "purity")]
    print_message(f"Mean: {', '.join(means)}")
