"""A file, a directory or a glob as a bounded source."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby, pairwise
from pathlib import Path

from driftgrid.config.spec import Options, Spec
from driftgrid.formats.sampling import count_rows
from driftgrid.formats.streams import FileVersion, get_file_version
from driftgrid.sources.base import SourceSample
from driftgrid.sources.files.fingerprints import MAX_FULLY_HASHED_BYTES, compute_fingerprint
from driftgrid.sources.files.listing import list_files
from driftgrid.sources.files.split_source import SplitSource, sample_files
from driftgrid.state.split_watermarks import SplitWatermarkTracker
from driftgrid.state.splits import Split, SplitAssignment

# The values in a group of splits, for input that is sorted by time and for other input.
_MAX_SORTED_GROUP_VALUES = 6_000_000
_MAX_UNSORTED_GROUP_VALUES = 24_000_000


class FileSource(SplitSource):
    is_replayable = True

    @classmethod
    def accepts_options(cls, options: Options) -> bool:
        return True

    @classmethod
    def sample_input(cls, options: Options) -> SourceSample:
        paths = list_files(str(options.source))
        sample = sample_files(options, paths)
        versions = [*map(get_file_version, paths)]
        manifest_fields = {
            "file_sizes": {version.path: version.size for version in versions},
            "file_digests": {version.path: _compute_digest(version) for version in versions},
        }
        return sample._replace(manifest_fields=manifest_fields)

    @cached_property
    def row_count(self) -> int:
        return sum(map(count_rows, self.manifest.split_groups))

    @cached_property
    def watermark_tracker(self) -> SplitWatermarkTracker:
        groups = self.manifest.split_groups
        min_times = [min(_get_min_time(split, self.spec) for split in group) for group in groups]
        return SplitWatermarkTracker(min_times, 0.0)

    def poll_tasks(self) -> Iterator[list[SplitAssignment]]:
        groups = self.manifest.split_groups
        yield [SplitAssignment(index, group) for index, group in enumerate(groups)]

    def find_changed_input(self) -> str | None:
        for path, size in self.manifest.file_sizes.items():
            if not Path(path).is_file() or Path(path).stat().st_size != size:
                return path
            digest = self.manifest.file_digests.get(path)  # release 0.1.0 stored none
            if digest is not None and digest != _compute_digest(get_file_version(path)):
                return path
        return None


def group_splits(splits: Sequence[Split], spec: Spec, parallelism: int) -> list[list[Split]]:
    """Input that is sorted by time gets small groups, so that snapshots need not await its end."""
    min_times = [_get_min_time(split, spec) for split in splits]
    is_sorted = all(earlier < later for earlier, later in pairwise(min_times))
    max_values = _MAX_SORTED_GROUP_VALUES if is_sorted else _MAX_UNSORTED_GROUP_VALUES
    max_rows = max_values / (len(spec.columns) + 1)
    row_count = count_rows(splits)
    group_count = parallelism * math.ceil(row_count / max_rows / parallelism)

    def get_group_index(split: Split) -> int:
        return (split.first_row + split.row_count // 2) * group_count // row_count

    return [list(group) for _, group in groupby(splits, get_group_index)]


def _compute_digest(version: FileVersion) -> str:
    """Hashing all of a large file would slow every run, so its modification time also counts."""
    fingerprint = f"{compute_fingerprint(version.path, version.size):x}"
    is_partial = version.size > MAX_FULLY_HASHED_BYTES
    return f"{fingerprint}-{version.modification_time_ns}" if is_partial else fingerprint


def _get_min_time(split: Split, spec: Spec) -> float:
    if spec.time is None:
        return split.first_row + 1.0
    return -math.inf if split.min_time is None else split.min_time
