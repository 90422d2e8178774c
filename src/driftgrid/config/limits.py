"""The documented limits, and the checks that enforce them."""

from driftgrid.errors import LimitExceededError

MAX_COLUMNS = 20_000  # each element of a vector counts
MAX_FILE_COLUMNS = 30_000
MAX_LINE_BYTES = 4 << 20
MAX_CATEGORIES = 50_000
MAX_SNAPSHOTS = 100_000
MAX_ROW_WEIGHT = 1e30


def check_column_count(count: int) -> None:
    if count > MAX_COLUMNS:
        raise LimitExceededError(
            f"There are {count:,} columns to cluster on, and the limit is {MAX_COLUMNS:,}. "
            "Each element of a vector counts as a column. Choose some with --columns."
        )


def check_file_column_count(count: int) -> None:
    if count > MAX_FILE_COLUMNS:
        raise LimitExceededError(
            f"The input has {count:,} columns, and the limit is {MAX_FILE_COLUMNS:,}. Each "
            "record must be a row: transpose the table, or save fewer columns."
        )


def check_line_length(length: int, path: str) -> None:
    if length > MAX_LINE_BYTES:
        raise LimitExceededError(
            f"{path} has a line longer than the limit of {MAX_LINE_BYTES >> 20} MiB. "
            "Save it as CSV or JSON Lines, with one record on each line."
        )


def check_category_count(name: str, count: int) -> None:
    if count > MAX_CATEGORIES:
        raise LimitExceededError(
            f"'{name}' has {count:,} distinct values in the sample, and the limit for a "
            f"categorical column is {MAX_CATEGORIES:,}. Omit it from --columns; "
            "--keep copies it to the labels table."
        )


def check_snapshot_count(count: float) -> None:
    if count > MAX_SNAPSHOTS:
        raise LimitExceededError(
            f"The run would take about {count:,.0f} snapshots, and the limit for a bounded "
            f"input is {MAX_SNAPSHOTS:,}. Give a longer --every."
        )
