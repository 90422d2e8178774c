"""The exception behind a failure of a Flink job, and whether a restart can cure it.

An exception leaves a worker only as a stack trace. The trace is parsed into its chain of
exceptions, and their classes alone decide: no message does.
"""

import builtins
import re
from typing import NamedTuple

import driftgrid.errors as errors
from driftgrid.sources.kafka.settings import LOST_OFFSETS_MESSAGE

# The line that begins a Java exception or ends a Python one. Java's own line may precede Python's.
_EXCEPTION_LINE = re.compile(
    r"^(?:Caused by: |: )?([\w.$]*(?:Error|Exception))(?:: (.*))?$", re.MULTILINE
)
# As Python reports it when a worker's interpreter cannot find PyFlink.
_MODULE_LOOKUP_FAILURE = re.compile(
    r"Error while finding module specification for '[\w.]+' \((\w+): (.*)\)"
)
# Kafka's consumer throws these only under `auto.offset.reset=error`.
_LOST_OFFSETS_CLASSES = {
    f"org.apache.flink.kafka.shaded.org.apache.kafka.clients.consumer.{name}Exception"
    for name in ("OffsetOutOfRange", "LogTruncation")
}
_FATAL_JAVA_CLASSES = {
    "org.apache.flink.core.fs.UnsupportedFileSystemSchemeException",
    *_LOST_OFFSETS_CLASSES,
}


class RemoteException(NamedTuple):
    class_name: str
    message: str

    @property
    def python_class(self) -> type[BaseException] | None:
        """None unless the class is built in or Driftgrid's own."""
        module_name, _, name = self.class_name.rpartition(".")
        module = {"": builtins, errors.__name__: errors}.get(module_name)
        return getattr(module, name, None)

    @property
    def is_retryable(self) -> bool:
        python_class = self.python_class
        if python_class is None:
            return self.class_name not in _FATAL_JAVA_CLASSES
        if issubclass(python_class, errors.DriftgridError):
            return python_class.is_retryable
        return not issubclass(python_class, ImportError)

    def __str__(self) -> str:
        if self.class_name in _LOST_OFFSETS_CLASSES:
            return LOST_OFFSETS_MESSAGE
        is_own_error = self.class_name.startswith(f"{errors.__name__}.")
        return self.message if is_own_error else f"{self.class_name}: {self.message}".rstrip(": ")


def find_root_cause(stack_trace: str) -> RemoteException:
    """The last exception that no restart cures, else Python's last, else Java's innermost."""
    lines = _EXCEPTION_LINE.findall(stack_trace) + _MODULE_LOOKUP_FAILURE.findall(stack_trace)
    chain = [RemoteException(class_name, message.strip()) for class_name, message in lines]
    fatal = [exception for exception in chain if not exception.is_retryable]
    python = [exception for exception in chain if exception.class_name.endswith("Error")]
    unparsed = RemoteException("Error", stack_trace.strip().partition("\n")[0])
    return (fatal or python or chain or [unparsed])[-1]
