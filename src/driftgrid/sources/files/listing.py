"""Which files a path, a directory or a glob names."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from driftgrid.errors import InputError, ReadError
from driftgrid.formats.registry import get_file_extensions
from driftgrid.storage.spec_file import SPEC_FILE

_INCOMPLETE_SUFFIXES = (".tmp", ".part", ".partial", ".crdownload", ".inprogress", ".crc", "~")
_COMPRESSION_SUFFIX = r"(\.gz|\.bz2|\.zst)"
_ROTATION_SUFFIX = r"[.-]\d[\d_-]*"  # as in a.csv.1 and a.csv-20250101


def list_files(source: str, *, may_be_empty: bool = False) -> list[str]:
    """Absolute paths in natural order: part2 comes before part10."""
    path = Path(source).expanduser().absolute()
    if path.is_file():
        return [str(path)]
    if path.is_dir():
        files = [*_walk_directory(path)]
        # The directory may also hold notes and images.
        data_file = _compile_name_pattern(f"({_ROTATION_SUFFIX})?")
        files = [file for file in files if data_file.search(file.name)] or files
    elif path.exists():
        raise InputError(f"{source} is a pipe or a device. Save its rows to a file first.")
    elif glob.has_magic(source):
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        files = [file for file in matches if file.is_file() and _is_visible(file.name)]
    else:
        raise InputError(f"There is no file or directory {source}.")
    if not files and not may_be_empty:
        raise InputError(f"There are no files in {source}.")
    return sorted(map(str, files), key=_get_natural_sort_key)


def is_compressed_file(path: str) -> bool:
    return re.search(f"(?i){_COMPRESSION_SUFFIX}$", path) is not None


def is_rotated_file(path: str) -> bool:
    return _compile_name_pattern(_ROTATION_SUFFIX).search(path) is not None


def _compile_name_pattern(suffix_pattern: str) -> re.Pattern[str]:
    extensions = "|".join(get_file_extensions())
    return re.compile(rf"(?i)\.({extensions}){suffix_pattern}{_COMPRESSION_SUFFIX}?$")


def _get_natural_sort_key(path: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(24), path), path


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "_", "~$")) and not name.endswith(_INCOMPLETE_SUFFIXES)


def _walk_directory(directory: Path) -> Iterator[Path]:
    """Run directories are skipped, so that output below the input is never read."""

    def raise_error(error: OSError) -> None:
        """A subdirectory may have just been deleted, or be private, as lost+found is."""
        is_expected = isinstance(error, FileNotFoundError | PermissionError)
        if not is_expected or error.filename == str(directory):
            raise ReadError(f"{error.filename} cannot be listed: {error.strerror}.") from error

    for parent, subdirectories, names in os.walk(directory, onerror=raise_error):
        subdirectories[:] = [
            name
            for name in subdirectories
            if _is_visible(name) and not Path(parent, name, SPEC_FILE).exists()
        ]
        yield from (Path(parent, name) for name in names if _is_visible(name))
