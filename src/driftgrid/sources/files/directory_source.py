"""A watched directory as an unbounded source."""

import glob
import logging
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import cast

import msgspec

from driftgrid.config.spec import Options
from driftgrid.errors import InputError
from driftgrid.formats.batch import Batch
from driftgrid.sources.base import InputExtent, SourceSample
from driftgrid.sources.files.directory_watcher import DirectoryWatcher, is_complete, list_versions
from driftgrid.sources.files.split_source import SplitSource, sample_files
from driftgrid.sources.files.watched_reading import read_watched_task
from driftgrid.state.split_watermarks import SplitWatermarkTracker
from driftgrid.state.splits import FileLoss, SplitAssignment
from driftgrid.storage.status import InputLoss, JobStatus
from driftgrid.waiting import wait_until

_LOGGER = logging.getLogger(__name__)


class DirectorySource(SplitSource):
    @classmethod
    def accepts_options(cls, options: Options) -> bool:
        return options.watch

    @classmethod
    def sample_input(cls, options: Options) -> SourceSample:
        address = str(options.source)
        if not glob.has_magic(address) and not Path(address).is_dir():
            raise InputError(f"{address} is not a directory, so it cannot be watched.")
        description = f"the first file in {address}"
        if not _list_complete_files(address):
            _LOGGER.info("Waiting for %s", description)
        paths = wait_until(
            lambda: _list_complete_files(address), description, options.first_input_timeout, 0.2
        )
        batch, input_format, extent, *_ = sample_files(options, paths)
        row_count = max(extent.row_count, 1)
        extent = InputExtent("unbounded", row_count, extent.time_unit, is_growing=True)
        return SourceSample(batch, input_format, extent)

    @cached_property
    def watermark_tracker(self) -> SplitWatermarkTracker:
        return SplitWatermarkTracker(None, self.spec.lateness)

    def poll_tasks(self) -> Iterator[list[SplitAssignment]]:
        assert self.directory is not None
        watcher = DirectoryWatcher(self.spec, self.enumerator_state, self.directory)
        while True:
            yield watcher.poll_directory()

    def find_task_columns(self, task: SplitAssignment) -> dict[str, list[str]]:
        with suppress(InputError):  # reading the task retries or reports it
            return super().find_task_columns(task)
        return {}

    def get_status(self) -> JobStatus:
        tracker = self.watermark_tracker
        losses = [cast(InputLoss, msgspec.structs.asdict(loss)) for loss in tracker.losses]
        return {"losses": losses, "source_error": tracker.source_error}

    def _read_batches(
        self, task: SplitAssignment, columns: list[str]
    ) -> Iterator[Batch | FileLoss]:
        return read_watched_task(task, self.spec, columns)


def _list_complete_files(address: str) -> list[str]:
    with suppress(InputError):
        return [path for path, version in list_versions(address).items() if is_complete(version)]
    return []
