"""Reading a task of a watched directory, whose file may have changed since it was assigned."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from driftgrid.config.spec import Spec
from driftgrid.errors import InputError, ReadError
from driftgrid.formats.batch import Batch, slice_rows
from driftgrid.formats.files import read_split
from driftgrid.formats.input_format import InputFormat
from driftgrid.formats.streams import get_file_version
from driftgrid.sources.files.file_identity import is_same_version
from driftgrid.sources.files.fingerprints import compute_fingerprint
from driftgrid.sources.files.listing import list_files
from driftgrid.state.splits import FileLoss, FileProgress, SplitAssignment

_RETRY_DELAYS_SECONDS = (0.1, 0.2, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 15.0)


def read_watched_task(
    task: SplitAssignment, spec: Spec, columns: list[str]
) -> Iterator[Batch | FileLoss]:
    """Yield the task's rows, and then the loss of those that cannot be read."""
    if task.file is None:
        return
    (split,), input_format = task.splits, _get_input_format(spec)
    next_row = max(task.first_new_row, split.first_row)
    end_row = min(task.end_row, split.first_row + split.row_count)
    path, delays = split.path, iter(_RETRY_DELAYS_SECONDS)
    while True:
        try:
            for batch in read_split(split._replace(path=path), input_format, columns):
                if not _holds_content(path, task.file):
                    raise InputError(f"{path} changed while it was being read.")
                new_rows = slice_rows(batch, next_row, end_row)
                if new_rows.size:
                    next_row += new_rows.size
                    yield new_rows
            return
        except ReadError:
            if (delay := next(delays, None)) is not None:
                time.sleep(delay)
                continue
            kind = "unreadable_file"
        except Exception as error:  # other bytes than were assigned can fail in any way
            moved_path = _find_content(str(spec.source), split.path, task.file)
            if moved_path is not None and moved_path != path:
                path = moved_path
                continue
            if moved_path is not None and not isinstance(error, InputError):
                raise
            kind = "lost_file" if moved_path is None else "unreadable_file"
        yield FileLoss(kind, split.path, end_row - next_row, time.time())
        return


def _get_input_format(spec: Spec) -> InputFormat:
    """A later file may store its times in another type than the files of the sample did."""
    input_format, name = InputFormat(**spec.input), spec.time
    is_native = spec.time_kind == "timestamp" and input_format.types.get(str(name)) == "native"
    if not is_native or name in spec.keep:
        return input_format
    return input_format.replace(types=input_format.types | {name: "time"})


def _holds_content(path: str, file: FileProgress) -> bool:
    if is_same_version(file, version := get_file_version(path)):
        return True
    return version.size >= file.size and compute_fingerprint(path, file.size) == file.fingerprint


def _find_content(address: str, original_path: str, file: FileProgress) -> str | None:
    """Search the files that were renamed or written since `file` was assigned, under any name."""
    assert file.version is not None
    paths = [original_path]
    with suppress(OSError, InputError):
        paths += list_files(address, may_be_empty=True)
        paths += map(str, Path(original_path).parent.iterdir())
    for path in dict.fromkeys(paths):
        with suppress(InputError):
            is_changed = get_file_version(path).change_time_ns >= file.version[-1]
            if is_changed and Path(path).is_file() and _holds_content(path, file):
                return path
    return None
