"""A new source is one class and one entry in the registry."""

from functools import cached_property

import numpy as np
import pyarrow.parquet as pq

from driftgrid.datasets import generate_demo_stream
from driftgrid.formats.batch import Batch
from driftgrid.formats.input_format import InputFormat
from driftgrid.jobs.status import get_run_status
from driftgrid.sources.base import InputExtent, Source, SourceBatch, SourceSample
from driftgrid.sources.registry import SOURCES
from driftgrid.state.split_watermarks import SplitProgress, SplitWatermarkTracker
from driftgrid.state.splits import SplitAssignment
from tests.support import assert_same_run, run_job

TABLE = generate_demo_stream(6000)
TASK_COUNT = 3


class MemorySource(Source[SplitAssignment]):
    is_replayable = True
    row_count = len(TABLE)

    @classmethod
    def accepts_options(cls, options):
        return options.source == "memory://demo"

    @classmethod
    def sample_input(cls, options):
        batch = Batch(TABLE, np.arange(len(TABLE)))
        input_format = InputFormat(columns=TABLE.column_names)
        return SourceSample(batch, input_format, InputExtent("bounded", len(TABLE)))

    @cached_property
    def watermark_tracker(self):
        return SplitWatermarkTracker([-np.inf] * TASK_COUNT, 0.0)

    def poll_tasks(self):
        yield [SplitAssignment(index, []) for index in range(TASK_COUNT)]

    def read_task(self, task, columns):
        rows = np.arange(task.index, len(TABLE), TASK_COUNT)
        yield SourceBatch(
            Batch(TABLE.select(columns).take(rows), rows),
            lambda rows, times: [SplitProgress(task.index, times.max(), True, True)],
        )


def test_registered_source_gives_the_result_of_a_file(tmp_path, monkeypatch):
    monkeypatch.setitem(SOURCES, "memory", MemorySource)
    pq.write_table(TABLE, tmp_path / "rows.parquet")
    settings = {"columns": "x,y", "time": "time", "every": "10m", "labels": True}
    expected = run_job(tmp_path / "rows.parquet", tmp_path / "file", settings)
    actual = run_job("memory://demo", tmp_path / "memory", settings)
    assert_same_run(actual, expected)
    assert actual.evaluate("truth") == expected.evaluate("truth")
    assert get_run_status(actual.spec, actual.directory)["lag"] == 0
