"""The operator that labels and scores the spooled rows."""

from collections.abc import Iterator
from typing import Any

from pyflink.datastream import ProcessFunction

from driftgrid.operators.side_outputs import emit_side_outputs
from driftgrid.pipeline.job import Job
from driftgrid.pipeline.labeling import run_label_task
from driftgrid.state.messages import LabelTask
from driftgrid.state.serialization import deserialize


class LabelingFunction(ProcessFunction):  # type: ignore[misc]
    def __init__(self, job: Job) -> None:
        self._job = job

    def process_element(self, value: bytes, ctx: Any) -> Iterator[Any]:
        writer = self._job.create_writer()
        for tables in run_label_task(self._job, writer, deserialize(value, LabelTask)):
            yield from emit_side_outputs(self._job, writer, tables)
