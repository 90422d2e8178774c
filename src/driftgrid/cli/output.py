"""Keeping a run alive when its output can no longer be written."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast


@contextmanager
def ignore_output_errors() -> Iterator[None]:
    """The reader of a pipe may exit, as `head` does, and the disk of a log may fill."""
    output, error_output = (cast(TextIO, _LossyStream(s)) for s in (sys.stdout, sys.stderr))
    with redirect_stdout(output), redirect_stderr(error_output):
        yield


class _LossyStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._call_or_discard(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._call_or_discard(self._stream.flush)

    def _call_or_discard(self, method: Callable[..., object], *arguments: str) -> None:
        try:
            method(*arguments)
        except BrokenPipeError:
            # The interpreter flushes the stream once more when it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
        except OSError:
            return
