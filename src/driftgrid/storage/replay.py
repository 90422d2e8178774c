"""Recognizing the files that a bounded run has published, when it writes them after a restart."""

import pyarrow as pa

from driftgrid.storage.retention import read_expiry
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.table_files import (
    RowGroup,
    TableFile,
    get_file_key,
    iterate_row_groups,
    query_table,
    read_merge_record,
)
from driftgrid.storage.table_queries import to_raw_times


def is_file_published(directory: RunDirectory, name: str, rows: pa.Table) -> bool:
    """Whether the file `name` with these `rows` exists, or has been merged or deleted.

    The order of the checks matters: a merge or a deletion writes its record before it deletes.
    """
    if directory.exists(name):
        return True
    table, key = name.partition("/")[0], get_file_key(name)
    record = read_merge_record(directory, table)
    has_rows = "row" in rows.column_names and len(rows) > 0
    # Workers write rows in any order, so a merged range of their keys may lack this file.
    is_merged = (
        record is not None
        and key <= record["max_key"]
        and (not has_rows or _has_first_row(directory, table, key, rows))
    )
    return is_merged or (
        (expiry := read_expiry(directory)) is not None and key < expiry.get_min_key(table)
    )


def _has_first_row(directory: RunDirectory, table: str, key: str, rows: pa.Table) -> bool:
    values = {"row": rows["row"][0].as_py()}
    if "time" in rows.column_names:
        values["time"] = to_raw_times(rows["time"][:1])[0]

    def has_row(group: RowGroup) -> bool:
        for column, value in values.items():
            low, high = group.get_bounds(column)
            if not low <= value <= high:
                return False
        return values["row"] in group.read_rows(["row"])["row"].to_numpy()

    def search_files(files: list[TableFile]) -> bool:
        candidates = [file for file in files if file.first_key <= key <= file.last_key]
        return any(map(has_row, iterate_row_groups(candidates)))

    return query_table(directory, table, search_files)
