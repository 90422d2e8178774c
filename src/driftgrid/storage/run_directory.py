"""The run directory, on any file system that Arrow supports."""

import json
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from driftgrid.config.secrets import validate_no_credentials
from driftgrid.errors import CorruptDataError, StorageError

UNFINISHED_SUFFIX = ".unfinished"


class FileEntry(NamedTuple):
    name: str
    size: int
    modification_time: float


class RunDirectory:
    """Names are relative to the directory. Each file is written atomically."""

    def __init__(self, location: str | Path) -> None:
        location = str(location)
        validate_no_credentials(location)
        try:
            if "://" in location:
                self._file_system, self._root = fs.FileSystem.from_uri(location)
            else:
                self._file_system, self._root = fs.LocalFileSystem(), location
        except (pa.ArrowException, OSError) as error:
            scheme = location.partition("://")[0]
            raise StorageError(f"The {scheme}:// storage cannot be opened.") from error
        self.is_local = isinstance(self._file_system, fs.LocalFileSystem)
        if self.is_local:
            location = self._root = str(Path(self._root).expanduser().absolute())
        self.location = location.rstrip("/") or "/"

    def __str__(self) -> str:
        return self.location

    def __reduce__(self) -> tuple[Any, ...]:
        return RunDirectory, (self.location,)

    def get_uri(self, name: str) -> str:
        """The URI for Flink, which does not decode percent escapes."""
        return f"{'file://' if self.is_local else ''}{self.location}/{name}"

    def exists(self, name: str = "") -> bool:
        return bool(
            self._file_system.get_file_info(self._get_path(name)).type != fs.FileType.NotFound
        )

    def is_file(self, name: str = "") -> bool:
        return bool(self._file_system.get_file_info(self._get_path(name)).is_file)

    def get_size(self, name: str) -> int:
        return int(self._file_system.get_file_info(self._get_path(name)).size or 0)

    def get_modification_time(self, name: str) -> float | None:
        nanoseconds = self._file_system.get_file_info(self._get_path(name)).mtime_ns
        return None if nanoseconds is None else float(nanoseconds / 1e9)

    def list_names(self, directory: str = "") -> list[str]:
        """The sorted names in `directory`, without hidden files."""
        entries = self._file_system.get_file_info(fs.FileSelector(self._get_path(directory), True))
        names = [entry.base_name for entry in entries if not entry.base_name.startswith(".")]
        return sorted(f"{directory}/{name}" if directory else name for name in names)

    def list_files(self, directory: str) -> list[FileEntry]:
        """The files in `directory`, with the hidden ones, sorted by name."""
        entries = self._file_system.get_file_info(fs.FileSelector(self._get_path(directory), True))
        prefix = directory and f"{directory}/"
        return sorted(
            FileEntry(prefix + entry.base_name, entry.size, entry.mtime_ns / 1e9)
            for entry in entries
            if entry.is_file
        )

    def read_bytes(self, name: str) -> bytes:
        with self.open_file(name) as file:
            return bytes(file.read())

    def read_json(self, name: str) -> Any:
        """The file's value, or None if there is no such file."""
        try:
            with self.report_corruption(name):
                return json.loads(self.read_bytes(name))
        except FileNotFoundError:
            return None

    def read_table(self, name: str) -> pa.Table:
        with self.open_file(name) as file, self.report_corruption(name):
            return pq.ParquetFile(file).read(use_threads=False)

    def open_file(self, name: str) -> pa.NativeFile:
        return self._file_system.open_input_file(self._get_path(name))

    @contextmanager
    def report_corruption(self, name: str) -> Iterator[None]:
        """Turn an error in decoding the file into a `CorruptDataError` that names it."""
        try:
            yield
        except (OSError, pa.ArrowInvalid, json.JSONDecodeError, UnicodeDecodeError) as error:
            # Arrow reports a bad page as an `OSError` without `errno`, like a network failure.
            if isinstance(error, OSError) and (error.errno or not self.is_local):
                raise
            raise CorruptDataError(f"{self}/{name} is truncated or damaged: {error}") from error

    def write_file(
        self, name: str, write_content: Callable[[pa.NativeFile], object], *, durable: bool = False
    ) -> None:
        """A `durable` file survives a power failure once this returns."""
        parent = name.rpartition("/")[0]
        temporary_name = f"{parent and f'{parent}/'}.{uuid.uuid4().hex}{UNFINISHED_SUFFIX}"
        temporary_path = self._get_path(temporary_name)
        self._make_parent(name)
        try:
            with self._file_system.open_output_stream(temporary_path, compression=None) as file:
                write_content(file)
            if durable:
                self._sync_to_disk(temporary_name)
            self._file_system.move(temporary_path, self._get_path(name))
        except Exception:
            with suppress(OSError):
                self.delete_file(temporary_name)
            raise
        if durable:
            self._sync_to_disk(parent)

    def write_bytes(self, name: str, data: bytes, *, durable: bool = False) -> None:
        self.write_file(name, lambda file: file.write(data), durable=durable)

    def write_json(self, name: str, value: Any, *, durable: bool = False) -> None:
        self.write_bytes(name, json.dumps(value).encode() + b"\n", durable=durable)

    def write_table(self, name: str, table: pa.Table, **options: Any) -> None:
        defaults = {"use_dictionary": False, "write_statistics": False}
        self.write_file(name, lambda file: pq.write_table(table, file, **{**defaults, **options}))

    def move_file(self, name: str, target: str) -> None:
        """Does nothing if another process has moved the file already."""
        self._make_parent(target)
        with suppress(FileNotFoundError):
            self._file_system.move(self._get_path(name), self._get_path(target))

    def delete_file(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._file_system.delete_file(self._get_path(name))

    def delete_directory(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._file_system.delete_dir(self._get_path(name))

    def _get_path(self, name: str) -> str:
        return f"{self._root}/{name}" if name else str(self._root)

    def _make_parent(self, name: str) -> None:
        self._file_system.create_dir(self._get_path(name.rpartition("/")[0]))

    def _sync_to_disk(self, name: str) -> None:
        """An object store has no such step: a write is durable once it returns."""
        if self.is_local:
            descriptor = os.open(self._get_path(name), os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
