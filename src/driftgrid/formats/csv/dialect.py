"""Detection of the delimiter, quote and escape characters, starting from DuckDB's sniffer."""

import re
import tempfile
from pathlib import Path

from driftgrid.errors import InputError
from driftgrid.formats.csv.fields import Lines, get_table_width, split_head
from driftgrid.formats.input_format import InputFormat
from driftgrid.formats.records import CsvDialect, split_records
from driftgrid.formats.text_files import HEAD_RECORDS

_DELIMITER_CANDIDATES = (";", "\t", "|", ",", " ")
_NUMBER = re.compile(r"(?i)[-+]?[\d.,]+(e[-+]?\d+)?")
_VECTOR = re.compile(rb"\[(?:[-+\d.eE, ]|nan|NaN|null|None)+\]")
_EXCEL_DELIMITER_LINE = re.compile(rb'"?sep=([!-~\t])"?')
# More text than this slows the sniffer without improving its result.
_MAX_SNIFFED_BYTES = 100_000
_MIN_SNIFFED_LINES = 3


def detect_dialect(head: bytes, input_format: InputFormat) -> InputFormat:
    """Set the characters that the user has not set. A configured delimiter disables detection."""
    if "delimiter" in input_format.model_fields_set:
        return input_format
    # The commas and spaces inside a vector are no evidence of the delimiter.
    masked_head = _VECTOR.sub(b"0", head)
    detected = _detect_characters(masked_head, input_format)
    if masked_head == head:
        return detected
    width = get_table_width(split_head(masked_head, detected))
    if width == get_table_width(split_head(head, detected)):
        return detected
    if width == 1:
        return detected.replace(delimiter=";")
    raise InputError(
        f"The rows have unquoted vectors that contain the delimiter '{detected.delimiter}'. "
        'Quote each vector, as in "[0.1, 0.2]", or save the table with tabs or semicolons.'
    )


def _detect_characters(head: bytes, input_format: InputFormat) -> InputFormat:
    configured_keys = input_format.model_fields_set & {*CsvDialect._fields}
    configured = input_format.model_dump(include=configured_keys)
    sniffed = input_format.replace(**_sniff_dialect(head) | configured)
    if _is_comma_separated(head, sniffed):
        return sniffed.replace(delimiter=",")
    # Decimal commas give field counts as consistent as the real delimiter's, and DuckDB does not
    # try the space.
    sniffed_width = get_table_width(split_head(head, sniffed))
    for delimiter in _DELIMITER_CANDIDATES:
        if delimiter == sniffed.delimiter and sniffed_width > 1:
            break
        candidate = sniffed.replace(delimiter=delimiter)
        if delimiter.encode() in head and _is_plausible_delimiter(
            split_head(head, candidate), delimiter, sniffed_width
        ):
            return candidate
    return sniffed


def _is_comma_separated(head: bytes, input_format: InputFormat) -> bool:
    """Return whether commas give all lines one width, and the first has no other delimiter."""
    lines = split_head(head, input_format.replace(delimiter=","))
    is_consistent = len({*map(len, lines)}) == 1 and len(lines[0]) > 1
    return is_consistent and not re.search(r"[;\t|]", "".join(lines[0]))


def _is_plausible_delimiter(lines: Lines, delimiter: str, sniffed_width: int) -> bool:
    """Return whether most `lines`, which are split at `delimiter`, have one width above 1.

    A space, or a delimiter that competes with the sniffed one, must also yield numeric fields.
    """
    width = get_table_width(lines)
    consistent_lines = [line for line in lines if len(line) == width]
    if width < 2 or 2 * len(consistent_lines) < len(lines):
        return False
    if sniffed_width > 1 or delimiter == " ":
        fields = consistent_lines[-1]
        number_count = sum(bool(_NUMBER.fullmatch(field)) for field in fields)
        has_comma_separated_field = any(
            field.count(",") > 1 and "." in field and " " not in field for field in fields
        )
        return number_count >= (2 if delimiter == " " else 1) and not has_comma_separated_field
    return True


def _sniff_dialect(head: bytes) -> dict[str, str]:
    import duckdb

    records = split_records(head, CsvDialect.from_format(InputFormat()))[:HEAD_RECORDS]
    lines = [record.rstrip(b"\r\n") for record in records.to_pylist()]
    if lines and (declaration := _EXCEL_DELIMITER_LINE.fullmatch(lines[0])):
        return {"delimiter": declaration[1].decode()}
    line_count = max(_MIN_SNIFFED_LINES, _MAX_SNIFFED_BYTES // max(map(len, lines), default=1))
    body = lines[len(lines) // 3 :][:line_count]  # the first third may contain a preamble
    with (
        tempfile.TemporaryDirectory() as directory,
        duckdb.connect(config={"threads": 1}) as connection,
    ):
        path = Path(directory, "head.csv")
        path.write_bytes(b"\n".join([*body, b""]))
        escaped_path = str(path).replace("'", "''")
        try:
            [(delimiter, quote, escape)] = connection.execute(
                f"SELECT Delimiter, Quote, Escape FROM sniff_csv('{escaped_path}', "
                "all_varchar = true, ignore_errors = true, header = false)"
            ).fetchall()
        except duckdb.Error:
            return {}
    return {
        "delimiter": delimiter[0],
        "quote": "'" if quote == "'" and b'"' not in head else '"',
        "escape": "\\" if escape == "\\" else "",
    }
