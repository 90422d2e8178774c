"""Rows that wait on disk for the snapshots that will score and label them."""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from driftgrid.arrays import Ints
from driftgrid.config.spec import Spec
from driftgrid.formats.batch import Batch
from driftgrid.formats.casting.dictionaries import decode_dictionary
from driftgrid.pipeline.added_columns import complete_added_columns
from driftgrid.pipeline.table_columns import concat_tables
from driftgrid.state.spools import Purpose, SpoolRange
from driftgrid.storage.commit_log import SPOOL_DIRECTORY, WORK_DIRECTORY
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.spec_file import SPEC_FILE

_START_FILE = f"{WORK_DIRECTORY}/attempt"
# In seconds. No reader starts this long before the rest of its job.
_MAX_START_DELAY = 3600.0
_ROWS_PER_BATCH = 1 << 19


def write_spool(
    directory: RunDirectory, name: str, batch: Batch, run_edges: Ints, period_indices: Ints
) -> None:
    """Write an Arrow IPC file with one record batch for each period.

    The rows from `run_edges[i]` to `run_edges[i + 1]` belong to `period_indices[i]`.
    """
    table = batch.table.append_column("row", pa.array(batch.rows))
    run_lengths = np.diff(run_edges)
    if (np.diff(period_indices) < 0).any():
        # A stable sort of narrow integers is a radix sort.
        sort_keys = period_indices.astype(np.min_scalar_type(period_indices.max()))
        table = table.take(np.argsort(np.repeat(sort_keys, run_lengths), kind="stable"))
    records = table.unify_dictionaries().combine_chunks().to_batches()[0]
    stops = np.cumsum(np.bincount(period_indices, run_lengths), dtype=np.int64).tolist()

    def write_batches(file: pa.NativeFile) -> None:
        with pa.ipc.new_file(file, records.schema) as writer:
            for start, stop in pairwise([0, *stops]):
                writer.write_batch(records.slice(start, stop - start))

    directory.write_file(f"{SPOOL_DIRECTORY}/{name}", write_batches)


def list_earlier_spools(directory: RunDirectory) -> set[str]:
    """The spools of earlier attempts, as far as they can be told from this one's. Call it first.

    Each launch saves the spec again, but a restart within Flink leaves no such mark.
    """
    if not (entries := directory.list_files(SPOOL_DIRECTORY)):
        return set()
    directory.write_bytes(_START_FILE, b"")  # to read the storage's clock, and not this machine's
    launch_time, start_time = (
        directory.get_modification_time(name) or 0.0
        for name in (f"{WORK_DIRECTORY}/{SPEC_FILE}", _START_FILE)
    )
    max_time = max(launch_time, start_time - _MAX_START_DELAY)
    return {e.name.rpartition("/")[2] for e in entries if e.modification_time < max_time}


def read_spooled_batches(
    directory: RunDirectory, spec: Spec, ranges: Sequence[SpoolRange], columns: Collection[str]
) -> Iterator[tuple[Batch, list[str]]]:
    """Concatenate small ranges. Each batch comes with the files that are not needed after it."""
    buffer: list[Batch] = []
    finished_names, row_count, selected = [], 0, {*columns}
    for count, (name, row_offset, start, stop, purposes) in enumerate(ranges, 1):
        batch, is_last_range = _read_spool(directory, name, start, stop)
        # The rows may have been read with the columns of another plan.
        table = batch.table.select([key for key in batch.table.column_names if key in selected])
        buffer.append(Batch(complete_added_columns(spec, table), batch.rows + row_offset))
        if is_last_range and not purposes & Purpose.RETAIN:
            finished_names.append(name)
        if (row_count := row_count + len(batch.rows)) >= _ROWS_PER_BATCH or count == len(ranges):
            yield _concat_batches(buffer), finished_names
            buffer, finished_names, row_count = [], [], 0


def _concat_batches(batches: Sequence[Batch]) -> Batch:
    tables = [batch.table for batch in batches]
    if any(table.schema != tables[0].schema for table in tables):
        tables = [pa.table([*map(decode_dictionary, t.columns)], t.column_names) for t in tables]
    return Batch(concat_tables(tables), np.concatenate([batch.rows for batch in batches]))


def _read_spool(directory: RunDirectory, name: str, start: int, stop: int) -> tuple[Batch, bool]:
    """Return the record batches from `start` to `stop`, and whether they end the file."""
    with directory.open_file(f"{SPOOL_DIRECTORY}/{name}") as file:
        reader = pa.ipc.open_file(file)
        table = pa.Table.from_batches([reader.get_batch(index) for index in range(start, stop)])
    row_column = table.num_columns - 1
    batch = Batch(table.remove_column(row_column), table.column(row_column).to_numpy())
    return batch, stop == reader.num_record_batches
