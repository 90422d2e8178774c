"""The binary form of records. `tests/stored` covers the migration of stored state."""

import json
import math
import struct

import numpy as np
import pytest

from driftgrid.arrays import Floats
from driftgrid.errors import CorruptDataError, FormatVersionError
from driftgrid.state.messages import (
    ClusteringRequest,
    GatherMessage,
    ReaderOutput,
    RejectedRows,
    RestoreNotice,
    ShardResponse,
    Trigger,
)
from driftgrid.state.migrations import MIGRATIONS
from driftgrid.state.partition_watermarks import PartitionProgress
from driftgrid.state.serialization import Record, deserialize, serialize
from driftgrid.state.split_watermarks import SplitProgress
from driftgrid.state.splits import Split, SplitAssignment
from driftgrid.state.spools import SpoolRange


class Example(Record, tag="example"):
    arrays: list[Floats]
    data: bytes = b"\0raw"
    time: float = -math.inf
    names: dict[int, str] | None = None


class NextExample(Record, tag="example"):
    VERSION = 3
    array_count: int


def serialize_version_1(document):
    """The document's blob is an empty array, or else the bytes b"abc"."""
    text = json.dumps(document).encode()
    return struct.pack("<4sIQ", b"DGRD", 1, len(text)) + text + b"abc"


def test_round_trip_keeps_arrays_bytes_infinities_and_any_text():
    arrays = [np.arange(6).reshape(2, 3).T, np.empty((0, 4)), np.array([np.nan, 0.1])]
    names = {-(2**63): "é", 1: "\udcff"}
    actual = deserialize(serialize(Example(arrays, names=names)), Example)
    assert (actual.data, actual.time, actual.names) == (b"\0raw", -math.inf, names)
    for actual_array, expected in zip(actual.arrays, arrays, strict=True):
        np.testing.assert_array_equal(actual_array, expected, strict=True)
        assert actual_array.flags.writeable


def test_every_bit_flip_and_truncation_is_detected():
    data = serialize(Example([np.arange(3.0)]))
    for index in range(len(data)):
        with pytest.raises(CorruptDataError):
            deserialize(data[:index], Example)
        for bit in range(8):
            damaged = bytearray(data)
            damaged[index] ^= 1 << bit
            with pytest.raises((CorruptDataError, FormatVersionError)):
                deserialize(damaged, Example)


@pytest.mark.parametrize(
    ("data", "error_class", "message"),
    [
        (struct.pack("<4sIQ", b"DGRD", 99, 0), FormatVersionError, "format 99"),
        (serialize(NextExample(0)), FormatVersionError, "example has format 3"),
        (b"\x80\x04" + serialize(Example([])), CorruptDataError, "not data that Driftgrid stored"),
        (serialize(SplitAssignment(0, [])), CorruptDataError, "not a valid 'example'"),
        (serialize(Example([], time="noon")), CorruptDataError, "not a valid 'example'"),
        (serialize_version_1([]), CorruptDataError, "not a valid 'example'"),
    ],
    ids=["container", "record", "pickle", "other record", "field type", "no migration"],
)
def test_foreign_data_is_rejected(data, error_class, message):
    with pytest.raises(error_class, match=message):
        deserialize(data, Example)


def test_record_is_migrated_from_its_own_version(monkeypatch):
    monkeypatch.setitem(MIGRATIONS, ("example", 2), lambda old: {"array_count": len(old["arrays"])})
    assert deserialize(serialize(Example([np.ones(1)] * 2)), NextExample) == NextExample(2)


BYTES = {"$blob": [0, 3]}
REQUEST = {"name": "requests/a.json", "settings": {"detail": 2}, "rows": 9}


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (["restored"], RestoreNotice()),
        (["rejected", BYTES, 7], RejectedRows(b"abc", 7)),
        (["part", 4, 2, BYTES], ShardResponse(4, 2, b"abc")),
        (
            ["trigger", [4, "request", 8, 8.5, REQUEST]],
            Trigger(4, "request", 8, 8.5, request=ClusteringRequest(*REQUEST.values())),
        ),
        (
            ["trigger", [4, "label", 8, 8.5, {"number": 3, "spooled": [["a", 5, 0, 1]]}]],
            Trigger(4, "label", 8, 8.5, 3, spool_ranges=[SpoolRange("a", 5, 0, 1)]),
        ),
    ],
)
def test_gather_message_of_version_1_is_migrated(document, expected):
    assert deserialize(serialize_version_1(document), GatherMessage).payload == expected


def test_reader_messages_of_version_1_are_migrated():
    assignment = [3, [["a.csv", 0, 5, None, 0, 9, [[0, 0]], None, True, None]], False, 2, None]
    split = Split("a.csv", 0, 5, None, 0, 9, [[0, 0]], None, True)
    actual = deserialize(serialize_version_1(assignment), SplitAssignment)
    assert actual == SplitAssignment(3, [split], False, 2)

    array = {"$blob": [0, 0, "<i8", [0]]}
    batch = [[[0, 1.5, True, False], [1, 2.5, 7]], True, 5, 2.5, array, array, [[4, 1]], None]
    output = deserialize(serialize_version_1([[batch], [[6, BYTES]], None]), ReaderOutput)
    assert (output.aggregates, output.batches[0].rejected_counts) == ([(6, b"abc")], [(4, 1)])
    expected = [SplitProgress(0, 1.5, True, False), PartitionProgress(1, 2.5, 7)]
    assert output.batches[0].progress == expected
