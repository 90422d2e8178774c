"""The binary form of all state and messages.

A header is followed by a JSON document, and then by the arrays and tables to which it refers.
The document holds a `Record` and its version. The header holds a checksum of everything after it.
"""

import json
import math
import struct
from typing import Any, ClassVar

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from driftgrid.errors import CorruptDataError, FormatVersionError
from driftgrid.state.arrow_ipc import deserialize_table, serialize_table
from driftgrid.state.migrations import MIGRATIONS

CONTAINER_VERSION = 2
_MAGIC = b"DGRD"
_HEADER = struct.Struct("<4sIQ")  # magic, container version, document length
_CHECKSUM_SIZE = 8  # follows the header from container version 2 on
_ALIGNMENT = 8
_BLOB_KEY = "$blob"
_TABLE_LAYOUT = "arrow"


class Record(msgspec.Struct):
    """A message or a state. Each subclass gives its stored name as `tag`.

    To change a record's fields, raise its `VERSION` and that of each record that contains it, and
    add the step to `MIGRATIONS`.
    """

    VERSION: ClassVar[int] = 2


def serialize(record: Record) -> bytes:
    blobs: list[Any] = []
    offset = 0

    def encode_blob(value: Any) -> Any:
        nonlocal offset
        if isinstance(value, np.generic):
            return value.item()
        blob: Any
        if isinstance(value, np.ndarray):
            blob, layout = np.ascontiguousarray(value), [value.dtype.str, value.shape]
        elif isinstance(value, pa.Table):
            blob, layout = memoryview(serialize_table(value)), [_TABLE_LAYOUT]
        else:
            blob, layout = memoryview(value), []
        reference = {_BLOB_KEY: [offset, blob.nbytes, *layout]}
        padding = bytes(-blob.nbytes % _ALIGNMENT)
        blobs.extend([blob, padding])
        offset += blob.nbytes + len(padding)
        return reference

    fields = msgspec.to_builtins(record, builtin_types=[bytes], enc_hook=encode_blob)
    # Unlike msgspec's encoders, this one keeps infinities, and paths that are not UTF-8.
    text = json.dumps([record.VERSION, fields], default=encode_blob, separators=(",", ":"))
    document = text.encode() + b" " * (-len(text) % _ALIGNMENT)
    checksum = xxhash.xxh3_64(document, seed=len(document))
    for blob in blobs:
        checksum.update(blob)
    header = _HEADER.pack(_MAGIC, CONTAINER_VERSION, len(document))
    return b"".join([header, checksum.digest(), document, *blobs])


def deserialize[Type: Record](
    data: bytes | bytearray, record_type: type[Type], path: object = None
) -> Type:
    """Verify `data`, migrate it to the current version, and validate it as `record_type`.

    `path` is the file that held `data`, which an error then names.
    """
    tag = str(record_type.__struct_config__.tag)
    try:
        version, fields = _read_document(memoryview(data))
        _check_version(tag, version, record_type.VERSION)
        for step in range(version, record_type.VERSION):
            fields = MIGRATIONS[tag, step](fields)
        return msgspec.convert(fields, record_type, str_keys=True, builtin_types=[bytes])
    except (ValueError, TypeError, LookupError) as error:
        prefix = "" if path is None else f"{path}: "
        if isinstance(error, CorruptDataError | FormatVersionError):
            raise type(error)(f"{prefix}{error}") from None
        message = f"{prefix}The stored data is not a valid '{tag}' record."
        raise CorruptDataError(message) from error


def _read_document(data: memoryview) -> tuple[int, Any]:
    """Return the record's version and its fields, with arrays in place of their references."""
    if len(data) < _HEADER.size or data[: len(_MAGIC)] != _MAGIC:
        raise CorruptDataError("This is not data that Driftgrid stored.")
    _, container_version, length = _HEADER.unpack_from(data)
    _check_version("data", container_version, CONTAINER_VERSION)
    body = data[_HEADER.size :]
    if container_version == 0:
        raise CorruptDataError("The stored data is damaged: its format is 0.")
    if container_version > 1:
        checksum, body = body[:_CHECKSUM_SIZE], body[_CHECKSUM_SIZE:]
        if checksum != xxhash.xxh3_64_digest(body, seed=length):
            raise CorruptDataError("The stored data is truncated or damaged: its checksum differs.")
    # One copy makes the arrays writable, so that each kernel is compiled only once.
    blobs = np.frombuffer(body[length:], dtype=np.uint8).copy()

    def decode_blob(value: dict[str, Any]) -> Any:
        if len(value) != 1 or _BLOB_KEY not in value:
            return value
        offset, size, *layout = value[_BLOB_KEY]
        if len(layout) < 2:
            data = np.frombuffer(blobs.data, np.uint8, size, offset).tobytes()
            return deserialize_table(data) if layout == [_TABLE_LAYOUT] else data
        dtype, shape = layout
        return np.frombuffer(blobs.data, dtype, math.prod(shape), offset).reshape(shape)

    document = json.loads(bytes(body[:length]), object_hook=decode_blob)
    return (1, document) if container_version == 1 else (document[0], document[1])


def _check_version(name: str, version: int, max_version: int) -> None:
    if version > max_version:
        raise FormatVersionError(
            f"The stored {name} has format {version}, and this release reads up to format "
            f"{max_version}. Upgrade Driftgrid."
        )
