"""`input.json`: what a run reads, fixed when it starts so that a restart reads the same."""

import uuid
from typing import Self

from pydantic import ConfigDict, Field

from driftgrid.config.spec import FrozenModel
from driftgrid.errors import CorruptDataError, FormatVersionError
from driftgrid.state.splits import Split
from driftgrid.state.time_range import TimeRange
from driftgrid.storage.run_directory import RunDirectory

_FILE_NAME = "input.json"
_VERSION = 2
# The key under which each field is stored, where it differs from the field's name.
_STORED_KEYS = {
    "run_id": "identity",
    "source_name": "kind",
    "initial_time": "origin",
    "split_groups": "shares",
    "file_sizes": "sizes",
    "reader_parallelism": "lanes",
    "start_offsets": "start",
    "end_offsets": "end",
}


class Manifest(FrozenModel):
    model_config = ConfigDict(
        alias_generator=lambda name: _STORED_KEYS.get(name, name),
        validate_by_name=True,
        serialize_by_alias=True,
    )

    version: int = _VERSION
    run_id: str = Field(default_factory=lambda: uuid.uuid4().hex[:12])
    source_name: str  # a key of `sources.registry.SOURCES`
    initial_time: float  # a time that the stream is known to have reached
    time_range: TimeRange | None = None  # of the sample
    split_groups: list[list[Split]] = Field(default=[])  # a reader reads each as one task
    file_sizes: dict[str, int] = Field(default={})
    file_digests: dict[str, str] = Field(default={})
    reader_parallelism: int = 1  # when the groups were formed
    start_offsets: dict[int, int] = Field(default={})
    end_offsets: dict[int, int] | None = None

    def save(self, directory: RunDirectory) -> None:
        directory.write_json(_FILE_NAME, self.model_dump())

    @classmethod
    def load(cls, directory: RunDirectory) -> Self:
        if (manifest := read_versioned_json(directory, _FILE_NAME, cls, _VERSION)) is None:
            raise CorruptDataError(f"{directory}/{_FILE_NAME} is missing.")
        return manifest


def read_versioned_json[Model: FrozenModel](
    directory: RunDirectory, name: str, model: type[Model], max_version: int
) -> Model | None:
    """Return None if there is no such file."""
    try:
        if (fields := directory.read_json(name)) is None:
            return None
        if (version := fields["version"]) <= max_version:
            return model.model_validate(fields)
    except (LookupError, TypeError, ValueError) as error:
        raise CorruptDataError(f"{directory}/{name} is truncated or damaged.") from error
    raise FormatVersionError(
        f"{directory}/{name} has format {version}, and this release reads up to format "
        f"{max_version}. Upgrade Driftgrid."
    )
