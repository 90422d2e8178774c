"""Detection and parsing of messages, such as Kafka's, that contain one record each."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftgrid.config.limits import MAX_LINE_BYTES, check_file_column_count
from driftgrid.errors import ConfigurationError, InputError
from driftgrid.formats.base import DEFAULT_COLUMN_USES, ColumnUses, MessageFormat, get_format
from driftgrid.formats.batch import Batch, add_rejected, build_rejected_table
from driftgrid.formats.buffers import Column, combine_chunks, from_numpy, is_valid, to_ints
from driftgrid.formats.input_format import InputFormat
from driftgrid.formats.registry import FORMATS
from driftgrid.formats.sampling import get_detection_sample_rows
from driftgrid.formats.type_inference import infer_types


def detect_message_format(
    messages: Sequence[bytes | None],
    settings: dict[str, Any],
    uses: ColumnUses = DEFAULT_COLUMN_USES,
) -> InputFormat:
    """Detect the keys that `settings` lacks. Only a column in use can be reported as ambiguous."""
    input_format = InputFormat.from_settings(settings)
    message_format = _get_message_format(input_format.format)
    if input_format.is_complete:
        return input_format
    values = _transcode_to_utf8(pa.array(messages, pa.large_binary()), input_format.encoding)
    non_empty = [message for message in values.to_pylist() if message and message.strip()]
    if not non_empty:
        raise InputError("There are no messages from which to detect the columns.")
    size = get_detection_sample_rows(sum(map(len, non_empty)), len(non_empty))
    sampled = non_empty[:: math.ceil(len(non_empty) / size)]
    if "format" not in settings:
        input_format = _detect_format_name(sampled, input_format)
        message_format = _get_message_format(input_format.format)
    input_format = message_format.detect_message_columns(sampled, input_format)
    check_file_column_count(len(input_format.columns))
    raw_format = message_format.disable_casting(input_format).replace(encoding="utf-8")
    return infer_types(
        parse_messages(pa.array(sampled, pa.binary()), raw_format, input_format.columns).table,
        input_format,
        uses,
        lambda name: [parse_messages(values, raw_format, [name]).table[name]],
    )


def parse_messages(values: Column, input_format: InputFormat, columns: list[str]) -> Batch:
    """Return a batch whose row numbers are indices into `values`. A null is a tombstone."""
    message_format = _get_message_format(input_format.format)
    messages = combine_chunks(values).cast(pa.large_binary())
    messages = _transcode_to_utf8(messages, input_format.encoding)
    is_too_long = to_ints(pc.binary_length(messages)) > MAX_LINE_BYTES
    error_masks = {
        "the message is a tombstone": ~is_valid(messages),
        "the message is empty": message_format.find_empty_messages(messages),
        f"the message is longer than {MAX_LINE_BYTES >> 20} MiB": is_too_long,
    }
    error_codes = np.select([*error_masks.values()], range(len(error_masks)), -1)
    valid_rows, invalid_rows = np.flatnonzero(error_codes < 0), np.flatnonzero(error_codes >= 0)
    valid_messages = messages.take(from_numpy(valid_rows)) if len(invalid_rows) else messages
    batch = message_format.parse_messages(valid_messages, valid_rows, input_format, columns)
    reasons = [[*error_masks][code] for code in error_codes[invalid_rows]]
    records = messages.take(from_numpy(invalid_rows)).to_pylist()
    return add_rejected(batch, build_rejected_table(invalid_rows, reasons, records))


def _list_message_formats() -> list[str]:
    return [name for name in FORMATS if isinstance(get_format(name), MessageFormat)]


def _get_message_format(name: str) -> MessageFormat:
    if isinstance(message_format := get_format(name), MessageFormat):
        return message_format
    supported = " or ".join(_list_message_formats())
    raise ConfigurationError(f"input.format: messages must be {supported}, not {name}.")


def _detect_format_name(messages: Sequence[bytes], input_format: InputFormat) -> InputFormat:
    for name in reversed(_list_message_formats()):
        if _get_message_format(name).matches_messages(messages):
            return input_format.replace(format=name)
    return input_format


def _transcode_to_utf8(messages: pa.Array, encoding: str) -> pa.Array:
    if encoding == "utf-8":
        return messages
    texts = [text and text.decode(encoding, "replace").encode() for text in messages.to_pylist()]
    return pa.array(texts, pa.large_binary())
