"""A run's `spec.toml`."""

import tomllib

import tomli_w

from driftgrid.config.quantities import format_duration, parse_duration
from driftgrid.config.spec import DURATION_KEYS, SPEC_VERSION, Spec
from driftgrid.errors import CorruptDataError, FormatVersionError, RunStateError
from driftgrid.storage.run_directory import RunDirectory

SPEC_FILE = "spec.toml"


def spec_to_settings(spec: Spec) -> dict[str, object]:
    """The spec as a user would write it."""
    settings = spec.model_dump(exclude_none=True)
    settings |= {key: format_duration(settings[key], spec.time_kind) for key in DURATION_KEYS}
    return {key: value for key, value in settings.items() if value not in ([], {})}


def save_spec(directory: RunDirectory, spec: Spec, name: str = SPEC_FILE) -> None:
    directory.write_bytes(name, tomli_w.dumps(spec_to_settings(spec)).encode())


def load_spec(directory: RunDirectory, name: str = SPEC_FILE) -> Spec:
    if not directory.is_file(name):
        raise RunStateError(f"{directory} is not a run directory: it has no {SPEC_FILE}.")
    try:
        settings = tomllib.loads(directory.read_bytes(name).decode())
        if settings["version"] <= SPEC_VERSION:
            durations = {
                key: parse_duration(settings[key], key, minimum=0)
                for key in DURATION_KEYS
                if key in settings
            }
            return Spec.model_validate(settings | durations)
    except (KeyError, ValueError) as error:
        raise CorruptDataError(f"{directory}/{name} cannot be read: {error}.") from error
    raise FormatVersionError(f"{directory}/{name} is from a later release. Upgrade Driftgrid.")
