"""Parsing CSV records into typed columns with Arrow, after rejecting the malformed ones."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from driftgrid.arrays import Bools, Ints
from driftgrid.formats.batch import Batch, add_rejected, build_rejected_table
from driftgrid.formats.buffers import from_numpy, keep_where, to_bytes
from driftgrid.formats.casting.columns import cast_columns, create_empty_batch
from driftgrid.formats.casting.numbers import MISSING_NUMBER_TOKENS, match_regex
from driftgrid.formats.input_format import InputFormat
from driftgrid.formats.records import MULTIPLE_LINES, UNCLOSED_QUOTE, CsvDialect, count_fields

_TEXT_TYPE = pa.dictionary(pa.int32(), pa.binary())
_REJECTION_REASONS = {
    UNCLOSED_QUOTE: "a quote is not closed",
    MULTIPLE_LINES: "the message has several lines",
}
_ARROW_BLOCK_BYTES = 1 << 20
# Each distinct count of trailing empty fields costs one regex pass.
_MAX_TRIM_PASSES = 16
_MAX_REGEX_REPETITIONS = 1000  # RE2's limit


def parse_regular_text(
    text: bytes,
    rows: Ints,
    get_records: Callable[[], pa.Array],
    input_format: InputFormat,
    fields: list[str],
    columns: list[str],
) -> Batch | None:
    """The fast path, for text without empty rows or unbalanced quotes. None if Arrow fails."""
    if input_format.delimiter == " " or input_format.escape:
        return None
    table = _read_with_arrow(text, input_format, fields, columns, convert_numbers=True)
    if table is None or len(table) != len(rows):
        return None
    return cast_columns(table, rows, input_format, get_records)


def parse_csv(
    records: pa.Array, rows: Ints, input_format: InputFormat, fields: list[str], columns: list[str]
) -> Batch:
    """Parse records that end with a line break, which the last record of a file may lack.

    `fields` names all fields of a record, and `columns` those to return.
    """
    dialect = CsvDialect.from_format(input_format)
    normalized = normalize_records(records, input_format)
    counts = count_fields(normalized, dialect)
    if (counts > len(fields)).any():
        normalized = _trim_empty_fields(normalized, counts - len(fields), input_format.delimiter)
        counts = count_fields(normalized, dialect)
    is_malformed = counts != len(fields)
    reasons = [
        _REJECTION_REASONS.get(count)
        or f"the row has too {'few' if count < len(fields) else 'many'} fields"
        for count in counts[is_malformed].tolist()
    ]
    malformed_records = records.filter(from_numpy(is_malformed)).to_pylist()
    rejected = build_rejected_table(rows[is_malformed], reasons, malformed_records)
    if is_malformed.all():
        return create_empty_batch(input_format, columns)._replace(rejected=rejected)
    valid_mask = from_numpy(~is_malformed)
    text = pa.py_buffer(to_bytes(normalized.filter(valid_mask) if reasons else normalized)[0])
    table = _read_with_arrow(text, input_format, fields, columns, convert_numbers=True)
    if table is None:
        table = _read_with_arrow(text, input_format, fields, columns, convert_numbers=False)
    batch = cast_columns(
        table, rows[~is_malformed], input_format, lambda: records.filter(valid_mask)
    )
    return add_rejected(batch, rejected)


def normalize_records(records: pa.Array, input_format: InputFormat) -> pa.Array:
    """Rewrite what Arrow would misparse: aligned columns, spaces before quotes, and escapes."""
    delimiter, quote, escape = input_format.delimiter, input_format.quote, input_format.escape
    quote_regex, escape_regex = re.escape(quote), re.escape(escape)
    quoted_field = f"{quote_regex}[^{quote_regex}]*{quote_regex}" if quote else "$^"
    if escape and quote:
        # A NUL tags each escape sequence, to distinguish an escaped quote from a closing quote
        # that follows an escaped escape character.
        pattern = f"{escape_regex}({escape_regex})|({escape_regex}{quote_regex})"
        tagged = pc.replace_substring_regex(records, pattern, "\\1\\2\0")
        doubled = pc.replace_substring(tagged, f"{escape}{quote}\0", quote * 2)
        records = pc.replace_substring(doubled, "\0", "")
    if delimiter == " ":
        records = pc.replace_substring_regex(records, r"^[ \t]+|[ \t]+(\r?\n|$)", r"\1")
        return pc.replace_substring_regex(records, f"({quoted_field})|( )[ \t]*", r"\1\2")
    if quote and f" {quote}".encode() in to_bytes(records)[0].tobytes():
        pattern = f"(^|{re.escape(delimiter)}) *((?:{quoted_field})+)"
        return pc.replace_substring_regex(records, pattern, r"\1\2")
    return records


def _trim_empty_fields(records: pa.Array, excess_counts: Ints, delimiter: str) -> pa.Array:
    """Remove the last `excess_counts` fields of each record, if they are all empty."""
    for count in np.unique(excess_counts[excess_counts > 0])[:_MAX_TRIM_PASSES].tolist():
        repetitions = min(count, _MAX_REGEX_REPETITIONS)
        pattern = rf"(?:{re.escape(delimiter)} *){{{repetitions}}}(\r\n|\n|\r|)$"
        is_trimmed: Bools = (excess_counts == count) & match_regex(records, pattern)
        trimmed = pc.replace_substring_regex(keep_where(records, is_trimmed), pattern, r"\1")
        records = pc.coalesce(trimmed, records)
    return records


def _read_with_arrow(
    text: bytes | pa.Buffer,
    input_format: InputFormat,
    fields: list[str],
    columns: list[str],
    convert_numbers: bool,
) -> pa.Table | None:
    """With `convert_numbers`, Arrow also parses the numeric columns, and a failure returns None."""
    arrow_types = {}
    for name in columns:
        column_type = input_format.types.get(name, "text")
        has_default_decimal = input_format.get_decimal_separator(name) == input_format.decimal
        if convert_numbers and column_type in ("number", "epoch") and has_default_decimal:
            arrow_types[name] = pa.float64()
        elif convert_numbers and column_type == "integer":
            arrow_types[name] = pa.int64()
        else:
            arrow_types[name] = _TEXT_TYPE if column_type == "text" else pa.binary()
    quote = input_format.quote
    has_quotes = bool(quote) and (not isinstance(text, bytes) or quote.encode() in text)
    is_single_block = has_quotes or not convert_numbers
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                column_names=fields,
                block_size=len(text) + 1 if is_single_block else _ARROW_BLOCK_BYTES,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=input_format.delimiter,
                quote_char=quote if has_quotes else False,
                newlines_in_values=has_quotes,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=arrow_types,
                include_columns=columns,
                include_missing_columns=True,
                null_values=[*MISSING_NUMBER_TOKENS, *input_format.missing],
                decimal_point=input_format.decimal,
            ),
        )
    except pa.ArrowInvalid:
        if convert_numbers:
            return None
        raise
