"""The CSV format: delimited text in files, or one row in each message."""

import re
from collections.abc import Sequence
from functools import partial
from typing import override

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftgrid.arrays import Bools, Ints
from driftgrid.errors import ConfigurationError, InputError
from driftgrid.formats.base import ColumnUses
from driftgrid.formats.batch import Batch
from driftgrid.formats.buffers import from_bytes, from_numpy, to_bools
from driftgrid.formats.casting.columns import ABSENT_COLUMN_REASON, reject_records
from driftgrid.formats.casting.values import cast_to_text
from driftgrid.formats.csv.dialect import detect_dialect
from driftgrid.formats.csv.fields import get_table_width, split_fields
from driftgrid.formats.csv.headers import HEADER_SEARCH_LINES, build_column_names, locate_header
from driftgrid.formats.csv.layout import detect_layout
from driftgrid.formats.csv.parsing import parse_csv, parse_regular_text
from driftgrid.formats.input_format import InputFormat
from driftgrid.formats.records import CsvDialect, split_lines
from driftgrid.formats.text_files import HEAD_RECORDS, read_head
from driftgrid.formats.text_format import TextFormat
from driftgrid.state.splits import Split

_TOTALS_LABEL = re.compile(rb'(?i)[,;\t" ]*((?:grand )?(?:totals?|sum|summe|gesamt)):?[" ]*[,;\t]')


class CsvFormat(TextFormat):
    """CSV has no signature and matches no input: it applies as the default of `input.format`."""

    extensions = ("csv", "tsv")

    @override
    def matches_files(self, paths: Sequence[str], input_format: InputFormat) -> bool:
        return False

    @override
    def matches_messages(self, messages: Sequence[bytes]) -> bool:
        return False

    @override
    def get_dialect(self, input_format: InputFormat) -> CsvDialect:
        return CsvDialect.from_format(input_format)

    @override
    def suggests_decimal_comma(self, input_format: InputFormat) -> bool:
        return input_format.delimiter == ";"

    @override
    def detect_text_columns(
        self, path: str, paths: Sequence[str], input_format: InputFormat, uses: ColumnUses
    ) -> InputFormat:
        head = read_head(path, input_format.encoding, self.get_dialect(input_format))[0]
        return detect_layout(head, input_format, uses.named_columns)

    @override
    def detect_message_columns(
        self, messages: Sequence[bytes], input_format: InputFormat
    ) -> InputFormat:
        """Messages have no header, so the names are `input.columns` or generated ones."""
        is_invalid = cast_to_text(pa.array(messages, pa.binary()))[1]
        if is_invalid is not None and is_invalid.mean() > 0.5:
            raise InputError(
                "The messages are not UTF-8 text. Driftgrid reads JSON and CSV, not Avro or "
                "Protobuf; for text in another encoding, add --set input.encoding=NAME."
            )
        head = messages[:HEAD_RECORDS]
        input_format = detect_dialect(b"\n".join(head), input_format).replace(header=False)
        width = get_table_width(split_fields(pa.array(head, pa.binary()), input_format))
        columns = input_format.columns or build_column_names([""] * width)
        if len(columns) != width:
            raise ConfigurationError(
                f"input.columns names {len(columns)} columns, and the messages have {width}."
            )
        return input_format.replace(columns=columns)

    @override
    def locate_first_record(
        self, head: bytes, input_format: InputFormat
    ) -> tuple[int, list[str] | None]:
        offsets, is_record = split_lines(head, self.get_dialect(input_format))
        indices = np.flatnonzero(is_record)[: input_format.skip + HEADER_SEARCH_LINES]
        lines = split_fields(from_bytes(head, offsets).take(from_numpy(indices)), input_format)
        first_record, fields = locate_header(lines, input_format)
        has_records = first_record < len(indices)
        return int(offsets[indices[first_record]]) if has_records else len(head), fields

    @override
    def separate_footer(self, splits: list[Split], last_block: bytes) -> list[Split]:
        """Move a spreadsheet's final row of totals to a rejected split."""
        start = last_block.rstrip(b"\r\n\t ,;").rfind(b"\n") + 1
        label = _TOTALS_LABEL.match(last_block, start)
        has_unbalanced_quote = last_block.count(b'"', start) % 2
        if not label or not start or label[1] in last_block[:start] or has_unbalanced_quote:
            return splits
        *data_splits, last = splits
        offset, row = last.cuts[-1][0] + start, last.first_row + last.row_count - 1
        if last.row_count > 1:
            data_splits.append(last._replace(row_count=last.row_count - 1, end=offset))
        footer = Split(last.path, row, 1, start=offset, end=last.end, cuts=[[offset, 0]])
        return [*data_splits, footer._replace(error="the row holds totals")]

    @override
    def parse_text(
        self, text: bytes, rows: Ints, input_format: InputFormat, columns: list[str], split: Split
    ) -> Batch:
        fields = split.fields or input_format.columns
        if split.is_regular and {*columns} <= {*fields}:
            get_records = partial(self.extract_records, text, len(rows), split.path, input_format)
            batch = parse_regular_text(text, rows, get_records, input_format, fields, columns)
            if batch is not None:
                return batch
        return super().parse_text(text, rows, input_format, columns, split)

    @override
    def parse_records(
        self,
        records: pa.Array,
        rows: Ints,
        input_format: InputFormat,
        columns: list[str],
        split: Split | None = None,
    ) -> Batch:
        if split is None:
            return parse_csv(records, rows, input_format, input_format.columns, columns)
        fields = split.fields or input_format.columns
        absent_columns = input_format.find_required_absent(columns, {*fields})
        if absent_columns or split.error:
            reason = split.error or ABSENT_COLUMN_REASON.format(absent_columns[0])
            return reject_records(records.to_pylist(), rows, reason, input_format, columns)
        return parse_csv(records, rows, input_format, fields, columns)

    @override
    def find_empty_messages(self, messages: pa.Array) -> Bools:
        is_empty = super().find_empty_messages(messages)
        for line_break in "\n\r":  # Arrow would skip a message of only line breaks
            is_empty |= to_bools(pc.starts_with(messages, line_break))
        return is_empty
