"""A method's result for a summary, and the snapshot that is published from it.

The order of each class's fields is a stored format.
"""

from typing import Literal, NamedTuple

from driftgrid.arrays import Floats, Ints
from driftgrid.grid.summary import GridSummary

NOISE = -1


class Clustering(NamedTuple):
    """A method's result. `per_cell` and `constants` are stored with the snapshot.

    `per_cell["reach"]`, if present, is each cell's assignment radius for labeling.
    """

    labels: Ints  # per cell: a cluster's number, or NOISE
    per_cell: dict[str, Floats] = {}  # noqa: RUF012 - one value per cell, such as a density
    constants: dict[str, Floats] = {}  # noqa: RUF012 - small arrays, such as each axis's scale


class Event(NamedTuple):
    """`id` was born or faded, absorbed the `related` ids, or lost them in a split.

    `weight` is that of the rows whose cluster changed. `significance` is the evidence that the
    stream changed there, in standard deviations. Both are None in events that 0.1.0 stored.
    """

    kind: Literal["born", "merged", "split", "faded"]
    id: int
    related: list[int]
    weight: float | None = None
    significance: float | None = None


class Snapshot(NamedTuple):
    """The clusters at `summary.time`. Here `clustering.labels` are persistent cluster ids."""

    summary: GridSummary
    clustering: Clustering
    events: list[Event]
