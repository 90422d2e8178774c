"""The exceptions that Driftgrid raises: one class for each cause."""

from typing import ClassVar


class DriftgridError(ValueError):
    """The base class. Each message names the cause and the remedy.

    Attributes
    ----------
    is_retryable : bool
        Whether the same operation may succeed later. Flink restarts a job after such an error, and
        any other `DriftgridError` ends the run.
    """

    is_retryable: ClassVar[bool] = False


class ConfigurationError(DriftgridError):
    """A setting or an argument is invalid, or conflicts with another."""


class ColumnError(ConfigurationError):
    """A column name matches no column or several, or the column cannot have the requested role."""


class InputError(DriftgridError):
    """The input is missing, empty, unreadable or malformed, or changed while it was read."""


class ReadError(InputError):
    """The operating system cannot read an input file at present."""

    is_retryable = True


class AmbiguousInputError(InputError):
    """The input can be parsed in several ways, and an `input.*` setting must select one."""


class LimitExceededError(DriftgridError):
    """The input or the settings exceed a documented limit."""


class NoResultError(DriftgridError):
    """The model has learned no rows, or the run has no snapshot or labels for the query."""


class RunStateError(DriftgridError):
    """The run cannot be started, resumed, stopped or queried in its current state."""


class StorageError(DriftgridError):
    """The run directory or the checkpoint storage cannot be opened or written."""


class CorruptDataError(StorageError):
    """Stored data is truncated, fails its checksum, or was not written by Driftgrid."""


class FormatVersionError(StorageError):
    """Stored data has a format version that only a later release can read."""


class DependencyError(DriftgridError):
    """Java, PyFlink or a connector is missing or too old."""


class AuthenticationError(DriftgridError):
    """A server rejected the credentials, or the TLS handshake failed."""


class ServiceUnavailableError(DriftgridError):
    """A Kafka broker or a Flink cluster does not respond, or lacks capacity."""

    is_retryable = True


class WaitTimeoutError(DriftgridError):
    """An operation did not complete within its timeout."""

    is_retryable = True

    def __init__(self, description: str, timeout: float) -> None:
        super().__init__(description, timeout)

    def __str__(self) -> str:
        description, timeout = self.args
        return f"Timed out after {timeout:g} s waiting for {description}."


class JobFailedError(DriftgridError):
    """Flink rejected the job, or the job failed."""


def describe_error(error: BaseException) -> str:
    """The message, after the class's name unless that is one of these."""
    return str(error) if isinstance(error, DriftgridError) else f"{type(error).__name__}: {error}"
