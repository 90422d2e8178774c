"""The units in which files are distributed among readers."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from driftgrid.state.serialization import Record


class Split(NamedTuple):
    """A range of one file. `input.json` stores the fields in this order."""

    path: str
    first_row: int
    row_count: int
    min_time: float | None = None  # where the file's metadata gives it
    start: int = 0  # a byte offset in the decompressed text, or a Parquet row group
    end: int = 0
    # The rest is for text. Each cut is the byte offset of a record, and the row count before it.
    cuts: Sequence[Sequence[int]] = ()
    fields: list[str] | None = None  # this file's columns, where they differ from the format's
    is_regular: bool = False  # whether it has no empty rows, comments or stray quotes
    error: str | None = None  # why all its rows are rejected


class FileProgress(NamedTuple):
    """A watched file as it was when it was last assigned. Release 0.1.0 stored two fields."""

    size: int
    row_count: int
    version: tuple[int, ...] | None = None  # the fields of `FileVersion` after the path
    fingerprint: int | None = None  # of its `size` bytes
    head: tuple[int, ...] = ()  # digests of its first records
    # Its last line has no line break, and is not among `row_count` or is.
    has_withheld_row: bool = False
    has_unterminated_row: bool = False


class RemovedFile(NamedTuple):
    path: str
    progress: FileProgress
    time: float  # the Unix time at which it was found to be deleted, moved or replaced


class FileLoss(msgspec.Struct):
    """Rows that can never be read. The fields are those of `InputLoss`."""

    kind: str
    location: str
    count: int | None
    detected: float


class SplitAssignment(Record, tag="split_assignment"):
    """The splits that one reader reads together. The last fields are for a watched directory."""

    index: int
    splits: list[Split]
    ends_file: bool = True
    first_new_row: int = 0  # earlier rows were read before the file grew
    error: str | None = None  # why the file cannot be read
    end_row: int = 0  # this row, and later ones, are still being written
    file: FileProgress | None = None
    # What the watcher reports to the coordinator.
    loss: FileLoss | None = None
    source_error: str | None = None


class EnumeratorState(Record, tag="enumerator"):
    """What an unbounded source of splits has assigned so far."""

    files: dict[str, FileProgress] = msgspec.field(default_factory=dict)
    next_split_index: int = 0
    next_row: int = 0
    removed_files: list[RemovedFile] = msgspec.field(default_factory=list)
    source_error: str | None = None
