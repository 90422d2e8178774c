"""Assigning each row of a watched directory once, as files appear, grow, move and disappear."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from driftgrid.config.spec import Spec
from driftgrid.errors import DriftgridError, InputError, ReadError
from driftgrid.formats.base import get_format
from driftgrid.formats.files import split_files
from driftgrid.formats.input_format import InputFormat
from driftgrid.formats.sampling import count_rows
from driftgrid.formats.streams import FileVersion, get_file_version, is_seekable, read_byte_ranges
from driftgrid.sources.files.file_identity import find_predecessor, is_same_version
from driftgrid.sources.files.fingerprints import (
    HEAD_RECORD_COUNTS,
    compute_fingerprint,
    compute_head,
)
from driftgrid.sources.files.listing import is_compressed_file, is_rotated_file, list_files
from driftgrid.sources.files.unread_files import UnreadFiles
from driftgrid.state.splits import (
    EnumeratorState,
    FileLoss,
    FileProgress,
    RemovedFile,
    Split,
    SplitAssignment,
)
from driftgrid.storage.run_directory import RunDirectory

# All are in seconds. A file that has not been modified for this long is assumed to be complete.
_MIN_FILE_AGE = 2.0
# The same for a last line without a line break, and for a file that cannot be parsed.
_MIN_UNFINISHED_FILE_AGE = 10.0
# For how long a file that has disappeared is recognized if it returns.
_REMOVED_FILE_RETENTION = 3600.0
_MAX_TASKS_PER_POLL = 32


class DirectoryWatcher:
    def __init__(self, spec: Spec, state: EnumeratorState, directory: RunDirectory) -> None:
        self._spec, self._state = spec, state
        self._input_format = InputFormat(**spec.input)
        self._format = get_format(self._input_format.format)
        retention = 600.0 + 10 * spec.checkpoint_interval
        self._unread_files = UnreadFiles(directory, state.next_split_index, retention)
        self._tasks: list[SplitAssignment] = []  # of the current poll
        self._is_changed = False  # whether the current poll has changed `state`
        # Release 0.1.0 listed no rotated files, whose rows it had read under their first names.
        self._skipped_paths: set[str] = set()
        if any(file.version is None for file in state.files.values()):
            with suppress(InputError):
                self._skipped_paths = {*filter(is_rotated_file, list_versions(str(spec.source)))}

    def poll_directory(self) -> list[SplitAssignment]:
        """Return the new tasks. Any change of the state gives one, so that it is saved."""
        state, self._tasks, self._is_changed = self._state, [], False
        try:
            errors = self._assign_files(list_versions(str(self._spec.source)))
        except InputError as error:
            errors = [str(error)]
        source_error = errors[0] if errors else None
        if source_error != state.source_error or (self._is_changed and not self._tasks):
            state.source_error = source_error
            self._add_task()
        return self._tasks

    def _assign_files(self, versions: Mapping[str, FileVersion]) -> list[str]:
        """Return the errors that a later poll may not have."""
        state, errors, split_indices = self._state, [], dict[FileVersion, int | None]()
        self._forget_files([path for path in state.files if path not in versions], versions)
        changed = {path: v for path, v in versions.items() if self._has_unread_rows(v)}
        for path in self._unread_files.find_lost_paths(versions, changed, state.next_split_index):
            self._add_task().loss = FileLoss("lost_file", path, None, time.time())
        for version in changed.values():
            if len(self._tasks) < _MAX_TASKS_PER_POLL and self._is_ready(version):
                task_count = len(self._tasks)
                try:
                    if self._assign_file(version):
                        has_tasks = len(self._tasks) > task_count
                        split_indices[version] = self._tasks[-1].index if has_tasks else None
                except ReadError as error:
                    errors.append(str(error))
        self._unread_files.mark_assigned(split_indices)
        return errors

    def _forget_files(self, paths: Sequence[str], versions: Mapping[str, FileVersion]) -> None:
        state, now = self._state, time.time()
        if versions:  # an empty directory may be a mount point that has lost its file system
            min_time = now - _REMOVED_FILE_RETENTION
            state.removed_files = [file for file in state.removed_files if file.time > min_time]
        state.removed_files += [RemovedFile(path, state.files.pop(path), now) for path in paths]
        self._is_changed |= bool(paths)

    def _has_unread_rows(self, version: FileVersion) -> bool:
        if (known := self._state.files.get(version.path)) is None:
            return True
        if not is_same_version(known, version) and known.size == version.size:
            with suppress(InputError):
                if known.fingerprint == compute_fingerprint(version.path, version.size):
                    self._record_file(version.path, known := known._replace(version=version[1:]))
        return known.has_withheld_row or not is_same_version(known, version)

    def _is_ready(self, version: FileVersion) -> bool:
        known = self._state.files.get(version.path)
        is_unfinished = known is not None and is_same_version(known, version)
        return is_complete(version, _MIN_UNFINISHED_FILE_AGE if is_unfinished else _MIN_FILE_AGE)

    def _assign_file(self, version: FileVersion) -> bool:
        """Return false if the file is not ready."""
        path, known = version.path, self._state.files.get(version.path)
        try:
            splits, file = self._inspect_file(version)
            if get_file_version(path) != version:
                return False
            self._assign_new_rows(path, splits, file)
        except ReadError:
            raise
        except DriftgridError as error:
            if not (is_complete(version, _MIN_UNFINISHED_FILE_AGE) and Path(path).exists()):
                return False
            if known != FileProgress(version.size, 0):  # else release 0.1.0 has rejected it
                task = self._add_task()
                task.error, self._state.next_row = str(error), task.first_new_row + 1
                task.loss = FileLoss("unreadable_file", path, None, time.time())
            unread = FileProgress(0, 0, fingerprint=0)
            self._record_file(
                path, (known or unread)._replace(version=version[1:], has_withheld_row=False)
            )
        return True

    def _inspect_file(self, version: FileVersion) -> tuple[list[Split], FileProgress]:
        path, input_format = version.path, self._input_format
        splits = split_files([path], input_format, self._spec.time)
        row_count, records = count_rows(splits), []
        # A writer that buffers its output may pause in the middle of a line.
        is_open = row_count > 0 and self._is_plain_text(path) and not _ends_line(path, version.size)
        if (count := min(row_count - is_open, HEAD_RECORD_COUNTS[-1])) > 0:
            records = self._format.read_first_records(splits[0], input_format, count)
        is_withheld = is_open and not is_complete(version, _MIN_UNFINISHED_FILE_AGE)
        return splits, FileProgress(
            size=version.size,
            row_count=row_count - is_withheld,
            version=version[1:],
            fingerprint=compute_fingerprint(path, version.size),
            head=compute_head(records),
            has_withheld_row=is_withheld,
            has_unterminated_row=is_open and not is_withheld,
        )

    def _assign_new_rows(self, path: str, splits: Sequence[Split], file: FileProgress) -> None:
        state, read_count = self._state, 0
        predecessor = find_predecessor(state, path, file, has_time=self._spec.time is not None)
        if predecessor is not None:
            old_path, old, is_prefix = predecessor
            read_count = old.row_count
            if is_prefix and old.has_unterminated_row and file.size > old.size:
                read_count -= not _ends_line(path, old.size + 1)  # a part of that row was read
            if is_prefix and file.row_count < read_count:
                # The unterminated row is read already, although the file is recent again.
                file = file._replace(
                    row_count=read_count, has_withheld_row=False, has_unterminated_row=True
                )
            # Only plain text keeps its last bytes when rows are added.
            is_extended = file.row_count > read_count and not self._is_plain_text(path)
            is_recompressed = is_compressed_file(old_path) != is_compressed_file(path)
            if not (is_prefix or is_extended or is_recompressed):
                self._add_task().loss = FileLoss("rewritten_file", path, None, time.time())
        elif path in self._skipped_paths and path not in state.files:
            read_count = file.row_count
        self._skipped_paths.discard(path)
        first_row = state.next_row - read_count
        end_row = first_row + file.row_count
        for split in splits:
            start, stop = split.first_row, split.first_row + split.row_count
            if max(start, read_count) < min(stop, file.row_count):
                task = self._add_task()
                task.splits = [split._replace(first_row=first_row + start)]
                task.ends_file, task.end_row = stop >= file.row_count, end_row
                task.file = file._replace(head=())
        state.next_row = max(state.next_row, end_row)
        if path in state.files and (
            predecessor is None or predecessor.progress != state.files[path]
        ):
            state.removed_files.append(RemovedFile(path, state.files[path], time.time()))
        self._record_file(path, file)

    def _is_plain_text(self, path: str) -> bool:
        return not self._format.has_native_types and is_seekable(path, self._input_format.encoding)

    def _record_file(self, path: str, file: FileProgress) -> None:
        self._state.files[path], self._is_changed = file, True

    def _add_task(self) -> SplitAssignment:
        state = self._state
        task = SplitAssignment(state.next_split_index, [], first_new_row=state.next_row)
        task.source_error, state.next_split_index = state.source_error, task.index + 1
        self._tasks.append(task)
        return task


def list_versions(address: str) -> dict[str, FileVersion]:
    """The files that are not empty, oldest first."""
    versions = []
    for path in list_files(address, may_be_empty=True):
        try:
            versions.append(get_file_version(path))
        except ReadError:
            raise
        except InputError:
            continue  # it has just been deleted
    versions.sort(key=lambda version: (version.modification_time_ns, version.path))
    return {version.path: version for version in versions if version.size}


def is_complete(version: FileVersion, min_age: float = _MIN_FILE_AGE) -> bool:
    return abs(time.time() - version.modification_time_ns / 1e9) >= min_age


def _ends_line(path: str, size: int) -> bool:
    """Whether the file's first `size` bytes end with a line break."""
    return next(read_byte_ranges(path, "utf-8", [(size - 1, size)])) in (b"\n", b"\r")
