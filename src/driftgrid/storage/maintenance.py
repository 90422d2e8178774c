"""Keeping a run directory small: merging its files, and deleting the expired and the stale ones."""

import fcntl
import logging
import math
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow as pa

from driftgrid.config.spec import Spec
from driftgrid.errors import StorageError
from driftgrid.storage.commit_log import WORK_DIRECTORY
from driftgrid.storage.leftovers import OWNER_FILE, delete_stale_files
from driftgrid.storage.merging import MAX_INPUT_COUNT, merge_files, select_merge_range
from driftgrid.storage.retention import Expiry, advance_expiry
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.table_files import (
    MERGES_DIRECTORY,
    TableFile,
    complete_merges,
    list_table_files,
)
from driftgrid.storage.table_queries import get_snapshot_numbers
from driftgrid.storage.tables import TABLE_NAMES, get_snapshot_number

_LOGGER = logging.getLogger(__name__)
_LOCK_FILE = f"{WORK_DIRECTORY}/maintenance.lock"
# All are in seconds.
STOP_TIMEOUT = 15.0  # for the last pass of a job that is stopped
_PASS_INTERVAL, _STALE_FILE_INTERVAL, _RETRY_DELAY = 1.0, 10.0, 60.0
# A default run over bounded files has fewer snapshots, and merging them would only slow it.
_MIN_SNAPSHOT_COUNT = 80
# The fraction by which a running job's output may exceed `retention`. Deleting a part of a merged
# file rewrites the rest, so this bounds how often a row is rewritten.
_RETENTION_TOLERANCE = 0.1


class _CanceledError(Exception):
    pass


@contextmanager
def maintain_in_background(directory: RunDirectory, spec: Spec) -> Iterator[None]:
    """Maintain the directory in a thread. A merge that is unfinished at the exit is canceled.

    Flink may abandon an embedded operator without closing it, so the thread also ends when a later
    attempt or launch takes the directory over.
    """
    stop_event, token = threading.Event(), uuid.uuid4().hex.encode()
    directory.write_bytes(OWNER_FILE, token)

    def is_superseded() -> bool:
        try:
            return directory.read_bytes(OWNER_FILE) != token
        except OSError as error:
            return isinstance(error, FileNotFoundError)

    def run_passes() -> None:
        maintainer = _Maintainer(directory, spec, stop_event.is_set, _RETENTION_TOLERANCE)
        while not stop_event.wait(_PASS_INTERVAL) and not is_superseded():
            maintainer.run_pass()

    thread = threading.Thread(target=run_passes, name="driftgrid-maintenance", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def maintain_directory(directory: RunDirectory, spec: Spec, timeout: float = math.inf) -> None:
    """Do all that is due, as when a job has ended. After `timeout` seconds the rest is left."""
    deadline = time.monotonic() + timeout
    _Maintainer(directory, spec, lambda: time.monotonic() > deadline, 0.0).run_pass()


class _Maintainer:
    def __init__(
        self, directory: RunDirectory, spec: Spec, is_canceled: Callable[[], bool], tolerance: float
    ) -> None:
        self._directory, self._spec = directory, spec
        self._is_canceled, self._tolerance = is_canceled, tolerance
        self._expiry: Expiry | None = None
        self._due_times: dict[str, float] = {}  # by task

    def run_pass(self) -> None:
        self._run_task("the directory", self._maintain_tables)
        delete_files = partial(delete_stale_files, self._directory)
        self._run_task("stale files", delete_files, _STALE_FILE_INTERVAL)

    def _run_task(self, name: str, task: Callable[[], None], interval: float = 0.0) -> None:
        """A failure loses nothing, so it stops neither the job nor the other tasks."""
        if time.monotonic() < self._due_times.get(name, -math.inf):
            return
        try:
            task()
        except _CanceledError:
            return
        except (OSError, StorageError, pa.ArrowException) as error:
            _LOGGER.warning("Maintenance of %s in %s failed: %s", name, self._directory, error)
            interval = _RETRY_DELAY
        self._due_times[name] = time.monotonic() + interval

    def _maintain_tables(self) -> None:
        directory = self._directory
        with _try_lock(directory) as is_locked:
            if not is_locked:
                return
            complete_merges(directory)
            for entry in directory.list_files(MERGES_DIRECTORY):
                if not entry.name.endswith(".json"):  # the output of an uncommitted merge
                    directory.delete_file(entry.name)
            self._expiry = advance_expiry(directory, self._spec, self._tolerance)
            is_long = get_snapshot_numbers(directory).stop > _MIN_SNAPSHOT_COUNT
            for table in TABLE_NAMES:
                merges = is_long or self._spec.label_at_once or table in ("alerts", "rejected")
                self._run_task(f"{table}/", partial(self._maintain_table, table, merges=merges))
            if self._expiry is not None:
                for name in directory.list_names("history"):
                    if get_snapshot_number(name) <= self._expiry.snapshot_count:
                        directory.delete_file(name)

    def _maintain_table(self, table: str, *, merges: bool) -> None:
        directory, expiry = self._directory, self._expiry
        if not merges and expiry is None:
            return
        min_key = expiry.get_min_key(table) if expiry else ""

        def filter_rows(rows: pa.Table) -> pa.Table:
            if self._is_canceled():
                raise _CanceledError
            return expiry.drop_expired_rows(table, rows) if expiry else rows

        # Files that arrive meanwhile wait for the next pass, so that no table starves the others.
        sizes = {f.name: directory.get_size(f.name) for f in list_table_files(directory, table)}

        def merge(files: list[TableFile]) -> None:
            output = merge_files(directory, table, files, filter_rows, min_key)
            for file in files:
                del sizes[file.name]
            sizes[output] = directory.get_size(output)

        def list_files() -> list[TableFile]:
            return [TableFile(directory, name) for name in sorted(sizes)]

        # The last file is emptied instead, so that the table can be opened. The last key of
        # `rejected` is not that of its last row.
        for file in list_files()[:-1] if table != "rejected" else []:
            if file.last_key < min_key and not self._is_canceled():
                directory.delete_file(file.name)
                del sizes[file.name]
        while expired := [file for file in list_files() if file.first_key < min_key]:
            merge(expired[:MAX_INPUT_COUNT])
        while merges and (selected := select_merge_range([sizes[name] for name in sorted(sizes)])):
            merge(list_files()[selected])


@contextmanager
def _try_lock(directory: RunDirectory) -> Iterator[bool]:
    """After a failover, the previous attempt's worker may still be running."""
    if not directory.is_local:
        yield True
        return
    with Path(directory.location, _LOCK_FILE).open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield False
        else:
            yield True
