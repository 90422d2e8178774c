"""Where downloads and compiled kernels are cached."""

import os
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path


def get_cache_directory() -> Path:
    """The user's cache. Without a writable home, a private directory among the temporary files."""
    with suppress(OSError, RuntimeError):
        path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "driftgrid")
        path.mkdir(parents=True, exist_ok=True)
        if os.access(path, os.W_OK):
            return path
    path = Path(tempfile.gettempdir(), f"driftgrid-cache-{os.getuid()}")
    with suppress(FileExistsError):
        path.mkdir(0o700)
    # The cache holds code, so a directory that another user could write to is never used.
    status = path.lstat()
    if status.st_uid == os.getuid() and stat.S_ISDIR(status.st_mode) and not status.st_mode & 0o022:
        return path
    return _create_process_directory()


@cache
def _create_process_directory() -> Path:
    return Path(tempfile.mkdtemp(prefix="driftgrid-cache-"))
