"""The base class of the line-oriented formats, which splits files at record boundaries.

A split consists of blocks. `Split.cuts` holds the byte offset of each block and the number of the
split's rows before it, so that a sample reads only the blocks that it needs.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby, pairwise
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftgrid.arrays import Bools, Ints
from driftgrid.config.limits import MAX_LINE_BYTES, check_line_length
from driftgrid.errors import InputError
from driftgrid.formats.base import ColumnUses, MessageFormat
from driftgrid.formats.batch import Batch
from driftgrid.formats.buffers import from_numpy, to_bools, to_ints
from driftgrid.formats.files import SPLIT_BYTES, SPLIT_ROWS, sample_splits
from driftgrid.formats.input_format import InputFormat
from driftgrid.formats.records import CsvDialect, count_records, split_records
from driftgrid.formats.sampling import count_rows, get_detection_sample_rows, select_sample_rows
from driftgrid.formats.streams import (
    FileVersion,
    get_file_version,
    is_seekable,
    open_text,
    read_byte_ranges,
    translate_read_errors,
)
from driftgrid.formats.text_files import find_first_text_file, read_head
from driftgrid.state.splits import Split

BLOCK_BYTES = 1 << 18  # fits in the CPU cache
_MAX_BLOCKS_PER_BATCH = 24


class TextFormat(MessageFormat):
    """A format with one record on each line of a file, or in each message."""

    has_native_types: ClassVar[bool] = False

    @abstractmethod
    def get_dialect(self, input_format: InputFormat) -> CsvDialect:
        """Return the special characters that determine where a record ends."""

    @abstractmethod
    def detect_text_columns(
        self, path: str, paths: Sequence[str], input_format: InputFormat, uses: ColumnUses
    ) -> InputFormat:
        """Implement `detect_columns`. `path` is the first non-blank file of `paths`."""

    @abstractmethod
    def parse_records(
        self,
        records: pa.Array,
        rows: Ints,
        input_format: InputFormat,
        columns: list[str],
        split: Split | None = None,
    ) -> Batch:
        """Parse records that end with a line break. `split` is None for messages."""

    def locate_first_record(
        self, head: bytes, input_format: InputFormat
    ) -> tuple[int, list[str] | None]:
        """Return the offset of the first data record in `head`, and the file's `Split.fields`."""
        return 0, None

    def separate_footer(self, splits: list[Split], last_block: bytes) -> list[Split]:
        """Return the splits of a file, with any trailing non-data record in a rejected split."""
        return splits

    def parse_text(
        self, text: bytes, rows: Ints, input_format: InputFormat, columns: list[str], split: Split
    ) -> Batch:
        """Parse consecutive blocks of `split`, whose row numbers are `rows`."""
        records = self.extract_records(text, len(rows), split.path, input_format)
        return self.parse_records(records, rows, input_format, columns, split)

    def detect_columns(
        self, paths: Sequence[str], input_format: InputFormat, uses: ColumnUses
    ) -> InputFormat:
        if input_format.is_complete:
            return input_format
        path = find_first_text_file(paths, input_format.encoding).path
        return self.detect_text_columns(path, paths, input_format, uses)

    def split_file(
        self, path: str, input_format: InputFormat, time_column: str | None
    ) -> list[Split]:
        dialect, encoding = self.get_dialect(input_format), input_format.encoding
        head, bom_length = read_head(path, encoding, dialect)
        offset, fields = self.locate_first_record(head, input_format)
        version, start = get_file_version(path), bom_length + offset
        splits = _scan_file(version, encoding, dialect, start, SPLIT_BYTES, self.separate_footer)
        return [split._replace(fields=fields) for split in splits]

    def read_split(
        self, split: Split, input_format: InputFormat, columns: list[str]
    ) -> Iterator[Batch]:
        batch_count = math.ceil(len(split.cuts) / _MAX_BLOCKS_PER_BATCH)
        step = math.ceil(len(split.cuts) / batch_count)
        offsets, row_offsets = zip(*split.cuts[::step], (split.end, split.row_count), strict=True)
        texts = read_byte_ranges(split.path, input_format.encoding, [*pairwise(offsets)])
        for text, (start, end) in zip(texts, pairwise(row_offsets), strict=True):
            rows = np.arange(split.first_row + start, split.first_row + end)
            yield self.parse_text(text, rows, input_format, columns, split)

    def read_sample(
        self, splits: Sequence[Split], input_format: InputFormat, columns: list[str], size: int
    ) -> Iterator[Batch]:
        """Parse the records of consecutive splits together if their `fields` and `error` match."""
        selection = select_sample_rows(splits, size)
        for _, items in groupby(selection, lambda item: (item[0].fields, item[0].error)):
            group = [*items]
            records = pa.concat_arrays([self.read_records(*item, input_format) for item in group])
            rows = np.concatenate([split_rows for _, split_rows in group])
            yield self.parse_records(records, rows, input_format, columns, group[0][0])

    def read_inference_sample(
        self, paths: Sequence[str], splits: Sequence[Split], input_format: InputFormat, size: int
    ) -> pa.Table:
        splits = select_detection_splits(paths[0], splits, input_format.encoding)
        size = min(size, count_detection_rows(splits))
        return sample_splits(splits, input_format, None, size).table

    def read_first_records(
        self, split: Split, input_format: InputFormat, count: int
    ) -> list[bytes]:
        rows = split.first_row + np.arange(min(count, split.row_count))
        return [text.rstrip() for text in self.read_records(split, rows, input_format).to_pylist()]

    def find_empty_messages(self, messages: pa.Array) -> Bools:
        lengths = to_ints(pc.binary_length(messages))
        is_empty: Bools = lengths == 0
        if (lengths <= len(b"\r\n")).any():
            is_empty |= to_bools(pc.match_substring_regex(messages, r"^\s*$"))
        return is_empty

    def parse_messages(
        self, messages: pa.Array, rows: Ints, input_format: InputFormat, columns: list[str]
    ) -> Batch:
        # No message is longer than MAX_LINE_BYTES, so this appends the line break.
        records = pc.binary_replace_slice(messages, MAX_LINE_BYTES, MAX_LINE_BYTES, "\n")
        return self.parse_records(records, rows, input_format, columns)

    def read_records(self, split: Split, rows: Ints, input_format: InputFormat) -> pa.Array:
        """Return the records with the row numbers `rows`, reading only their blocks."""
        offsets, row_offsets = np.array([*split.cuts, (split.end, split.row_count)]).T
        indices = rows - split.first_row
        indices_by_block = np.split(indices, np.searchsorted(indices, row_offsets[1:-1]))
        blocks = [block for block, selected in enumerate(indices_by_block) if len(selected)]
        ranges = [(int(offsets[block]), int(offsets[block + 1])) for block in blocks]
        texts = read_byte_ranges(split.path, input_format.encoding, ranges)
        arrays = []
        for text, block in zip(texts, blocks, strict=True):
            record_count = row_offsets[block + 1] - row_offsets[block]
            records = self.extract_records(text, record_count, split.path, input_format)
            arrays.append(records.take(from_numpy(indices_by_block[block] - row_offsets[block])))
        return pa.concat_arrays(arrays)

    def extract_records(
        self, text: bytes, expected_count: int, path: str, input_format: InputFormat
    ) -> pa.Array:
        """Return the records of `text`. Raise `InputError` unless there are `expected_count`."""
        terminated = text if text.endswith((b"\n", b"\r")) else text + b"\n"
        records = split_records(terminated, self.get_dialect(input_format))
        if len(records) != expected_count:
            raise InputError(f"{path} changed while it was being read. Start the run again.")
        return records


def select_detection_splits(path: str, splits: Sequence[Split], encoding: str) -> Sequence[Split]:
    """Return only the first split if reading the last would require decoding all of `path`."""
    return splits if is_seekable(path, encoding) else splits[:1]


def count_detection_rows(splits: Sequence[Split]) -> int:
    byte_count = sum(split.end - split.start for split in splits)
    return get_detection_sample_rows(byte_count, count_rows(splits))


@lru_cache(maxsize=4096)  # detection, sampling and the run all request the same splits
def _scan_file(
    version: FileVersion,
    encoding: str,
    dialect: CsvDialect,
    start: int,
    split_bytes: int,
    separate_footer: Callable[[list[Split], bytes], list[Split]],
) -> list[Split]:
    path = version.path
    splits: list[Split] = []
    blocks: list[list[int]] = []
    last_block = remainder = b""
    offset, first_row, row_count = start, 0, 0
    is_regular, is_final = True, False
    with translate_read_errors(path), open_text(path, encoding) as stream:
        stream.read(start)
        while not is_final:
            chunk = stream.read(max(BLOCK_BYTES, len(remainder) // 4))
            text, is_final = remainder + chunk, not chunk
            count = count_records(text, dialect, is_final)
            remainder = text[count.consumed_bytes :]
            check_line_length(len(remainder), path)
            if count.record_count:
                blocks.append([offset, row_count])
                last_block = text
            offset += count.consumed_bytes
            row_count += count.record_count
            is_regular = is_regular and count.is_regular
            if row_count and (
                is_final or row_count >= SPLIT_ROWS or offset - blocks[0][0] >= split_bytes
            ):
                split = Split(path, first_row, row_count, start=blocks[0][0], end=offset)
                splits.append(split._replace(cuts=blocks, is_regular=is_regular))
                blocks, first_row, row_count, is_regular = [], first_row + row_count, 0, True
    return separate_footer(splits, last_block)
