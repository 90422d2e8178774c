"""Byte access to files, with decompression and transcoding to UTF-8."""

import errno
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from driftgrid.errors import InputError, ReadError

_COMPRESSION_SIGNATURES = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    **{b"BZh%d1AY" % level: "bz2" for level in range(1, 10)},
}
_SIGNATURE_BYTES = 8
_SKIP_BYTES = 1 << 20
# Arrow reports damaged data without an error number.
_PERMANENT_ERROR_NUMBERS = (None, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EINVAL)

# A compressed or transcoded stream cannot seek, so each thread keeps one open for its next split.
_thread_state = threading.local()


class FileVersion(NamedTuple):
    """A cache key that changes when the file does."""

    path: str
    size: int
    modification_time_ns: int
    inode: int
    change_time_ns: int  # which no program can set, unlike the modification time


def get_file_version(path: str) -> FileVersion:
    with translate_read_errors(path):
        status = Path(path).stat()
    return FileVersion(path, status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns)


def read_signature(path: str) -> bytes:
    """Return the first 8 bytes of the file, without decompression."""
    with translate_read_errors(path), Path(path).open("rb") as file:
        return file.read(_SIGNATURE_BYTES)


def is_seekable(path: str, encoding: str) -> bool:
    return encoding == "utf-8" and _detect_compression(path) is None


@contextmanager
def translate_read_errors(path: str) -> Iterator[None]:
    """Raise I/O and decoding errors as an `InputError` that names `path`."""
    try:
        yield
    except UnicodeError as error:
        raise InputError(f"{path} cannot be decoded with input.encoding: {error}.") from None
    except (OSError, pa.ArrowInvalid) as error:
        cause = getattr(error, "strerror", None) or str(error).strip().rstrip(".")
        is_permanent = getattr(error, "errno", None) in _PERMANENT_ERROR_NUMBERS
        error_class = InputError if is_permanent else ReadError
        raise error_class(f"{path} cannot be read: {cause}.") from None


def open_text(path: str, encoding: str) -> pa.NativeFile:
    stream = pa.input_stream(pa.OSFile(path), compression=_detect_compression(path))
    return pa.transcoding_input_stream(stream, encoding, "utf-8")


def read_byte_ranges(path: str, encoding: str, ranges: list[tuple[int, int]]) -> Iterator[bytes]:
    """Yield the UTF-8 text of each (start, end) range. `ranges` must be in ascending order."""
    if is_seekable(path, encoding):
        with translate_read_errors(path), pa.OSFile(path) as file:
            for start, end in ranges:
                yield file.read_at(end - start, start)
        return
    key = (get_file_version(path), encoding)
    with translate_read_errors(path):
        cached_key, stream, offset = vars(_thread_state).pop("open_stream", (None, None, 0))
        if cached_key != key or offset > ranges[0][0]:
            stream, offset = open_text(path, encoding), 0
        for start, end in ranges:
            while offset < start and (skipped := stream.read(min(_SKIP_BYTES, start - offset))):
                offset += len(skipped)
            text = stream.read(end - start)
            offset += len(text)
            yield text
        _thread_state.open_stream = (key, stream, offset)


def _detect_compression(path: str) -> str | None:
    signature = read_signature(path)
    matches = (name for key, name in _COMPRESSION_SIGNATURES.items() if signature.startswith(key))
    return next(matches, None)
