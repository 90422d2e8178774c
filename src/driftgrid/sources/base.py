"""The interface of a source. To add one, implement `Source` and name it in `registry.SOURCES`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from driftgrid.arrays import Floats, Ints
from driftgrid.config.options import get_named_columns
from driftgrid.config.spec import Options, Spec
from driftgrid.formats.base import ColumnUses
from driftgrid.formats.batch import Batch
from driftgrid.formats.input_format import InputFormat
from driftgrid.state.splits import EnumeratorState, Split
from driftgrid.state.watermarks import Progress, WatermarkTracker
from driftgrid.storage.manifest import Manifest
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.status import JobStatus

BOUNDED_SAMPLE_SIZE = 100_000
UNBOUNDED_SAMPLE_SIZE = 10_000


class InputExtent(NamedTuple):
    """What is known of the entire input. "model" is that of a `Clusterer`."""

    kind: Literal["bounded", "unbounded", "model"]
    row_count: float = math.inf
    time_unit: float = 1.0  # the seconds in a duration without a unit, where times are dates
    is_growing: bool = False  # whether `row_count` counts only the rows so far

    @property
    def is_complete(self) -> bool:
        return math.isfinite(self.row_count) and not self.is_growing


class SourceSample(NamedTuple):
    """The rows from which a run is planned, and what its `Manifest` has to record."""

    batch: Batch
    input_format: InputFormat
    extent: InputExtent
    splits: Sequence[Split] = ()
    manifest_fields: Mapping[str, Any] = {}


class SourceBatch(NamedTuple):
    batch: Batch
    # Takes the numbers and times of the batch's accepted rows.
    get_progress: Callable[[Ints, Floats], list[Progress]]
    has_row_numbers: bool = True  # otherwise its rows count from 0


class Source[Task](Protocol):
    """An input that is read in tasks, which can run in parallel. Subclass this for its defaults.

    Flink runs any source whose `Task` is `SplitAssignment`. Another names a `flink_connector`, and
    needs its wiring in `jobs.flink.sources`.
    """

    # The column in which the source gives its own event time, and its name for users.
    time_column: ClassVar[str | None] = None
    time_description: ClassVar[str] = "row number"
    # Columns that the source adds to each record, and that are copied beside the labels.
    metadata_columns: ClassVar[tuple[str, ...]] = ()
    # The one of those that has each record's partition, whose rows have their own order.
    partition_column: ClassVar[str | None] = None
    # Whether a restart reads the same batches, and so writes the same files.
    is_replayable: ClassVar[bool] = False
    # The connector that reads the records on Flink. With None, the Python workers read splits.
    flink_connector: ClassVar[str | None] = None

    spec: Spec
    manifest: Manifest
    directory: RunDirectory | None = None  # set by `Job`, for state that outlives a checkpoint
    enumerator_state: EnumeratorState  # checkpointed, for `poll_tasks`

    def __init__(
        self, spec: Spec, manifest: Manifest, client_properties: Mapping[str, str] | None = None
    ) -> None:
        """`client_properties` has its secrets resolved, for workers that lack the environment."""
        self.spec, self.manifest = spec, manifest
        self.enumerator_state = EnumeratorState()

    @classmethod
    def accepts_options(cls, options: Options) -> bool:
        """Whether this source reads `options.source`."""

    @classmethod
    def normalize_address(cls, address: str) -> str:
        """The form in which the spec saves `address`."""
        return address

    @classmethod
    def sample_input(cls, options: Options) -> SourceSample:
        """Detect the format, and read a sample. This may wait for `options.first_input_timeout`."""

    @cached_property
    def row_count(self) -> int | None:
        """None if the source is unbounded."""
        return None

    @property
    def is_bounded(self) -> bool:
        return self.row_count is not None

    @property
    def watermark_tracker(self) -> WatermarkTracker[Any, Any]:
        """One instance, in which the coordinator records each `SourceBatch.get_progress`."""

    def poll_tasks(self) -> Iterator[Sequence[Task]]:
        """Yield the available tasks, possibly none, until the input ends.

        A replayable source yields all its tasks at once.
        """

    def read_task(self, task: Task, columns: list[str]) -> Iterator[SourceBatch]:
        """Parse the task's records. This runs in any worker, and changes no state."""

    def find_task_columns(self, task: Task) -> dict[str, list[str]]:
        """The key path of each column that the task's records have, from a few of them.

        A source that returns none never has new columns.
        """
        return {}

    def find_changed_input(self) -> str | None:
        """The name of something that differs from the manifest, so that the run cannot resume."""
        return None

    def detect_idleness(self) -> None:
        """Tell `watermark_tracker` which parts of the input should no longer hold it back."""
        return

    def pop_unsaved_changes(self) -> bool:
        """Whether `detect_idleness` has changed the tracker's state since the last call."""
        return False

    def finish_reading(self) -> None:
        """Account for what was never read, once every task of a bounded input is recorded."""
        return

    def commit_checkpoint(self) -> None:
        """Tell the input's owner how far it was read, after a checkpoint of the local engine."""
        return

    def get_status(self) -> JobStatus:
        """The source's own keys of `status.json`."""
        return {}

    def measure_lag(self, status: JobStatus) -> int | None:
        """The number of rows not yet read, or None if that is unknown."""
        return None if self.row_count is None else max(self.row_count - status.get("read", 0), 0)


def get_column_uses(options: Options) -> ColumnUses:
    ordinal_text = [name for name, levels in options.ordinal.items() if levels]
    text_columns = [*options.categorical, *ordinal_text]
    return ColumnUses(options.time, get_named_columns(options), text_columns, options.keep)
