"""Validating options, including the parameters of the method that they select."""

from collections.abc import Mapping
from typing import Any

from driftgrid.config.options import (
    Settings,
    merge_settings,
    validate_settings,
)
from driftgrid.config.spec import OFFLINE_KEYS, SPEC_VERSION, Options
from driftgrid.errors import ConfigurationError, FormatVersionError
from driftgrid.methods.registry import get_method_class


def build_options(*layers: Mapping[str, Any]) -> Options:
    """Merge and validate the layers, of which later ones override earlier ones."""
    settings: Settings = {}
    for layer in layers:
        settings = merge_settings(settings, layer)
    version = settings.get("version")
    if isinstance(version, int) and version > SPEC_VERSION:
        raise FormatVersionError(
            f"The spec has format {version}, and this release reads up to format {SPEC_VERSION}. "
            "Upgrade Driftgrid."
        )
    options = validate_settings(Options, settings)
    method_class = get_method_class(options.method)
    validate_settings(method_class.Parameters, options.parameters, other_keys=Options.model_fields)
    method_class.check_options(options)
    return options


def validate_offline_settings(method: str, settings: Mapping[str, Any]) -> Settings:
    """Validate the settings with which existing cells can be clustered again."""
    requested = merge_settings({}, settings)
    if fixed_keys := sorted(requested.keys() - {*OFFLINE_KEYS}):
        raise ConfigurationError(
            f"'{fixed_keys[0]}' was fixed when the run began. Only detail, min_cluster_size, "
            "target_clusters and the method's own parameters can differ here."
        )
    options = build_options({"method": method}, requested)
    return {key: getattr(options, key) for key in requested}
