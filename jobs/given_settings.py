"""The settings as they were given for a new run, so that the same command can resume it.

Planning completes and respells them, so the spec cannot tell whether they are the same.
"""

import json
from collections.abc import Container, Mapping, Sequence
from functools import reduce
from typing import Any

from driftgrid.config.options import Settings, merge_settings
from driftgrid.storage.commit_log import WORK_DIRECTORY
from driftgrid.storage.run_directory import RunDirectory

_FILE_NAME = f"{WORK_DIRECTORY}/given-settings.json"


def save_given_settings(
    directory: RunDirectory, layers: Sequence[Mapping[str, Any]], excluded_keys: Container[str]
) -> None:
    settings = _merge_layers(layers)
    texts = {key: _to_text(value) for key, value in settings.items() if key not in excluded_keys}
    directory.write_json(_FILE_NAME, texts)


def select_changed_settings(
    directory: RunDirectory, layers: Sequence[Mapping[str, Any]]
) -> Settings:
    """Merge `layers`, without the settings that `save_given_settings` saved with the same value."""
    texts = directory.read_json(_FILE_NAME) or {}
    settings = _merge_layers(layers)
    return {key: value for key, value in settings.items() if texts.get(key) != _to_text(value)}


def _merge_layers(layers: Sequence[Mapping[str, Any]]) -> Settings:
    return reduce(merge_settings, layers, Settings())


def _to_text(value: Any) -> str:
    return json.dumps(value, default=str)
