"""The result of parsing: the accepted records and the rejected ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from driftgrid.arrays import Ints
from driftgrid.formats.buffers import combine_chunks, from_numpy, to_ints
from driftgrid.storage.tables import REJECTED_SCHEMA

_EMPTY_REJECTED_TABLE = pa.Table.from_batches([], REJECTED_SCHEMA)
_MAX_REJECTED_RECORD_BYTES = 1 << 16


class Batch(NamedTuple):
    """Every record that was read is in exactly one of `table` and `rejected`."""

    table: pa.Table
    rows: Ints  # the row number of each record of `table`, from 0, in input order
    rejected: pa.Table = _EMPTY_REJECTED_TABLE

    @property
    def size(self) -> int:
        """The number of records, including the rejected ones."""
        return len(self.rows) + len(self.rejected)


def build_rejected_table(
    rows: Ints, reasons: Sequence[str], records: Sequence[bytes | None]
) -> pa.Table:
    if not len(rows):
        return _EMPTY_REJECTED_TABLE
    truncated = ((record or b"")[:_MAX_REJECTED_RECORD_BYTES] for record in records)
    texts = [record.decode(errors="backslashreplace").rstrip("\r\n") for record in truncated]
    return pa.table([rows, reasons, texts], schema=REJECTED_SCHEMA)


def add_rejected(batch: Batch, rejected: pa.Table) -> Batch:
    if not len(rejected):
        return batch
    return batch._replace(rejected=pa.concat_tables([batch.rejected, rejected]).sort_by("row"))


def to_batch(table: pa.Table, first_row: int = 0) -> Batch:
    """Number the rows of `table` consecutively from `first_row`."""
    return Batch(table, np.arange(first_row, first_row + len(table)))


def select_rows(batch: Batch, rows: Ints) -> Batch:
    """Return the records of `batch`, accepted or rejected, whose row numbers are in `rows`."""
    is_selected = np.isin(batch.rows, rows)
    rejected_rows = to_ints(combine_chunks(batch.rejected["row"]))
    return Batch(
        batch.table.filter(from_numpy(is_selected)),
        batch.rows[is_selected],
        batch.rejected.filter(from_numpy(np.isin(rejected_rows, rows))),
    )


def slice_rows(batch: Batch, start: int, stop: int) -> Batch:
    """Return the records of `batch` whose row numbers are in the range from `start` to `stop`."""
    first, last = batch.rows.searchsorted([start, stop])
    rejected = batch.rejected
    if len(rejected):
        rows = to_ints(combine_chunks(rejected["row"]))
        rejected = rejected.filter(from_numpy((rows >= start) & (rows < stop)))
    return Batch(batch.table[first:last], batch.rows[first:last], rejected)


def concat_batches(batches: Sequence[Batch]) -> Batch:
    """Concatenate one or more batches. Differing column types are promoted to the wider one."""
    if len(batches) == 1:
        return batches[0]
    tables = [batch.table for batch in batches if len(batch.rows)] or [batches[0].table]
    return Batch(
        pa.concat_tables(tables, promote_options="permissive"),
        np.concatenate([batch.rows for batch in batches]),
        pa.concat_tables([batch.rejected for batch in batches]),
    )
