"""The commands that start a run, or produce its input."""

from typing import Annotated, Literal

import typer

from driftgrid.cli.arguments import (
    Assignments,
    Detail,
    MinClusterSize,
    TargetClusters,
    Verbose,
    create_option,
)
from driftgrid.cli.output import ignore_output_errors

Engine = Annotated[
    Literal["flink", "local"] | None,
    create_option(
        "flink|local", "local is one process, without Java. Default: flink, if installed."
    ),
]
Parallelism = Annotated[
    int | None, typer.Option(min=1, max=128, metavar="N", help="Workers. Default: up to 4 cores.")
]
Text = str | None
Names = list[str] | None


@ignore_output_errors()
def run_job(
    source: Annotated[
        Text, typer.Argument(help="A file, a directory, a glob, or kafka://HOST:PORT/TOPIC.")
    ] = None,
    *,
    out: Annotated[str, create_option("DIR", "The run directory: a path or a URI.")],
    columns: Annotated[
        Names, create_option("A,B", "Default: all but times, ids and free text.")
    ] = None,
    time: Annotated[Text, create_option("COLUMN", "Event time: a date or a number.")] = None,
    half_life: Annotated[Text, create_option("SPAN", "When a row counts half: 10m, 5000.")] = None,
    every: Annotated[Text, create_option("SPAN", "Time between snapshots.")] = None,
    method: Annotated[Text, create_option("NAME", "auto, mixed, tdca, fractal, uncertain.")] = None,
    detail: Detail = None,
    min_cluster_size: MinClusterSize = None,
    target_clusters: TargetClusters = None,
    cell_size: Annotated[Text, create_option("SIZE", "0.5, x=1,y=20, or 500m with --geo.")] = None,
    geo: Annotated[Text, create_option("LAT,LON", "Latitude and longitude, in degrees.")] = None,
    categorical: Annotated[Names, create_option("A,B", "Numbers that are categories.")] = None,
    ordinal: Annotated[Names, create_option("A=LOW,HIGH", "A column's levels, in order.")] = None,
    cyclic: Annotated[
        Names, create_option("A=24", "Columns that wrap around, with periods.")
    ] = None,
    weight: Annotated[Text, create_option("COLUMN", "How many times each row counts.")] = None,
    feature_weights: Annotated[
        Names, create_option("A=2,B=0.5", "How much columns count in distances.")
    ] = None,
    error: Annotated[
        Names, create_option("X=X_SD", "A column's uncertainty: a column or a number.")
    ] = None,
    labels: Annotated[
        bool, create_option(None, "Write each row's cluster and score.", "--labels")
    ] = False,
    alert_rate: Annotated[
        Text, create_option("RATE", "Alert on this fraction of normal rows: 0.001, 0.1%.")
    ] = None,
    keep: Annotated[
        Names, create_option("A,B", "Columns to copy beside labels, alerts and examples.")
    ] = None,
    retention: Annotated[Text, create_option("SPAN", "Delete output older than this: 30d.")] = None,
    watch: Annotated[bool, create_option(None, "Also read new files.", "--watch")] = False,
    engine: Engine = None,
    parallelism: Parallelism = None,
    cluster: Annotated[Text, create_option("HOST:PORT", "Submit to a Flink cluster.")] = None,
    detach: Annotated[bool, create_option(None, "Return once submitted.", "--detach")] = False,
    resume: Annotated[
        bool, create_option(None, "Continue from DIR's last checkpoint.", "--resume")
    ] = False,
    resume_if_present: Annotated[
        bool,
        create_option(None, "--resume if DIR holds a run, for a service.", "--resume-if-present"),
    ] = False,
    assignments: Assignments = None,
    spec: Annotated[Text, create_option("FILE", "Settings from TOML; options override.")] = None,
    verbose: Verbose = False,
) -> None:
    """Cluster a source, and write the results to a directory."""
    from driftgrid.cli.progress import run_in_terminal
    from driftgrid.config.options import parse_assignments
    from driftgrid.storage.run_directory import RunDirectory
    from driftgrid.storage.spec_file import SPEC_FILE

    column_lists = {"columns": columns, "categorical": categorical, "keep": keep}
    run_in_terminal(
        source,
        out,
        resume=resume or (resume_if_present and RunDirectory(out).exists(SPEC_FILE)),
        engine=engine,
        parallelism=parallelism,
        cluster=cluster,
        detach=detach,
        spec=spec,
        settings=parse_assignments(assignments or []),
        time=time,
        half_life=half_life,
        every=every,
        method=method,
        detail=detail,
        min_cluster_size=min_cluster_size,
        target_clusters=target_clusters,
        cell_size=cell_size,
        geo=geo,
        ordinal=ordinal or None,
        cyclic=cyclic or None,
        weight=weight,
        feature_weights=feature_weights or None,
        error=error or None,
        labels=labels or None,
        alert_rate=alert_rate,
        retention=retention,
        watch=watch or None,
        **{key: ",".join(names) for key, names in column_lists.items() if names},
    )


@ignore_output_errors()
def run_demo(
    out: Annotated[
        Text, create_option("DIR", "The run directory. Default: driftgrid-demo.")
    ] = None,
    rows: Annotated[int, typer.Option(min=1000, metavar="N", help="Rows to generate.")] = 500_000,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The random seed.")] = 0,
    engine: Engine = None,
    parallelism: Parallelism = None,
    verbose: Verbose = False,
) -> None:
    """Cluster a generated stream whose clusters move, merge, split and fade."""
    from driftgrid.cli.demo import cluster_demo_stream

    cluster_demo_stream(out, rows, seed, engine, parallelism)


def feed_topic(
    topic: Annotated[str, typer.Argument(help="kafka://HOST:PORT/TOPIC; created if missing.")],
    rate: Annotated[
        int, typer.Option(min=1, max=50_000, metavar="N", help="Rows a second.")
    ] = 1000,
    create: Annotated[str, create_option("A,B", "Other topics to create, for the results.")] = "",
    verbose: Verbose = False,
) -> None:
    """Send the demo's stream to Kafka indefinitely, with a new seed every ten minutes."""
    from driftgrid.cli.demo import produce_demo_stream

    produce_demo_stream(topic, rate, [name for name in create.split(",") if name])
