"""Publishing each file of a run exactly once.

A run over a replayable source writes the same files after any restart, so it writes directly
each that it has not published. Any other run stages its files. A journal, which is committed with
each checkpoint, names the staged files to move to their final names and the files to delete.
"""

import json
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from driftgrid.storage.replay import is_file_published
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.table_files import complete_merges

WORK_DIRECTORY = ".work"
JOURNAL_DIRECTORY = f"{WORK_DIRECTORY}/journal"
STAGING_DIRECTORY = f"{WORK_DIRECTORY}/staged"
SPOOL_DIRECTORY = f"{WORK_DIRECTORY}/spool"


class StagingWriter:
    def __init__(self, directory: RunDirectory, *, staged: bool) -> None:
        self._directory = directory
        self._is_staged = staged
        self._entries: list[str] = []

    def write_table(self, name: str, table: pa.Table, **options: Any) -> None:
        if self._is_staged:
            target = f"{STAGING_DIRECTORY}/{uuid.uuid4().hex}"
            self._directory.write_table(target, table, **options)
            self._entries.append(json.dumps({"move": target, "to": name}))
        elif not is_file_published(self._directory, name, table):
            self._directory.write_table(name, table, **options)

    def delete_file(self, name: str) -> None:
        if self._is_staged:
            self.delete_after_checkpoint(name)
        else:
            self._directory.delete_file(name)

    def delete_after_checkpoint(self, name: str) -> None:
        """Delete a file that a restart may need. Without staging it stays until the run ends."""
        if self._is_staged:
            self._entries.append(json.dumps({"delete": name}))

    def delete_leftovers(self) -> None:
        """Delete the staged and the uncommitted journal files of earlier attempts. Call it first.

        Those that the restored checkpoint names are committed before the next checkpoint is.
        """
        for entry in self._directory.list_files(JOURNAL_DIRECTORY):
            if entry.name.startswith(f"{JOURNAL_DIRECTORY}/."):
                self.delete_after_checkpoint(entry.name)
        for name in self._directory.list_names(STAGING_DIRECTORY):
            self.delete_after_checkpoint(name)

    def drain_entries(self) -> list[str]:
        """Return the journal entries since the last call."""
        entries, self._entries = self._entries, []
        return entries


class CommittedView(RunDirectory):
    """The directory as it will be once its journal is applied, for readers, which write nothing.

    A job that was killed may have committed files that are still under their staged names.
    """

    def __init__(self, location: str | Path) -> None:
        super().__init__(location)
        self._unresolved = RunDirectory(location)

    def exists(self, name: str = "") -> bool:
        staged_name = self._read_staged_names().get(name)
        return (staged_name is not None and super().exists(staged_name)) or super().exists(name)

    def list_names(self, directory: str = "") -> list[str]:
        # The journal is read first, since a running job may apply and delete it at any time.
        staged_names, deleted_names = _parse_entries(_read_journal(self._unresolved)[1])
        # A file that has been moved may since have been merged.
        names = {
            name
            for name, staged_name in staged_names.items()
            if name.rpartition("/")[0] == directory and self._unresolved.exists(staged_name)
        }
        return sorted(names.union(super().list_names(directory)).difference(deleted_names))

    def open_file(self, name: str) -> pa.NativeFile:
        with suppress(FileNotFoundError):
            return super().open_file(name)
        with suppress(FileNotFoundError, KeyError):
            return super().open_file(self._read_staged_names()[name])
        # A running job may have moved the file in between.
        return super().open_file(name)

    def _read_staged_names(self) -> dict[str, str]:
        return _parse_entries(_read_journal(self._unresolved)[1])[0]


def commit_files(directory: RunDirectory, entries: Iterable[str]) -> None:
    """Apply committed entries. This is idempotent, and safe in two processes at once."""
    staged_names, deleted_names = _parse_entries(entries)
    # `snapshots/` comes last, so that a reader who sees a snapshot finds all its files.
    for name in sorted(staged_names, key=lambda name: (name.startswith("snapshots/"), name)):
        directory.move_file(staged_names[name], name)
    for name in deleted_names:
        directory.delete_file(name)


def publish_committed(directory: RunDirectory) -> None:
    """Apply, then delete, the journal files that Flink has committed. Complete the merges."""
    complete_merges(directory)
    journal_names, entries = _read_journal(directory)
    commit_files(directory, entries)
    for name in journal_names:
        directory.delete_file(name)


def _read_journal(directory: RunDirectory) -> tuple[list[str], list[str]]:
    """Return the names of the journal files, and their entries."""
    names = directory.list_names(JOURNAL_DIRECTORY)
    entries: list[str] = []
    for name in names:
        with suppress(FileNotFoundError):
            entries += directory.read_bytes(name).decode().splitlines()
    return names, entries


def _parse_entries(entries: Iterable[str]) -> tuple[dict[str, str], list[str]]:
    """Return the staged name for each final name, and the names to delete."""
    operations = [json.loads(entry) for entry in entries]
    staged_names = {op["to"]: op["move"] for op in operations if "move" in op}
    return staged_names, [op["delete"] for op in operations if "delete" in op]
