"""Parsing, merging and validating settings as users write them."""

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from driftgrid.config.spec import Options
from driftgrid.errors import ConfigurationError

Settings = dict[str, Any]
_LIST_KEYS = ("columns", "keep", "categorical", "geo")
# Tables of a number for each column, with an example of each as text.
_NUMBER_TABLE_KEYS = {
    "cyclic": "hour=24,wind=360",
    "feature_weights": "x=2,city=0.5",
    "vectors": "embedding=384",
}
_PROPERTY_TABLE_KEYS = ("kafka", "flink")  # tables whose own keys contain dots


def read_settings(path: str | Path) -> Settings:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigurationError(f"The spec {path} cannot be read: {error.strerror}.") from error
    except ValueError as error:
        raise ConfigurationError(f"The spec {path} is not valid TOML: {error}.") from error


def parse_assignments(assignments: Iterable[str]) -> Settings:
    """Read `key=value` pairs. A value is TOML if it can be, and otherwise text."""
    settings: Settings = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise ConfigurationError("--set takes key=value, such as --set lateness=30s.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text
        # Kafka's names may look like numbers: the topic 1.10 is not the topic 1.1.
        if key.strip().startswith("kafka.") and isinstance(value, int | float):
            value = text if key.strip().endswith(("_topic", ".id", ".username")) else value
        settings[key.strip()] = (
            value if isinstance(value, int | float | str | list | dict) else text
        )
    return settings


def merge_settings(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Settings:
    """`base` with the changes that are not None. "kafka.start" names a key of a table."""
    merged = dict(base)
    for name, value in changes.items():
        if value is None:
            continue
        key, _, subkey = name.partition(".")
        key = key.replace("-", "_")
        if subkey:
            value = {subkey: value}
        if isinstance(value, timedelta):
            value = f"{value.total_seconds()!r}s"
        elif isinstance(value, Path):
            value = str(value)
        if key not in Options.model_fields:
            key, value = "parameters", {key: value}
        elif key in _LIST_KEYS and isinstance(value, str):
            value = _split_list(value)
        elif key in _LIST_KEYS and isinstance(value, Iterable):
            value = [str(column) for column in value]
        elif key == "ordinal" and not isinstance(value, Mapping):
            value = {column: _split_list(levels) for column, levels in _parse_pairs(value)}
        elif key == "ordinal":
            value = {str(column): [*map(str, levels)] for column, levels in value.items()}
        elif key in _NUMBER_TABLE_KEYS and isinstance(value, Mapping):
            value = {str(column): number for column, number in value.items()}
        elif key in _NUMBER_TABLE_KEYS:
            value = _parse_number_pairs(key, value)
        elif key == "error" and not isinstance(value, Mapping):
            value = {column: _parse_number_or_text(error) for column, error in _parse_pairs(value)}
        elif key == "cell_size" and isinstance(value, str) and "=" in value:
            value = dict(_parse_pairs(value))
        elif key == "alert_rate" and isinstance(value, str):
            value = _parse_fraction(value)
        elif key in _PROPERTY_TABLE_KEYS and isinstance(value, Mapping):
            value = _flatten_table(value)
        are_tables = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = {**merged[key], **value} if are_tables else value
    # A key that is set over a saved spec is no longer planned again.
    if isinstance(merged.get("adapt"), list) and changes.get("adapt") is None:
        merged["adapt"] = [key for key in merged["adapt"] if changes.get(str(key)) is None]
    return merged


def validate_settings[Validated: BaseModel](
    model: type[Validated],
    settings: Mapping[str, Any],
    table: str = "",
    other_keys: Iterable[str] = (),
) -> Validated:
    """Report the first error, without its value, which could be a secret."""
    try:
        return model.model_validate(settings)
    except ValidationError as error:
        detail = error.errors()[0]
        key = str(detail["loc"][0]) if detail["loc"] else "settings"
        if detail["type"] != "extra_forbidden":
            raise ConfigurationError(f"{table}{key}: {detail['msg']}.") from None
        close_keys = difflib.get_close_matches(key, [*model.model_fields, *other_keys], n=1)
        hint = f" Did you mean '{table}{close_keys[0]}'?" if close_keys else ""
        raise ConfigurationError(f"There is no setting '{table}{key}'.{hint}") from None


def _flatten_table(table: Mapping[str, Any], prefix: str = "") -> Settings:
    """TOML reads the property a.b as a table in a table."""
    flat: Settings = {}
    for key, value in table.items():
        is_table = isinstance(value, Mapping)
        flat |= _flatten_table(value, f"{prefix}{key}.") if is_table else {f"{prefix}{key}": value}
    return flat


def _split_list(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def _parse_pairs(items: str | Iterable[str]) -> list[tuple[str, str]]:
    """Read "a=1,b=2", "a,b" or "a=low,high": only with one "=" do commas belong to the value."""
    pairs = []
    for item in [items] if isinstance(items, str) else items:
        for part in [item] if item.count("=") == 1 else _split_list(item):
            key, _, value = part.partition("=")
            pairs.append((key.strip(), value.strip()))
    return pairs


def _parse_number_pairs(key: str, items: Any) -> dict[str, float]:
    try:
        return {column: float(text) for column, text in _parse_pairs(items)}
    except (AttributeError, TypeError, ValueError):
        raise ConfigurationError(
            f"{key} takes a number for each column, such as {_NUMBER_TABLE_KEYS[key]}."
        ) from None


def _parse_number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def get_named_columns(options: Options) -> list[str] | None:
    """Every column that the options need, or None if the clustered ones are not selected."""
    if options.columns is None:
        return None
    weighted = [name for name in options.feature_weights if name != "geo" or not options.geo]
    auxiliary = get_auxiliary_columns(options)
    return [*options.columns, *get_columns_with_roles(options), *weighted, *auxiliary]


def get_auxiliary_columns(options: Options) -> list[str]:
    """The columns of measurement errors and row weights, and those that are kept."""
    errors = [name for name in options.error.values() if isinstance(name, str)]
    return [*errors, *([options.weight] if options.weight else []), *options.keep]


def get_columns_with_roles(options: Options) -> list[str]:
    return [
        *(options.geo or ()),
        *options.categorical,
        *options.ordinal,
        *options.cyclic,
        *options.vectors,
    ]


def _parse_fraction(text: str) -> float | str:
    """Read "0.001" or "0.1%". Other text is left to validation."""
    number, percent_sign, rest = text.strip().partition("%")
    return _parse_number_or_text(f"{number.strip()}e-2{rest}" if percent_sign else text)
