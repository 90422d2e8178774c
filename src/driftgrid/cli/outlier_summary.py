"""Printing a run's alerts and outliers."""

from driftgrid.cli.formatting import print_table
from driftgrid.cli.logs import print_message
from driftgrid.report.formatting import TextTable, format_count
from driftgrid.report.outlier_tables import (
    SCORE_EXPLANATION,
    build_outlier_group_table,
    build_outlier_row_table,
    build_row_table,
    describe_alert_rate,
    describe_outlier_order,
    sort_latest_first,
)
from driftgrid.results.run import Run
from driftgrid.storage.tables import to_json_lines


def format_alert_count(run: Run) -> str:
    return format_count(int(run.count_alerts()["alerts"].to_numpy().sum()), "alert")


def print_outliers(run: Run, count: int) -> None:
    spec = run.plan
    if spec.alert_rate:
        print_message(f"{format_alert_count(run)}. {describe_alert_rate(spec.alert_rate)}")
        alerts = sort_latest_first(run.read_latest_alerts(count), "time")
        _print_section("The latest alerts", build_row_table(spec, alerts, "time"), "")
    _print_section(
        f"The most anomalous rows of the entire run, {describe_outlier_order(spec)}",
        build_outlier_row_table(spec, run.outlier_rows(count)),
        "No row is scored yet." if spec.labels else "A run with --labels also lists single rows.",
    )
    _print_section(
        f"The most anomalous groups in the latest snapshot, {describe_outlier_order(spec)}",
        build_outlier_group_table(spec, run.outlier_groups(), count),
        "No group is anomalous.",
    )
    print_message(SCORE_EXPLANATION)


def print_outliers_as_json(run: Run, count: int) -> None:
    tables = {"groups": run.outlier_groups().slice(0, count), "rows": run.outlier_rows(count)}
    if run.spec.alert_rate:
        tables["alerts"] = run.read_latest_alerts(count)
    members = (f'"{name}": [{",".join(to_json_lines(table))}]' for name, table in tables.items())
    print(f"{{{', '.join(members)}}}")


def _print_section(title: str, table: TextTable, text_if_empty: str) -> None:
    print_message(title if table.rows else text_if_empty)
    if table.rows:
        print_table(*table)
    print_message("")
