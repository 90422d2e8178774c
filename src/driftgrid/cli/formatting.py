"""Formatting values and tables. Users' text is never interpreted as markup."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import pyarrow as pa
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from driftgrid.cli.logs import escape_control_characters, print_message
from driftgrid.storage.tables import to_json_lines

_NUMBER = re.compile(r"(under )?[-+\d.,e]*%?")
_WIDTH_WITHOUT_TERMINAL = 160


def format_value(value: Any, *, exact: bool = False) -> str:
    match value:
        case None:
            return ""
        case datetime():
            precision = "milliseconds" if value.microsecond else "seconds"
            return f"{value.replace(tzinfo=None).isoformat(' ', precision)} UTC"
        case float() if exact:
            return f"{value:.15g}"
        case float():
            return f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"
        case list():
            return ", ".join(map(format_value, value))
    return f"{value:,}" if type(value) is int else str(value)


def print_json(table: pa.Table) -> None:
    print_json_array(to_json_lines(table))


def print_json_array(json_texts: Iterable[str]) -> None:
    print("[" + ",\n ".join(json_texts) + "]")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """A value that is a pair of texts takes two lines. A column of numbers is aligned right."""
    texts = [[*map(_format_table_value, row)] for row in rows]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, heading in enumerate(headings):
        is_numeric = all(_NUMBER.fullmatch(row[index].plain) for row in texts)
        table.add_column(
            Text(escape_control_characters(heading)),
            justify="right" if is_numeric else "left",
            overflow="fold",
        )
    for row in texts:
        table.add_row(*row)
    Console(width=None if Console().is_terminal else _WIDTH_WITHOUT_TERMINAL).print(table)


def print_events(events: pa.Table) -> None:
    """An event that 0.1.0 stored has no weight or significance, and those fields stay empty."""
    if not len(events):
        print_message("No events.")
        return
    rows = [
        event
        | {"time": format_value(event["time"], exact=True), "id": str(event["id"])}
        | {"related": ", ".join(map(str, event["related"]))}
        for event in events.to_pylist()
    ]
    print_table(events.column_names, [[*row.values()] for row in rows])


def _format_table_value(value: Any) -> Text:
    primary, secondary = value if isinstance(value, tuple) else (format_value(value), "")
    text = Text(escape_control_characters(primary))
    return text.append(f"\n{escape_control_characters(secondary)}", "dim") if secondary else text
