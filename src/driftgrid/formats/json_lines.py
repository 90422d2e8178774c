"""The JSON Lines format: one object on each line, or in each message."""

from collections.abc import Iterable, Sequence
from typing import Any, override

import numpy as np
import pyarrow as pa

from driftgrid.arrays import Ints
from driftgrid.errors import InputError
from driftgrid.formats.base import ColumnUses
from driftgrid.formats.batch import Batch
from driftgrid.formats.casting.vectors import find_modal_length
from driftgrid.formats.files import split_files
from driftgrid.formats.input_format import InputFormat
from driftgrid.formats.json_parsing import are_json_objects, load_object, parse_json
from driftgrid.formats.records import LINE_DIALECT, CsvDialect
from driftgrid.formats.sampling import select_sample_rows
from driftgrid.formats.text_files import find_first_text_file
from driftgrid.formats.text_format import TextFormat, count_detection_rows, select_detection_splits
from driftgrid.state.splits import Split

_MAX_NESTING_DEPTH = 8
_PROBE_RECORDS = 32
_ELEMENT_TYPES = {int, float, str, type(None)}


class JsonLinesFormat(TextFormat):
    extensions = ("jsonl", "ndjson")
    aliases = ("json", "ndjson")

    @override
    def matches_files(self, paths: Sequence[str], input_format: InputFormat) -> bool:
        if input_format.is_complete:
            return False
        return find_first_text_file(paths, input_format.encoding).is_json_lines

    @override
    def matches_messages(self, messages: Sequence[bytes]) -> bool:
        return are_json_objects(messages)

    @override
    def get_dialect(self, input_format: InputFormat) -> CsvDialect:
        return LINE_DIALECT

    @override
    def detect_text_columns(
        self, path: str, paths: Sequence[str], input_format: InputFormat, uses: ColumnUses
    ) -> InputFormat:
        all_splits = split_files(paths, input_format)
        splits = select_detection_splits(path, all_splits, input_format.encoding)
        records = [
            record
            for split, rows in select_sample_rows(splits, count_detection_rows(splits))
            for record in self.read_records(split, rows, input_format).to_pylist()
        ]
        return self.detect_message_columns(records, input_format)

    @override
    def detect_message_columns(
        self, messages: Sequence[bytes], input_format: InputFormat
    ) -> InputFormat:
        key_paths = _find_key_paths(messages)
        if not key_paths and not input_format.columns:
            raise InputError("No record is a JSON object with a number, string or vector value.")
        nested = {name: path for name, path in key_paths.items() if len(path) > 1}
        return input_format.replace(
            columns=input_format.columns or [*key_paths],
            nested=input_format.nested or nested or None,
        )

    @override
    def find_split_columns(self, split: Split, input_format: InputFormat) -> dict[str, list[str]]:
        """Inspect the last block, since a new key continues to occur once it has appeared."""
        indices = np.linspace(split.cuts[-1][1], split.row_count - 1, _PROBE_RECORDS)
        rows = split.first_row + np.unique(indices.astype(np.int64))
        return _find_key_paths(self.read_records(split, rows, input_format).to_pylist())

    @override
    def find_message_columns(self, messages: Sequence[bytes]) -> dict[str, list[str]]:
        return _find_key_paths(messages)

    @override
    def parse_records(
        self,
        records: pa.Array,
        rows: Ints,
        input_format: InputFormat,
        columns: list[str],
        split: Split | None = None,
    ) -> Batch:
        return parse_json(records, rows, input_format, columns)


def _is_vector(elements: list[Any]) -> bool:
    """Return whether each of `elements` is null, a number, or a number in quotes."""
    if not {*map(type, elements)} <= _ELEMENT_TYPES:
        return False
    try:
        np.array(elements, dtype=np.float64)
    except (ValueError, OverflowError):
        return False
    return True


def _find_key_paths(records: Iterable[bytes]) -> dict[str, list[str]]:
    """Return the key path of each column in `records`, in order of first occurrence.

    A path that has only arrays is a column if most of them are vectors of one length.
    """
    # For each key path, the count of its non-null scalar values minus the count of its objects.
    scalar_votes: dict[tuple[str, ...], int] = {}
    scalar_paths: set[tuple[str, ...]] = set()
    array_lengths: dict[tuple[str, ...], list[int]] = {}  # 0 for an array that is not a vector

    def count_votes(parent: dict[str, Any], parent_path: tuple[str, ...]) -> None:
        for key, value in parent.items():
            path, is_object = (*parent_path, key), isinstance(value, dict)
            vote = 0
            if isinstance(value, list):
                array_lengths.setdefault(path, []).append(len(value) * _is_vector(value))
            else:
                vote = -1 if is_object else value is not None
                scalar_paths.add(path)
            scalar_votes[path] = scalar_votes.get(path, 0) + vote
            if is_object and len(parent_path) < _MAX_NESTING_DEPTH:
                count_votes(value, path)

    for record in map(load_object, records):
        if isinstance(record, dict):
            count_votes(record, ())
    return {
        ".".join(path): [*path]
        for path, votes in scalar_votes.items()
        if votes >= 0 and all(scalar_votes[path[:depth]] < 0 for depth in range(1, len(path)))
        if path in scalar_paths or find_modal_length(np.array(array_lengths[path])).is_regular
    }
