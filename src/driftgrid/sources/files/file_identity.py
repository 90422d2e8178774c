"""Which rows of a watched file were read before, under its own name or another."""

import re
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from driftgrid.errors import InputError, ReadError
from driftgrid.formats.streams import FileVersion
from driftgrid.sources.files.fingerprints import compute_fingerprint, have_same_head
from driftgrid.state.splits import EnumeratorState, FileProgress

# Without a time column, files with fewer rows may be equal by chance.
_MIN_DISTINCTIVE_ROW_COUNT = 16


class Predecessor(NamedTuple):
    path: str
    progress: FileProgress
    is_prefix: bool  # whether the file begins with all the bytes that were read


def find_predecessor(
    state: EnumeratorState, path: str, file: FileProgress, *, has_time: bool
) -> Predecessor | None:
    """Return the earlier file that `file` continues, by an append, a rename or a rotation."""
    known = state.files.get(path)
    if known is not None and known.row_count and _has_prefix(path, file, known):
        return Predecessor(path, known, is_prefix=True)
    removed = ((entry.path, entry.progress) for entry in reversed(state.removed_files))
    candidates = [
        (old_path, old)
        for old_path, old in chain(state.files.items(), removed)
        if _have_same_start(old, file) and _is_continued(old_path, old, path, file, has_time)
    ]
    if not candidates:
        return None
    old_path, old = max(candidates, key=lambda candidate: candidate[1].row_count)
    return Predecessor(old_path, old, _has_prefix(path, file, old))


def is_same_version(file: FileProgress, version: FileVersion) -> bool:
    return file.version == version[1:]


def _has_prefix(path: str, file: FileProgress, old: FileProgress) -> bool:
    """Release 0.1.0 stored no fingerprint, and took any file that had grown for the same."""
    if file.size < old.size:
        return False
    return old.fingerprint is None or compute_fingerprint(path, old.size) == old.fingerprint


def _have_same_start(old: FileProgress, file: FileProgress) -> bool:
    if old.fingerprint is None:
        return (old.size, old.row_count) == (file.size, file.row_count)
    return old.fingerprint == file.fingerprint or have_same_head(old.head, file.head)


def _is_continued(
    old_path: str, old: FileProgress, path: str, file: FileProgress, has_time: bool
) -> bool:
    """A copy of a file that still exists is new input, unless it has a rotated name."""
    if old_path == path or _is_rotated_name(Path(old_path), Path(path)):
        return True
    is_renamed = old.version is not None and old.version[:3] == (file.version or ())[:3]
    is_distinctive = has_time or old.row_count >= _MIN_DISTINCTIVE_ROW_COUNT
    return (is_renamed or is_distinctive) and not _still_exists(old_path, old)


def _is_rotated_name(old_path: Path, path: Path) -> bool:
    """For a.csv, these are such as a.csv.1, a.csv.gz, a.1.csv and a-20250101.csv."""
    name, stem, suffix = map(re.escape, (old_path.name, old_path.stem, old_path.suffix))
    pattern = rf"{name}[.-].+|{stem}[.-][\d.-]+{suffix}(\.\w+)?"
    return old_path.parent == path.parent and re.fullmatch(pattern, path.name) is not None


def _still_exists(path: str, old: FileProgress) -> bool:
    try:
        return compute_fingerprint(path, old.size) == old.fingerprint or old.fingerprint is None
    except ReadError:
        raise
    except InputError:
        return False
