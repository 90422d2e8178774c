"""The HTML summary that a notebook displays for a `Clusterer` or a `Run`."""

from collections.abc import Iterable, Sequence
from html import escape

from driftgrid.analysis.descriptions import describe_clusters
from driftgrid.analysis.snapshot import NOISE, Snapshot
from driftgrid.config.spec import Spec
from driftgrid.pipeline.examples import build_example_table
from driftgrid.report.cluster_tables import (
    MAX_DETAIL_COLUMNS,
    MAX_DISPLAYED_COLUMNS,
    ClusterTables,
    list_center_columns,
)
from driftgrid.report.colors import get_cluster_color
from driftgrid.report.formatting import TableValue, TextTable, format_count

_MAX_CLUSTER_COUNT = 20
# These keep MathJax 2 and 3 from typesetting the text between two dollar signs.
_CLASS_NAMES = "tex2jax_ignore mathjax_ignore"


def render_summary_html(spec: Spec, snapshot: Snapshot) -> str:
    """Render the totals and a table of the heaviest clusters, as HTML without scripts."""
    clusters, weights = describe_clusters(spec, snapshot), snapshot.summary.weights
    noise_fraction = weights[snapshot.clustering.labels == NOISE].sum() / (weights.sum() or 1.0)
    totals = (
        f"<p><b>{format_count(len(clusters), 'cluster')}</b> "
        f"in {format_count(len(weights), 'cell')}; "
        f"{noise_fraction:.1%} of the weight is noise. Method: {escape(spec.method)}.</p>"
    )
    if not len(clusters):
        return f"<div>{totals}</div>"
    listed, names = clusters.slice(0, _MAX_CLUSTER_COUNT), list_center_columns(spec)
    tables = ClusterTables(spec, listed, build_example_table(spec, snapshot))
    headings, rows = tables.build_summary_table(names * (len(names) <= MAX_DISPLAYED_COLUMNS))
    html_rows = [
        [
            f'<span style="color:{get_cluster_color(cluster_id)}">●</span> {cluster_id}',
            *map(_render_value, rows[index][1:-1]),
            _render_details(tables, index, rows[index][-1]),
        ]
        for index, cluster_id in enumerate(listed["id"].to_pylist())
    ]
    omitted_count = len(clusters) - len(rows)
    footer = (
        f"<p>And {omitted_count:,} more, in <code>clusters</code>.</p>" if omitted_count else ""
    )
    return f'<div class="{_CLASS_NAMES}">{totals}{_render_table(headings, html_rows)}{footer}</div>'


def _render_details(tables: ClusterTables, index: int, description: TableValue) -> str:
    """The description, which expands to the cluster's example rows and profile."""
    examples = _render_text_table(tables.build_example_table(index).drop_empty_columns())
    values = _render_text_table(tables.build_value_table(index, MAX_DETAIL_COLUMNS))
    summary = f"<summary>{_render_value(description)}</summary>"
    return f'<details style="text-align:left">{summary}{examples}{values}</details>'


def _render_text_table(table: TextTable) -> str:
    return _render_table(table.headings, (map(_render_value, row) for row in table.rows))


def _render_table(headings: Sequence[str], html_rows: Iterable[Iterable[str]]) -> str:
    rows = ["".join(f"<th>{escape(heading)}</th>" for heading in headings)]
    rows += ["".join(f"<td>{html}</td>" for html in html_row) for html_row in html_rows]
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def _render_value(value: TableValue) -> str:
    if isinstance(value, str):
        return escape(value)
    return f"{escape(value[0])} <small>{escape(value[1])}</small>"
