"""Printing messages and log records."""

import logging
import re
import sys

_LOGGER = logging.getLogger("driftgrid")
# Also the line separators, and the bidirectional controls, which reorder the text after them.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    """So that users' text is never interpreted by the terminal."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], text)


def print_message(text: str) -> None:
    print(escape_control_characters(text), flush=True)


class _TerminalHandler(logging.Handler):
    """Notices are part of a command's output. Debug records go to standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno > logging.DEBUG:
            print_message(record.getMessage())
        else:
            print(escape_control_characters(self.format(record)), file=sys.stderr, flush=True)


def configure_logging() -> None:
    handler = _TerminalHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s"))
    _LOGGER.handlers, _LOGGER.propagate = [handler], False
    _LOGGER.setLevel(logging.INFO)


def set_verbose(is_verbose: bool) -> None:
    _LOGGER.setLevel(logging.DEBUG if is_verbose else logging.INFO)
