"""What the sources that read files have in common."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from driftgrid.arrays import Floats, Ints
from driftgrid.config.column_names import match_column
from driftgrid.config.spec import Options
from driftgrid.errors import DriftgridError
from driftgrid.formats.base import get_format
from driftgrid.formats.batch import Batch
from driftgrid.formats.detection import detect_format
from driftgrid.formats.files import read_split, sample_splits, split_files
from driftgrid.formats.input_format import InputFormat
from driftgrid.formats.optional_columns import extend_format
from driftgrid.formats.sampling import count_rows
from driftgrid.sources.base import (
    BOUNDED_SAMPLE_SIZE,
    InputExtent,
    Source,
    SourceBatch,
    SourceSample,
    get_column_uses,
)
from driftgrid.state.split_watermarks import SplitProgress
from driftgrid.state.splits import FileLoss, Split, SplitAssignment
from driftgrid.state.watermarks import Progress
from driftgrid.storage.tables import REJECTED_SCHEMA


class SplitSource(Source[SplitAssignment]):
    @classmethod
    def normalize_address(cls, address: str) -> str:
        """A run may be resumed from another working directory."""
        return str(Path(address).expanduser().absolute())

    def read_task(self, task: SplitAssignment, columns: list[str]) -> Iterator[SourceBatch]:
        """Yield at least one batch, so that the coordinator learns that the task is finished."""
        previous, loss = None, task.loss
        for item in self._read_batches(task, columns):
            if isinstance(item, FileLoss):
                loss = item
                continue
            if previous is not None:
                yield SourceBatch(previous, partial(_get_progress, task, False, None))
            previous = item
        last = _create_empty_batch(task, columns) if previous is None else previous
        yield SourceBatch(last, partial(_get_progress, task, True, loss))

    def find_task_columns(self, task: SplitAssignment) -> dict[str, list[str]]:
        return _find_columns(task.splits, InputFormat(**self.spec.input))

    def _read_batches(
        self, task: SplitAssignment, columns: list[str]
    ) -> Iterator[Batch | FileLoss]:
        input_format = InputFormat(**self.spec.input)
        for split in task.splits:
            yield from read_split(split, input_format, columns)


def sample_files(options: Options, paths: Sequence[str]) -> SourceSample:
    """Sample the files as a bounded input."""
    uses = get_column_uses(options)
    input_format = detect_format(paths, options.input, uses)
    time_column = options.time and match_column(options.time, input_format.columns)
    splits = split_files(paths, input_format, time_column)
    if uses.requested is None and "columns" not in options.input:
        extended_format = _add_later_columns(splits, input_format, options)
        if extended_format != input_format:
            input_format, splits = extended_format, split_files(paths, extended_format, time_column)
    columns = None
    if uses.requested is not None:
        names = [*uses.requested, *filter(None, [time_column])]
        columns = [*dict.fromkeys(match_column(name, input_format.columns) for name in names)]
    batch = sample_splits(splits, input_format, columns, BOUNDED_SAMPLE_SIZE)
    extent = InputExtent("bounded", count_rows(splits), input_format.time_unit)
    return SourceSample(batch, input_format, extent, splits)


def _find_columns(splits: Sequence[Split], input_format: InputFormat) -> dict[str, list[str]]:
    file_format = get_format(input_format.format)
    return {
        name: key_path
        for split in splits
        for name, key_path in file_format.find_split_columns(split, input_format).items()
    }


def _add_later_columns(
    splits: Sequence[Split], input_format: InputFormat, options: Options
) -> InputFormat:
    """Add the columns that the last file has and detection missed, as optional ones."""
    if not splits or splits[-1].path == splits[0].path:
        return input_format
    key_paths = _find_columns(splits[-1:], input_format)
    if not (names := [name for name in key_paths if name not in input_format.columns]):
        return input_format
    try:
        last_format = detect_format([splits[-1].path], options.input, get_column_uses(options))
    except DriftgridError:
        return input_format  # the reader rejects that file's rows, with the reason
    types = {name: last_format.types[name] for name in names if name in last_format.types}
    extended = extend_format(input_format, types, key_paths)
    return extended.replace(columns=[*input_format.columns, *types])


def _get_progress(
    task: SplitAssignment, is_finished: bool, loss: FileLoss | None, rows: Ints, times: Floats
) -> list[Progress]:
    max_time = float(times.max(initial=-math.inf))
    return [
        SplitProgress(task.index, max_time, is_finished, task.ends_file, loss, task.source_error)
    ]


def _create_empty_batch(task: SplitAssignment, columns: list[str]) -> Batch:
    error = {"row": task.first_new_row, "reason": "the file cannot be read"}
    rejected = [] if task.error is None else [{**error, "record": task.error}]
    table = pa.table({name: pa.nulls(0) for name in columns})
    return Batch(table, np.empty(0, np.int64), pa.Table.from_pylist(rejected, REJECTED_SCHEMA))
