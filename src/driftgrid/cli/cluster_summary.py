"""Printing clusters, with their profiles and example rows."""

import pyarrow as pa
import pyarrow.compute as pc

from driftgrid.cli.formatting import format_value, print_json_array, print_table
from driftgrid.cli.logs import print_message
from driftgrid.config.spec import Spec
from driftgrid.errors import NoResultError
from driftgrid.report.cluster_tables import (
    MAX_DISPLAYED_COLUMNS,
    ClusterTables,
    list_center_columns,
)
from driftgrid.report.formatting import TextTable, format_count
from driftgrid.report.group_formatter import GroupFormatter
from driftgrid.results.run import Run
from driftgrid.state.plans import apply_plan
from driftgrid.storage.table_queries import find_plan, read_plans
from driftgrid.storage.tables import to_json_lines

_EXAMPLES_PER_CLUSTER = 2  # unless one cluster is selected


def select_cluster(clusters: pa.Table, cluster_id: int) -> pa.Table:
    ids = clusters["id"].to_pylist()
    if cluster_id not in ids:
        raise NoResultError(
            f"There is no cluster {cluster_id} at this time. `driftgrid show` without --id lists "
            "the clusters, and `driftgrid events` their merges and fades."
        )
    return clusters.slice(ids.index(cluster_id), 1)


def print_clusters(
    run: Run, clusters: pa.Table, heading: str | None = None, title: str | None = None
) -> None:
    """`heading` names the time, and `title` replaces the number of clusters before it."""
    if not len(clusters):
        suffix = f" {heading}" if heading else ""
        print_message(f"No clusters{suffix}: no rows are denser than their surroundings.")
        return
    heading = heading or f"at {format_value(clusters['time'][0].as_py(), exact=True)}"
    print_message(f"{title or format_count(len(clusters), 'cluster')} {heading}")
    spec = _find_spec(run, clusters)
    headings, rows = ClusterTables(spec, clusters).build_summary_table()
    names = list_center_columns(spec)
    if 0 < len(names) <= MAX_DISPLAYED_COLUMNS:
        formatter = GroupFormatter(spec, clusters)
        headings.insert(-1, "Centre")
        for index, row in enumerate(rows):
            row.insert(-1, formatter.format_centers(names, index))
    print_table(headings, rows)


def print_cluster_details(run: Run, clusters: pa.Table, examples: pa.Table) -> None:
    """Of one cluster, print every column and every example. Of several, print fewer."""
    if not len(clusters):
        return
    tables = ClusterTables(_find_spec(run, clusters), clusters, examples)
    if len(clusters) == 1:
        _print_section("Profile, with the range of most rows", tables.build_value_table(0))
        _print_section("Example rows", tables.build_example_table(0).drop_empty_columns())
        return
    _print_section("Profile of the kept columns", tables.build_profile_table())
    names = tables.select_example_columns(range(len(clusters)))
    parts = [tables.build_example_table(index, names) for index in range(len(clusters))]
    rows = [
        [str(cluster_id), *row]
        for cluster_id, part in zip(clusters["id"].to_pylist(), parts, strict=True)
        for row in part.rows[:_EXAMPLES_PER_CLUSTER]
    ]
    table = TextTable(["Cluster", *parts[0].headings], rows).drop_empty_columns()
    _print_section("Example rows (--id N prints more of one cluster)", table)


def print_clusters_as_json(clusters: pa.Table, examples: pa.Table) -> None:
    """Each cluster's object ends with `examples`, the list of its example rows."""
    objects = []
    for cluster_id, text in zip(clusters["id"], to_json_lines(clusters), strict=True):
        own_examples = examples.filter(pc.equal(examples["cluster"], cluster_id))
        objects.append(f'{text[:-1]},"examples":[{",".join(to_json_lines(own_examples))}]}}')
    print_json_array(objects)


def _print_section(title: str, table: TextTable) -> None:
    if len(table.headings) > 1:
        print_message("")
        print_message(title)
        print_table(*table)


def _find_spec(run: Run, clusters: pa.Table) -> Spec:
    """The plan of `clusters`. Those of a time window have no `time`, and the latest plan."""
    if "time" not in clusters.column_names:
        return run.plan
    return apply_plan(run.spec, find_plan(read_plans(run.directory), clusters["time"][0].as_py()))
