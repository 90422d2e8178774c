"""The settings with which an input is parsed: detected once, and stored under [input]."""

import codecs
import re
import zoneinfo
from collections.abc import Container
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, field_validator

from driftgrid.config.spec import FrozenModel
from driftgrid.errors import ConfigurationError
from driftgrid.formats.registry import FORMATS, resolve_format_name

# "epoch" is a timestamp that is written as a number. "native" keeps the type that the file stores.
ColumnType = Literal["number", "integer", "text", "time", "epoch", "vector", "native"]
DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalSeparator = Literal[".", ","]

_SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


class InputFormat(FrozenModel):
    """The keys of the spec's [input] table."""

    format: str = "csv"  # a key of `registry.FORMATS`
    encoding: str = "utf-8"
    delimiter: str = ","
    quote: str = '"'
    escape: str = ""  # precedes a quote inside a quoted field; if empty, that quote is doubled
    comment: str = ""
    skip: int = Field(default=0, ge=0)  # non-empty lines above the header or the first row
    header: bool = True
    columns: list[str] = Field(default=[])
    types: dict[str, ColumnType] = Field(default={})
    optional: list[str] | None = None  # the columns that a file may lack
    nested: dict[str, list[str]] | None = None  # the key path of each column such as "a.b"
    decimal: DecimalSeparator = "."
    decimals: dict[str, DecimalSeparator] | None = None  # the columns that differ from `decimal`
    thousands: bool = False  # whether the other of "." and "," is a thousands separator
    missing: list[str] = Field(default=[])  # missing-value tokens besides the default ones
    date_order: DateOrder | None = None
    time_format: str | None = None
    zone: str | None = None  # the time zone of timestamps that have none; UTC by default
    epoch: Literal["s", "ms", "us", "ns", "none"] | None = None
    epoch_may_change: bool | None = None  # whether a time in 1970 is one in a coarser unit

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        """Validate `settings` as the constructor does, but raise `ConfigurationError`."""
        try:
            return cls(**settings)
        except ValidationError as error:
            detail = error.errors()[0]
            key = ".".join(map(str, detail["loc"]))
            if detail["type"] == "extra_forbidden":
                message = f"There is no key input.{key}. The keys: {', '.join(cls.model_fields)}."
            else:
                reason = detail["msg"].removeprefix("Value error, ")
                message = f"input.{key}: {reason}, not {detail['input']!r}."
            raise ConfigurationError(message) from None

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    @property
    def time_unit(self) -> float:
        """Seconds per unit of the time column in the input."""
        return _SECONDS_PER_UNIT.get(self.epoch or "s", 1.0)

    @property
    def is_complete(self) -> bool:
        """Whether the columns and all their types are known."""
        return bool(self.columns) and all(name in self.types for name in self.columns)

    @property
    def sentinels(self) -> list[float]:
        """The numbers, such as -999, that denote a missing value."""
        return [float(token) for token in self.missing if re.fullmatch(r"-?\d+(\.\d*)?", token)]

    def get_decimal_separator(self, column: str) -> DecimalSeparator:
        return (self.decimals or {}).get(column, self.decimal)

    def find_required_absent(self, columns: list[str], available: Container[str]) -> list[str]:
        """Return those of `columns` that are neither `available` nor `optional`."""
        optional = self.optional or ()
        return [name for name in columns if name not in available and name not in optional]

    def find_overlapping_columns(self, columns: list[str]) -> set[str]:
        """Return those of `columns` whose key is nested in that of another, and those others."""
        if not self.nested:
            return set()
        names = {tuple(self.get_key_path(name)): name for name in columns}
        return {
            name
            for path in names
            for length in range(1, len(path))
            if path[:length] in names
            for name in (names[path], names[path[:length]])
        }

    def get_key_path(self, column: str) -> list[str]:
        return (self.nested or {}).get(column, [column])

    @field_validator("format")
    @classmethod
    def _validate_format(cls, value: str) -> str:
        if (name := resolve_format_name(value)) is None:
            raise ValueError(f"Input should be one of {', '.join(FORMATS)}")
        return name

    @field_validator("delimiter", "quote", "escape", "comment")
    @classmethod
    def _validate_character(cls, value: str) -> str:
        value = _DELIMITER_NAMES.get(value, value)
        if len(value) > 1 or not value.isascii() or value in ("\r", "\n"):
            raise ValueError("Input should be one ASCII character")
        return value

    @field_validator("columns", "missing", mode="before")
    @classmethod
    def _parse_list(cls, value: Any) -> Any:
        items = value if isinstance(value, list | tuple) else str(value).split(",")
        return [str(item).strip() for item in items]

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, value: str) -> str:
        try:
            "".encode(value)
            return codecs.lookup(value).name.removesuffix("-sig")
        except LookupError:
            raise ValueError("Input should be an encoding such as cp1252 or utf-16") from None

    @field_validator("zone")
    @classmethod
    def _validate_zone(cls, value: str | None) -> str | None:
        try:
            return value and zoneinfo.ZoneInfo(value).key
        except (KeyError, ValueError, OSError):
            raise ValueError("Input should be a time zone such as Europe/Paris") from None
