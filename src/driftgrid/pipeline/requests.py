"""Taking a request for a clustering, whose content must never end the job."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from driftgrid.config.options import validate_settings
from driftgrid.config.spec import OFFLINE_KEYS, Options, Spec
from driftgrid.errors import ConfigurationError, describe_error
from driftgrid.methods.registry import get_method_class
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.status import get_refusal_name


@contextmanager
def refuse_on_error(directory: RunDirectory, request_name: str) -> Iterator[None]:
    """Respond with any exception of the block, which must change no state."""
    try:
        yield
    except Exception as error:
        with suppress(OSError):
            if directory.exists(request_name):  # its sender may have timed out
                directory.write_json(get_refusal_name(request_name), describe_error(error))


def read_request(directory: RunDirectory, request_name: str, spec: Spec) -> dict[str, Any]:
    """Return the validated settings. The file may not be one that `Run.request` wrote."""
    settings = directory.read_json(request_name)["settings"]
    if other_keys := settings.keys() - {*OFFLINE_KEYS}:
        raise ConfigurationError(f"'{min(other_keys)}' cannot be set in a request.")
    options, method_class = validate_settings(Options, settings), get_method_class(spec.method)
    validate_settings(method_class.Parameters, options.parameters)
    method_class.check_options(options)
    return {key: getattr(options, key) for key in settings}
