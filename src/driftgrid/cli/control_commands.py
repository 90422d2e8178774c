"""The commands that address a running job."""

from typing import Annotated

import typer

from driftgrid.cli.arguments import (
    AsJson,
    Assignments,
    Detail,
    Directory,
    MinClusterSize,
    TargetClusters,
    Timeout,
    Verbose,
    collect_offline_settings,
    create_option,
    open_run,
)


def request_clusters(
    directory: Directory,
    detail: Detail = None,
    min_cluster_size: MinClusterSize = None,
    target_clusters: TargetClusters = None,
    assignments: Assignments = None,
    timeout: Timeout = 60,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> None:
    """Request a running job's current clusters. This changes nothing that it has learned."""
    from driftgrid.cli.cluster_summary import print_clusters
    from driftgrid.cli.formatting import print_json

    run = open_run(directory)
    settings = collect_offline_settings(
        assignments,
        detail=detail,
        min_cluster_size=min_cluster_size,
        target_clusters=target_clusters,
    )
    clusters = run.request(timeout, **settings)
    if as_json:
        print_json(clusters)
    else:
        print_clusters(run, clusters)


def show_status(directory: Directory, as_json: AsJson = False, verbose: Verbose = False) -> None:
    """Print a run's state, rows, lag, cells and last checkpoint."""
    import json

    from driftgrid.cli.summaries import print_status
    from driftgrid.jobs.status import get_run_status

    run = open_run(directory)
    status = get_run_status(run.spec, run.directory)
    if as_json:
        print(json.dumps(status, default=lambda timestamp: timestamp.isoformat()))
    else:
        print_status(status)


def show_health(directory: Directory, as_json: AsJson = False, verbose: Verbose = False) -> None:
    """Exit with 0 if a run is healthy or finished, and else with 1. Print each reason."""
    import json

    from driftgrid.api import check_health
    from driftgrid.cli.health_summary import print_health

    health = check_health(directory)
    if as_json:
        print(json.dumps(vars(health)))
    else:
        print_health(health)
    raise typer.Exit(0 if health.healthy else 1)


def stop_job(
    directory: Directory,
    timeout: Timeout = 3600,
    force: Annotated[
        bool, create_option(None, "If its cluster is gone, record the job as stopped.", "--force")
    ] = False,
    verbose: Verbose = False,
) -> None:
    """Stop a running job with a savepoint, from which `run --resume` continues."""
    from driftgrid.api import stop
    from driftgrid.cli.summaries import print_stopped

    stop(directory, timeout, force=force)
    print_stopped(directory)
