"""The settings of a run, in typed parts: source, model and execution."""

import math
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, model_validator

SPEC_VERSION = 2
DURATION_KEYS = (
    "half_life",
    "every",
    "tick",
    "lateness",
    "max_ahead",
    "max_clock_skew",
    "retention",
)
MAX_CLOCK_SKEW_SECONDS = 300.0  # the default, where times have a known unit
# The keys that can differ when existing cells are clustered again.
OFFLINE_KEYS = ("detail", "min_cluster_size", "target_clusters", "parameters")

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
# A number in the column's own unit, or text with a unit: "10m", "500m".
Quantity = float | str
TimeKind = Literal["row", "number", "timestamp"]
FeatureKind = Literal["geo", "numeric", "cyclic", "vector"]
VectorMetric = Literal["cosine", "euclidean"]


class FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Axis(FrozenModel):
    """One coordinate's scale. It is symlog around `centre` if `knee`, the threshold, is finite."""

    centre: float
    width: Positive
    knee: float = Field(default=math.inf, gt=0)


class GridSpec(FrozenModel):
    """The axes of each of `Roles.features`, in order."""

    axes: list[Axis]
    # One row for each grid dimension. With None, the grid's dimensions are the axes.
    projection: list[list[float]] | None = None


class GridChange(FrozenModel):
    """The grid, and the method's parameters, for the rows after the time `start`."""

    start: float
    reason: str
    grid: GridSpec
    parameters: dict[str, Any] = {}


class Feature(NamedTuple):
    """A clustered column, or the pair of geodetic columns, that has axes in the grid."""

    name: str  # the column's name, or "geo"
    kind: FeatureKind
    columns: tuple[str, ...]  # the input's columns
    numbers: slice  # of `Rows.numbers`
    axes: slice  # of `GridSpec.axes`
    weight: float  # the factor on distances along its axes


class Roles(FrozenModel):
    """The role of each clustered column. Ordinal columns are among `numeric`, as ranks."""

    numeric: list[str] = []
    categorical: list[str] = []
    geo: tuple[str, str] | None = None
    ordinal: dict[str, list[str]] = {}
    error: dict[str, str | float] = {}
    cyclic: dict[str, float] = {}  # each column's period
    vectors: dict[str, int] = {}  # each column's length
    vector_metric: VectorMetric = "cosine"
    weight: str | None = None  # the column of row weights, which is not clustered
    weight_unit: float = 1.0  # as in `ModelSpec`
    feature_weights: dict[str, float] = {}  # by `Feature.name` or categorical column; 1 if absent
    optional: list[str] = []  # the columns that a table may lack; their values are then missing

    @property
    def scalars(self) -> list[str]:
        """The columns with one number in each row, which come first in `Rows.numbers`."""
        return [*(self.geo or ()), *self.numeric, *self.cyclic]

    @property
    def numbers(self) -> list[str]:
        """A name for each column of `Rows.numbers`: `scalars`, then each vector's elements."""
        elements = (
            f"{name}[{index}]" for name, length in self.vectors.items() for index in range(length)
        )
        return [*self.scalars, *elements]

    @property
    def number_count(self) -> int:
        return len(self.scalars) + sum(self.vectors.values())

    @property
    def columns(self) -> list[str]:
        """The clustered columns of the input."""
        return [*self.scalars, *self.vectors, *self.categorical]

    @property
    def categorical_weights(self) -> list[float]:
        """The factor on the distance of a mismatch, for each of `categorical`."""
        return [self.feature_weights.get(name, 1.0) for name in self.categorical]

    @property
    def axis_count(self) -> int:
        return self.features[-1].axes.stop if self.features else 0

    @cached_property
    def features(self) -> list[Feature]:
        """The features in the order of their axes: geo, numeric, cyclic, vector."""
        # Each has a name, a kind, a count of numbers and a count of axes.
        shapes: list[tuple[str, FeatureKind, int, int]] = [("geo", "geo", 2, 3)] if self.geo else []
        shapes += [(name, "numeric", 1, 1) for name in self.numeric]
        shapes += [(name, "cyclic", 1, 2) for name in self.cyclic]
        shapes += [(name, "vector", length, length) for name, length in self.vectors.items()]
        features, numbers, axes = [], slice(0, 0), slice(0, 0)
        for name, kind, number_count, axis_count in shapes:
            numbers = slice(numbers.stop, numbers.stop + number_count)
            axes = slice(axes.stop, axes.stop + axis_count)
            columns = self.geo if self.geo and kind == "geo" else (name,)
            weight = self.feature_weights.get(name, 1.0)
            features.append(Feature(name, kind, columns, numbers, axes, weight))
        return features

    @property
    def axis_features(self) -> list[Feature]:
        """The feature of each axis."""
        return [
            feature
            for feature in self.features
            for _ in range(feature.axes.start, feature.axes.stop)
        ]


class SourceSettings(FrozenModel):
    """Where the rows come from, how they are parsed, and how their time advances."""

    source: str | None = None
    watch: bool = False
    time: str | None = None
    # Both are in seconds of wall-clock time. The second applies only to planning, so is not saved.
    idle_timeout: Positive = 10.0
    first_input_timeout: float = Field(86_400.0, gt=0, exclude=True)
    input: dict[str, Any] = {}  # the keys of `InputFormat`
    kafka: dict[str, Any] = {}  # the keys of `KafkaSettings`, and client properties


class ExecutionSettings(FrozenModel):
    """What a run writes besides its snapshots, and how the engine checkpoints it."""

    keep: list[str] = []
    labels: bool = False
    label_at_once: bool = False
    checkpoint_interval: Positive = 10.0  # seconds of wall-clock time
    checkpoints: str | None = None
    flink: dict[str, Any] = {}


class _ModelSettings(FrozenModel):
    """The model's keys that have the same type before and after planning."""

    method: str = "auto"
    geo: tuple[str, str] | None = None
    categorical: list[str] = []
    # Levels in ascending order; empty where the values are numbers.
    ordinal: dict[str, list[str]] = {}
    error: dict[str, str | float] = {}
    cyclic: dict[str, Positive] = {}  # each column's period
    # Each vector column's length. Planning adds those that it finds in the sample.
    vectors: dict[str, Annotated[int, Field(ge=1)]] = {}
    vector_metric: VectorMetric = "cosine"
    weight: str | None = None
    feature_weights: dict[str, Annotated[float, Field(ge=0, le=1e6)]] = {}
    cell_size: Quantity | dict[str, Quantity] | None = None
    detail: Positive = 1.0
    min_cluster_size: NonNegative | None = None  # a weight
    target_clusters: int | None = Field(None, ge=1)
    alert_rate: float | None = Field(None, ge=1e-9, lt=1)  # the highest p-value of an alert
    min_weight: float = Field(0.01, ge=0)
    max_cells: int = Field(200_000, ge=64)
    shards: int = Field(8, ge=1, le=1024)
    parameters: dict[str, Any] = {}  # the keys of `Method.Parameters`
    # The keys that are planned again when the stream changes. Planning adds those that are None.
    adapt: list[Literal["grid", "columns"]] = []
    added_columns: list[str] = []  # those of `columns` that earlier rows lack
    later_grids: list[GridChange] = []  # for the changes that the sample shows, in time order


class ModelOptions(_ModelSettings):
    """The model's settings as the user gives them. Planning replaces each None."""

    columns: list[str] | None = None
    time_kind: TimeKind | None = None
    half_life: Quantity | None = None
    every: Quantity | None = None
    tick: Quantity | None = None
    grid: GridSpec | None = None
    weight_unit: Positive | None = None

    def to_model_options(self) -> "ModelOptions":
        """Return a copy that has only the model's keys."""
        return _select_fields(self, ModelOptions)


class ModelSpec(_ModelSettings):
    """The model's planned settings: all that a method sees.

    Durations are in rows, the time column's unit, or seconds, according to `time_kind`.
    """

    columns: list[str]
    time_kind: TimeKind
    half_life: float = Field(gt=0)  # infinite without decay
    every: float = Field(gt=0)  # a multiple of `tick`; infinite for a final snapshot only
    tick: Positive
    grid: GridSpec
    # The row weight that counts as 1 in `Rows`, in cells and in `min_weight`. Tables and
    # `min_cluster_size` have the input's weights.
    weight_unit: Positive = 1.0

    @property
    def scaled_min_cluster_size(self) -> float | None:
        """`min_cluster_size` in the unit of the cells' weights."""
        return None if self.min_cluster_size is None else self.min_cluster_size / self.weight_unit

    @cached_property
    def roles(self) -> Roles:
        return build_roles(self, self.columns, self.weight_unit)

    def to_model_spec(self) -> "ModelSpec":
        """Return the model's keys alone."""
        return self if type(self) is ModelSpec else _select_fields(self, ModelSpec)


class _Versioned(FrozenModel):
    version: int = SPEC_VERSION


class Options(ExecutionSettings, ModelOptions, SourceSettings, _Versioned):
    """All settings as the user gives them. The keys of the three parts share one namespace."""

    lateness: Quantity | None = None
    max_ahead: Quantity | None = None
    max_clock_skew: Quantity | None = None
    retention: Quantity | None = None


class Spec(ExecutionSettings, ModelSpec, SourceSettings, _Versioned):
    """All planned settings of a run, as `spec.toml` holds them."""

    lateness: float = Field(0.0, ge=0)
    max_ahead: float = Field(math.inf, gt=0)
    max_clock_skew: float = Field(0.0, ge=0)
    retention: float = Field(math.inf, gt=0)  # of the output, before the latest snapshot

    @property
    def scores_rows(self) -> bool:
        return self.labels or self.alert_rate is not None

    @model_validator(mode="before")
    @classmethod
    def _migrate_max_ahead(cls, settings: dict[str, Any]) -> dict[str, Any]:
        if not has_version_1_max_ahead(settings):
            return settings
        time_kind, *durations = (
            settings[key] for key in ("time_kind", "half_life", "every", "lateness")
        )
        max_clock_skew = MAX_CLOCK_SKEW_SECONDS * (time_kind == "timestamp")
        max_ahead = get_default_max_ahead(time_kind, *durations)
        return settings | {"max_ahead": max_ahead, "max_clock_skew": max_clock_skew}


def has_version_1_max_ahead(settings: dict[str, Any]) -> bool:
    """Whether `max_ahead` is the default of version 1, which was 100 times any other duration."""
    if settings.get("version") != 1 or settings.get("max_clock_skew") is not None:
        return False
    durations = [settings.get(key, math.inf) for key in ("half_life", "every", "tick")]
    return bool(
        settings.get("max_ahead", 0)
        >= 100 * max(filter(math.isfinite, durations), default=math.inf)
    )


def get_default_max_ahead(
    time_kind: TimeKind, half_life: float, every: float, lateness: float
) -> float:
    """A jump that leaves a third of the weight, and makes the rows of few snapshots late."""
    return math.inf if time_kind == "row" else min(1.5 * half_life, 3 * every) + lateness


def _select_fields[Part: FrozenModel](settings: FrozenModel, part: type[Part]) -> Part:
    return part.model_construct(**{key: getattr(settings, key) for key in part.model_fields})


def with_offline_settings(spec: ModelSpec, settings: dict[str, Any]) -> ModelSpec:
    """The spec with other values of `OFFLINE_KEYS`, for clustering the same cells."""
    parameters = {**spec.parameters, **settings.get("parameters", {})}
    return spec.model_copy(update={**settings, "parameters": parameters})


def build_roles(settings: _ModelSettings, columns: list[str], weight_unit: float = 1.0) -> Roles:
    """Return the roles of `columns`, except those whose feature weight is 0."""
    geo_columns, categorical_names = settings.geo or (), {*settings.categorical}
    weights = {
        "geo" if name in geo_columns else name: weight
        for name, weight in settings.feature_weights.items()
    }
    columns = [name for name in columns if weights.get(name) != 0]
    others = {*categorical_names, *geo_columns, *settings.cyclic, *settings.vectors}
    return Roles(
        numeric=[name for name in columns if name not in others],
        categorical=[name for name in columns if name in categorical_names],
        geo=None if weights.get("geo") == 0 else settings.geo,
        ordinal=settings.ordinal,
        error={
            name: error
            for name, error in settings.error.items()
            if weights.get("geo" if name in geo_columns else name) != 0
        },
        cyclic={name: settings.cyclic[name] for name in columns if name in settings.cyclic},
        vectors={name: settings.vectors[name] for name in columns if name in settings.vectors},
        vector_metric=settings.vector_metric,
        weight=settings.weight,
        weight_unit=weight_unit,
        optional=settings.added_columns,
        feature_weights={name: weight for name, weight in weights.items() if weight},
    )
