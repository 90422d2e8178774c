"""Noticing a watched file that disappears before a checkpoint covers its rows.

The list is saved in the run directory and not in the checkpoint, since a restart forgets the files
that were read after the checkpoint, and they may have been deleted by then.
"""

import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
import xxhash

from driftgrid.errors import InputError
from driftgrid.formats.streams import FileVersion, is_seekable, open_text, translate_read_errors
from driftgrid.storage.commit_log import WORK_DIRECTORY
from driftgrid.storage.run_directory import RunDirectory

_FILE_NAME = f"{WORK_DIRECTORY}/unread-files.json"
_PREFIX_BYTES = 1 << 14
# A file that is being rewritten or compressed has this long to reappear.
_GRACE_SECONDS = 3.0


class _UnreadFile(msgspec.Struct, array_like=True):
    version: FileVersion
    prefix_length: int  # of the decompressed bytes that `prefix_digest` covers
    prefix_digest: str
    time: float  # the Unix time at which it was last listed, or assigned
    split_index: int | None = None  # of the task that has its last rows, or reports its loss


class UnreadFiles:
    def __init__(self, directory: RunDirectory, next_split_index: int, retention: float) -> None:
        """An assigned file is listed for `retention` seconds, in which a checkpoint is expected."""
        self._directory, self._retention = directory, retention
        self._saved = directory.read_json(_FILE_NAME) or []
        self._assigned: list[_UnreadFile] = []
        self._unread = [
            msgspec.structs.replace(file, split_index=None, time=time.time())
            for file in msgspec.convert(self._saved, list[_UnreadFile])
            if file.split_index is None or file.split_index >= next_split_index
        ]

    def find_lost_paths(
        self, versions: Mapping[str, FileVersion], changed_paths: Collection[str], split_index: int
    ) -> list[str]:
        """Of the listed `versions`, `changed_paths` are unread. Task `split_index` is next."""
        now, remaining, lost_paths = time.time(), list[_UnreadFile](), list[str]()
        for file in self._unread:
            path = file.version.path
            if versions.get(path) == file.version and path in changed_paths:
                file.time = now
                remaining.append(file)
            elif any(_holds_file(version, file) for version in versions.values()):
                continue  # that file is read, or is listed below
            elif now - file.time < _GRACE_SECONDS:
                remaining.append(file)
            else:
                lost_paths.append(path)
                file.split_index = split_index
                self._assigned.append(file)
        known_versions = {file.version for file in remaining}
        for path in changed_paths:
            if versions[path] not in known_versions and (prefix := _read_prefix(path)):
                digest = xxhash.xxh3_64_hexdigest(prefix)
                remaining.append(_UnreadFile(versions[path], len(prefix), digest, now))
        self._unread = remaining
        return lost_paths

    def mark_assigned(self, split_indices: Mapping[FileVersion, int | None]) -> None:
        """Take each assigned file's last task, or None if it had no new rows. Save the list."""
        for file in self._unread:
            if (split_index := split_indices.get(file.version)) is not None:
                self._assigned.append(msgspec.structs.replace(file, split_index=split_index))
        self._unread = [file for file in self._unread if file.version not in split_indices]
        min_time = time.time() - self._retention
        self._assigned = [file for file in self._assigned if file.time > min_time]
        # A restart resets the times.
        files = [msgspec.structs.replace(f, time=0.0) for f in (*self._assigned, *self._unread)]
        if (document := msgspec.to_builtins(files)) != self._saved:
            self._directory.write_json(_FILE_NAME, document)
            self._saved = document


def _holds_file(version: FileVersion, file: _UnreadFile) -> bool:
    """Whether `version` is `file` after it was appended to, renamed, copied or compressed."""
    stem = Path(file.version.path).name.partition(".")[0]
    if version.inode != file.version.inode and f"/{stem}" not in version.path:
        return False
    digest = xxhash.xxh3_64_hexdigest(_read_prefix(version.path)[: file.prefix_length])
    with suppress(InputError):
        is_complete = version.size >= file.version.size or not is_seekable(version.path, "utf-8")
        return is_complete and digest == file.prefix_digest
    return False


def _read_prefix(path: str) -> bytes:
    with suppress(InputError), translate_read_errors(path), open_text(path, "utf-8") as stream:
        return bytes(stream.read(_PREFIX_BYTES))
    return b""
