"""Deleting the files that a crashed job or client left, and that no restore needs."""

import math
import time
from itertools import filterfalse

from driftgrid.storage.commit_log import (
    JOURNAL_DIRECTORY,
    SPOOL_DIRECTORY,
    STAGING_DIRECTORY,
    WORK_DIRECTORY,
)
from driftgrid.storage.retention import EXPIRY_FILE
from driftgrid.storage.run_directory import UNFINISHED_SUFFIX, RunDirectory
from driftgrid.storage.status import REQUESTS_DIRECTORY, RESPONSES_DIRECTORY
from driftgrid.storage.table_files import MERGES_DIRECTORY
from driftgrid.storage.tables import TABLE_NAMES

OWNER_FILE = f"{WORK_DIRECTORY}/maintainer"  # names the thread that maintains the directory
_EXCHANGE_DIRECTORIES = (REQUESTS_DIRECTORY, RESPONSES_DIRECTORY)
_DIRECTORIES = ("", *TABLE_NAMES, "history", "checkpoints", WORK_DIRECTORY, *_EXCHANGE_DIRECTORIES)
_MAX_AGE = 3600.0  # seconds
# Beyond this many responses, one is deleted as soon as its client has had time to read it.
_MAX_RESPONSE_COUNT, _MIN_RESPONSE_AGE = 32, 10.0


def clear_before_launch(directory: RunDirectory, *, has_checkpoint: bool) -> None:
    """No job may be running. With a checkpoint, the job itself finds the files that it names."""
    directory.delete_file(OWNER_FILE)
    delete_stale_files(directory, max_age=-math.inf)
    if not has_checkpoint:
        for name in (SPOOL_DIRECTORY, STAGING_DIRECTORY, JOURNAL_DIRECTORY):
            directory.delete_directory(name)
    for name in directory.list_names("savepoints"):
        is_savepoint = name.startswith("savepoints/savepoint-") and not directory.is_file(name)
        if is_savepoint and not directory.exists(f"{name}/_metadata"):
            directory.delete_directory(name)


def delete_output(directory: RunDirectory) -> None:
    for name in (*TABLE_NAMES, "history", MERGES_DIRECTORY):
        directory.delete_directory(name)
    directory.delete_file(EXPIRY_FILE)


def delete_stale_files(directory: RunDirectory, max_age: float = _MAX_AGE) -> None:
    """Delete the unfinished files, requests and responses that are older than `max_age` seconds."""
    subdirectories = filterfalse(directory.is_file, directory.list_names(WORK_DIRECTORY))
    for parent in (*_DIRECTORIES, *subdirectories):
        is_exchange = parent in _EXCHANGE_DIRECTORIES
        for entry in directory.list_files(parent):
            is_stale = time.time() - entry.modification_time > max_age
            if is_stale and (is_exchange or entry.name.endswith(UNFINISHED_SUFFIX)):
                directory.delete_file(entry.name)
    for entry in directory.list_files(RESPONSES_DIRECTORY)[:-_MAX_RESPONSE_COUNT]:
        if time.time() - entry.modification_time > _MIN_RESPONSE_AGE:
            directory.delete_file(entry.name)
