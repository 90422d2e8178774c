"""The files of a table, which a merge may replace at any time.

A file is named after its key: a snapshot number, a row number, or both. A merged file is named
`FIRST_LAST_ID`, after its range of keys. No name is ever reused for other rows.

A merge stages its output, and commits by writing the table's `MergeRecord`. Then it deletes its
inputs, and only then moves the output into the table. A program that lists the table and opens what
it listed therefore never reads a row twice: if it lists both, the input is gone. The readers here
also follow the record, so they miss no row either.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypedDict

import pyarrow as pa
import pyarrow.parquet as pq

from driftgrid.storage.run_directory import RunDirectory

MERGES_DIRECTORY = ".work/merges"
# A query opens this many of the newest files first, since an open file outlives its deletion.
_MAX_OPEN_FILE_COUNT = 128
_MAX_QUERY_ATTEMPTS = 100


class MergeRecord(TypedDict):
    """A table's latest merge."""

    inputs: list[str]
    output: str
    max_key: str  # of all the table's merges


class RowGroup(NamedTuple):
    file: "TableFile"
    parquet: pq.ParquetFile
    position: int  # its index in the file

    @property
    def row_count(self) -> int:
        return int(self.parquet.metadata.row_group(self.position).num_rows)

    def read_rows(self, columns: Sequence[str] | None = None) -> pa.Table:
        with self.file.directory.report_corruption(self.file.name):
            return self.parquet.read_row_group(self.position, columns, use_threads=False)

    def get_bounds(self, column: str) -> tuple[Any, Any]:
        """The least and the greatest stored value, which are infinite unless the file is merged.

        A timestamp is in microseconds.
        """
        metadata = self.parquet.metadata.row_group(self.position)
        chunks = map(metadata.column, range(metadata.num_columns))
        statistics = next(chunk for chunk in chunks if chunk.path_in_schema == column).statistics
        if statistics is None or not statistics.has_min_max:
            return float("-inf"), float("inf")
        return statistics.min_raw, statistics.max_raw


class TableFile:
    def __init__(self, directory: RunDirectory, name: str) -> None:
        self.directory, self.name = directory, name
        keys = get_file_key(name).split("_")
        self.first_key, self.last_key = keys[0], keys[:2][-1]
        self._handle: pa.NativeFile | None = None

    @property
    def snapshot_numbers(self) -> range:
        first, last = (int(key.partition("-")[0]) for key in (self.first_key, self.last_key))
        return range(first, last + 1)

    def hold_open(self) -> None:
        self._handle = self._open_file()

    def open_parquet(self) -> pq.ParquetFile:
        with self.directory.report_corruption(self.name):
            return pq.ParquetFile(self._handle or self._open_file())

    def list_row_groups(self) -> list[RowGroup]:
        parquet = self.open_parquet()
        return [RowGroup(self, parquet, index) for index in range(parquet.num_row_groups)]

    def _open_file(self) -> pa.NativeFile:
        for name in (self.name, get_staged_name(self.name)):
            with suppress(FileNotFoundError):
                return self.directory.open_file(name)
        # A merge may have moved the file in between.
        return self.directory.open_file(self.name)


def get_file_key(name: str) -> str:
    return name.rpartition("/")[2].removesuffix(".parquet")


def _is_table_file(name: str) -> bool:
    """Other programs may leave files in a table, such as `_SUCCESS`."""
    return name.endswith(".parquet") and get_file_key(name)[:1].isdigit()


def create_merged_name(table: str, first_key: str, last_key: str) -> str:
    return f"{table}/{first_key}_{last_key}_{uuid.uuid4().hex[:8]}.parquet"


def get_staged_name(merged_name: str) -> str:
    return f"{MERGES_DIRECTORY}/{merged_name.replace('/', '.')}"


def list_table_files(directory: RunDirectory, table: str) -> list[TableFile]:
    """The files that hold each row once, in the order of their keys."""
    record = read_merge_record(directory, table)
    while True:
        is_staged = record is not None and directory.exists(get_staged_name(record["output"]))
        # A listing may omit a file that is added meanwhile, and yet include a later one.
        newest_name = max(filter(_is_table_file, directory.list_names(table)), default="")
        names = {n for n in directory.list_names(table) if _is_table_file(n) and n <= newest_name}
        previous_record, record = record, read_merge_record(directory, table)
        if record == previous_record:
            break
    if record is not None:
        names = names.difference(record["inputs"]).union([record["output"]] * is_staged)
    return [TableFile(directory, name) for name in sorted(names)]


def query_table[Result](
    directory: RunDirectory, table: str, query: Callable[[list[TableFile]], Result]
) -> Result:
    """Call `query` with the table's files, and again if one is deleted before it is opened."""

    def attempt_query() -> Result:
        files = list_table_files(directory, table)
        for file in files[-_MAX_OPEN_FILE_COUNT:]:
            file.hold_open()
        return query(files)

    return retry_after_deletion(attempt_query)


def retry_after_deletion[Result](read: Callable[[], Result]) -> Result:
    """Call `read` again if a running job deletes a file that it has listed."""
    for _ in range(_MAX_QUERY_ATTEMPTS - 1):
        with suppress(FileNotFoundError):
            return read()
    return read()


def iterate_row_groups(files: Iterable[TableFile]) -> Iterator[RowGroup]:
    for file in files:
        yield from file.list_row_groups()


def read_merge_record(directory: RunDirectory, table: str) -> MergeRecord | None:
    record: MergeRecord | None = directory.read_json(_get_record_name(table))
    return record


def commit_merge(directory: RunDirectory, table: str, record: MergeRecord) -> None:
    """Replace the inputs by the staged output. The table's previous merge must be complete."""
    directory.write_json(_get_record_name(table), record, durable=True)
    _replace_inputs(directory, record)


def complete_merges(directory: RunDirectory) -> None:
    """Finish each committed merge. This is idempotent, and safe in two processes at once."""
    for name in directory.list_names(MERGES_DIRECTORY):
        if name.endswith(".parquet"):
            record = read_merge_record(directory, get_file_key(name).partition(".")[0])
            if record is not None and name == get_staged_name(record["output"]):
                _replace_inputs(directory, record)


def _replace_inputs(directory: RunDirectory, record: MergeRecord) -> None:
    for name in record["inputs"]:
        directory.delete_file(name)
    directory.move_file(get_staged_name(record["output"]), record["output"])


def _get_record_name(table: str) -> str:
    return f"{MERGES_DIRECTORY}/{table}.json"
