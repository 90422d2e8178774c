"""Turning Ctrl-C and SIGTERM into a request to stop."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

_STOP_NOTICE = b"\nStopping, so that the run can be resumed. Press Ctrl-C again to abort it.\n"


@contextmanager
def handle_signals(handler: Callable[[int, Any], object]) -> Iterator[None]:
    """Install `handler` for SIGINT and SIGTERM, which only the main thread may do."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous_handlers = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)


@contextmanager
def stop_on_signal(stop_event: threading.Event, *, reraises: bool) -> Iterator[None]:
    """The first signal sets `stop_event`, and a second one goes to the previous handler.

    If `reraises`, the first also goes to the previous handler, once the block has ended.
    """
    received: list[int] = []

    def request_stop(number: int, frame: Any) -> None:
        stack.close()
        received.append(number)
        stop_event.set()
        with suppress(OSError):
            os.write(2, _STOP_NOTICE)  # buffered streams are not reentrant

    with ExitStack() as stack:
        stack.enter_context(handle_signals(request_stop))
        yield
    if received and reraises:
        signal.raise_signal(received[0])
