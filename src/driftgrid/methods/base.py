"""The interface of a clustering method: what a shard stores, when it deletes, how to cluster."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from driftgrid.analysis.snapshot import Clustering, Snapshot
from driftgrid.arrays import Floats, Ints
from driftgrid.config.spec import FrozenModel, ModelOptions, ModelSpec, Roles
from driftgrid.errors import ConfigurationError
from driftgrid.features.rows import Rows
from driftgrid.grid.aggregation import PartialAggregate, aggregate_rows
from driftgrid.grid.cells import Cells, merge_cells
from driftgrid.grid.summary import GridSummary
from driftgrid.grid.timeline import Timeline
from driftgrid.grid.transform import Grid


class TimestampedCells(NamedTuple):
    """Cells, and the time as of which their weights are given."""

    cells: Cells
    time: float


class Sample(NamedTuple):
    """The data from which a spec is planned.

    Attributes
    ----------
    rows : Rows
        The first rows of an unbounded input, or rows from throughout a bounded one.
    options : ModelOptions
        The settings that the user configured, as opposed to those that were planned.
    time_per_row : float
        The mean time between consecutive rows of the full input.
    input_row_count : float
        The number of rows in the full input; infinite if it is unknown.
    """

    rows: Rows
    options: ModelOptions
    time_per_row: float
    input_row_count: float


class Method(ABC):
    """The base class of clustering methods. Only `find_clusters` is abstract.

    The engines and `Clusterer` call a method in this order:

    1. `plan_spec`, once, on a sample.
    2. `aggregate_rows`, on each batch, in the reader.
    3. `update_cells`, in each shard, when a tick ends or a snapshot is requested.
    4. `find_clusters`, on the merged cells of all shards, for each snapshot.

    Each process builds its own instance from the spec, so an instance must hold no state that
    changes. State belongs in `Cells.method_state` or in the returned `Clustering`. Results must not
    depend on the order of the rows or on how they were batched.

    By default, cells decay uniformly and are deleted at `spec.min_weight`.

    Parameters
    ----------
    spec : ModelSpec
        The planned settings. `spec.parameters` holds the method's own.

    Attributes
    ----------
    spec : ModelSpec
        The constructor's argument.
    grid : Grid
        Converts values to positions in cells.
    timeline : Timeline
        Converts times to ticks and decay factors.
    Parameters : type[FrozenModel]
        The model that validates `spec.parameters`. By default no key is allowed.
    drops_heavy_cells : bool
        Whether a cell heavier than `spec.min_weight` can be deleted. If so, weight that is missing
        from the later of two snapshots does not mean that their cells are misaligned.
    has_additive_aggregates : bool
        Whether the results of `aggregate_rows` for two batches may be summed by tick and cell
        before a shard receives them.
    is_incremental : bool
        Whether `find_clusters` depends on `previous`, so that a query between scheduled snapshots
        must not replace it.
    has_grid_cells : bool
        Whether a cell is a box of the grid. Otherwise it keeps its key, and is not divided, when
        the grid changes.
    axis_parameters : tuple of str
        The keys of `spec.parameters` that depend on the grid, and are planned again with it unless
        the user set them.
    supports_size_settings : bool
        Whether `find_clusters` applies `spec.scaled_min_cluster_size` and `spec.target_clusters`.
        Otherwise those settings are rejected.
    """

    Parameters: ClassVar[type[FrozenModel]] = FrozenModel
    drops_heavy_cells: ClassVar[bool] = False
    has_additive_aggregates: ClassVar[bool] = True
    is_incremental: ClassVar[bool] = False
    has_grid_cells: ClassVar[bool] = True
    axis_parameters: ClassVar[tuple[str, ...]] = ()
    supports_size_settings: ClassVar[bool] = False

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.grid = Grid(spec.grid, spec.roles)
        self.timeline = Timeline(spec)

    @classmethod
    def check_options(cls, options: ModelOptions) -> None:
        """Raise `ConfigurationError` for a setting that the method cannot apply.

        Parameters
        ----------
        options : ModelOptions
            The settings of a new run, or the offline settings of a query.
        """
        for key in () if cls.supports_size_settings else ("min_cluster_size", "target_clusters"):
            if getattr(options, key) is not None:
                raise ConfigurationError(f"The method '{options.method}' does not support {key}.")

    @classmethod  # noqa: B027 - optional
    def check_roles(cls, roles: Roles) -> None:
        """Raise `ConfigurationError` for columns that the method cannot cluster as configured.

        Parameters
        ----------
        roles : Roles
            The clustered columns, before `plan_spec`.
        """

    @classmethod
    def plan_spec(cls, spec: ModelSpec, sample: Sample) -> ModelSpec:
        """Select the settings that the method needs and `spec` does not yet hold.

        It is called again when the grid is planned again, with the parameters of the first plan
        except `axis_parameters`.

        Parameters
        ----------
        spec : ModelSpec
            The spec with the default grid and schedule, and the configured `parameters`.
        sample : Sample
            The rows to plan from, and the settings that the user configured.

        Returns
        -------
        ModelSpec
            The spec for the run. It is stored, so a resumed run does not plan again.
        """
        return spec

    def create_empty_cells(self) -> Cells:
        """Return a table without cells. A method that uses `method_state` overrides its width."""
        return Cells(
            keys=np.empty(0, dtype=np.int64),
            coords=np.empty((0, self.grid.dimension_count), dtype=np.int64),
            categorical_keys=np.empty((0, 1 + len(self.spec.roles.categorical)), dtype=np.int64),
            weights=np.empty(0),
            squared_weights=np.empty(0),
            linear_sums=np.empty((0, len(self.grid.centers))),
            method_state=np.empty((0, 0)),
        )

    def aggregate_rows(self, rows: Rows, ticks: Ints) -> dict[int, PartialAggregate]:
        """Pre-aggregate a batch, and partition it among the shards.

        Parameters
        ----------
        rows : Rows
            The validated rows, in any order.
        ticks : array of shape (rows,)
            The tick of each row, from `timeline.to_ticks`.

        Returns
        -------
        dict[int, PartialAggregate]
            The aggregate of each shard that receives rows, by shard index.
        """
        weights = self.timeline.compute_weights(rows.times, ticks)
        return aggregate_rows(self.grid, rows, ticks, weights, self.spec.shards)

    def update_cells(
        self, table: TimestampedCells, arrivals: Sequence[TimestampedCells], time: float
    ) -> Cells:
        """Add new cells to a shard's table, decay it, and delete its sparse cells.

        The arguments must not be modified, since the same call also serves queries, whose results
        are discarded.

        Parameters
        ----------
        table : TimestampedCells
            The shard's cells. The time of a new shard's empty table is -inf.
        arrivals : Sequence[TimestampedCells]
            Cells from `aggregate_rows`, each with the end time of its tick. A key can occur in
            several of them, and late rows can be older than `table.time`.
        time : float
            The time to advance to.

        Returns
        -------
        Cells
            The shard's new table, with weights as of `time`.
        """
        tables = [table, *arrivals]
        factors = [self.timeline.get_decay_factor(timestamped.time, time) for timestamped in tables]
        return merge_cells(
            [timestamped.cells for timestamped in tables], factors, self.spec.min_weight
        )

    def compute_decay_factors(self, table: TimestampedCells, time: float) -> Floats:
        """Return the fraction of each cell's weight that remains later, unless it is deleted.

        This is used to subtract one snapshot from another, and must agree with `update_cells`.

        Parameters
        ----------
        table : TimestampedCells
            The cells of the earlier snapshot.
        time : float
            The time of the later snapshot.

        Returns
        -------
        array of shape (cells,)
        """
        return np.full(table.cells.size, self.timeline.get_decay_factor(table.time, time))

    def rescale_state(self, method_state: Floats, factors: Floats) -> Floats:
        """Convert the `method_state` of cells or arrivals from an earlier grid to this one.

        Parameters
        ----------
        method_state : array of shape (cells, columns)
            The state on the earlier grid.
        factors : array of shape (earlier axes, axes)
            Multiplying a row of lengths in the earlier grid's cells by this gives them in this
            grid's.

        Returns
        -------
        array with a row per cell
        """
        return method_state

    def get_creation_times(self, summary: GridSummary) -> Floats:
        """Return the time at which each cell was last created, or -inf if it is not recorded.

        A cell that was deleted and created again after a snapshot contains none of that snapshot's
        weight, so nothing is subtracted from it.

        Parameters
        ----------
        summary : GridSummary
            The cells of a snapshot.

        Returns
        -------
        array of shape (cells,)
        """
        return np.full(summary.size, -np.inf)

    @abstractmethod
    def find_clusters(self, summary: GridSummary, previous: Snapshot | None) -> Clustering:
        """Cluster the cells of a snapshot.

        Parameters
        ----------
        summary : GridSummary
            The cells of all shards. It can be empty.
        previous : Snapshot or None
            The last scheduled snapshot, if there is one. Its labels are persistent ids.

        Returns
        -------
        Clustering
            Each cell's cluster, numbered from 0, or `NOISE`. The caller converts the numbers to
            persistent ids.
        """
