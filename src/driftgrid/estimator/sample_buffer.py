"""A `Clusterer`'s sample of rows. Every query covers all rows, so none waits for its tick."""

import math
from typing import NamedTuple

from driftgrid.config.spec import Roles
from driftgrid.features.rows import Rows
from driftgrid.grid.row_sample import RowOrigins, RowSample, merge_samples
from driftgrid.grid.row_sampler import get_sample_capacity, sample_batches
from driftgrid.methods.base import Method
from driftgrid.state.plans import get_plan_method
from driftgrid.state.shard_sample import PlannedSample, convert_sample

_MIN_CAPACITY = 1 << 14
# The rows that are expected to score above the alert threshold.
_MIN_ALERT_COUNT = 20
_MAX_SAMPLE_VALUES = 1 << 23
_MAX_PART_COUNT = 32
_MAX_WAITING_VALUES = 1 << 21


class SampleBufferState(NamedTuple):
    parts: list[RowSample]
    plan: str = ""  # whose columns the parts have


class SampleBuffer:
    """Holds a sample of each recent batch, and merges them only to bound their memory.

    With decay, most rows would enter the sample and soon leave it. So batches wait, and are then
    sampled together.
    """

    def __init__(self, method: Method, alert_rate: float | None) -> None:
        """`method` has the first plan."""
        self._method, self._alert_rate = method, alert_rate
        self._parts: list[RowSample] = []
        self._plan, self.capacity = "", _get_capacity(method.spec.roles, alert_rate)
        self._max_size = 2 * self.capacity  # of all parts
        self._batches: list[tuple[Rows, RowOrigins]] = []
        self._value_count = 0  # in `_batches`

    def add_rows(self, rows: Rows, origins: RowOrigins, plan: str) -> None:
        """`rows` have the columns of `plan`. Their numbers and kept values may be the caller's."""
        if plan != self._plan:
            self.restore_state(SampleBufferState(self.get_parts(plan), plan))
        self._value_count += rows.size * (len(rows.numbers) + len(rows.categories) + 1)
        is_settled = self._parts and not self._method.timeline.decays
        if is_settled or origins.kept is not None or self._value_count > _MAX_WAITING_VALUES:
            self._batches.append((rows, origins))
            self._sample_batches()
        else:
            numbers = rows.numbers if rows.numbers.flags.owndata else rows.numbers.copy()
            self._batches.append((rows._replace(numbers=numbers), origins))

    def get_parts(self, plan: str) -> list[RowSample]:
        """Return samples with the columns of `plan`, which later rows do not change."""
        self._sample_batches()
        planned = (PlannedSample(part, self._plan) for part in self._parts)
        return [convert_sample(self._method, part, plan) for part in planned]

    def snapshot_state(self) -> SampleBufferState:
        parts = self.get_parts(self._plan)
        return SampleBufferState([merge_samples(parts, self.capacity)] if parts else [], self._plan)

    def restore_state(self, state: SampleBufferState) -> None:
        self._parts, self._plan = state
        roles = get_plan_method(self._method, self._plan).spec.roles
        self.capacity = _get_capacity(roles, self._alert_rate)

    def _sample_batches(self) -> None:
        if not self._batches:
            return
        new_parts, threshold = sample_batches(
            self._method.spec, self._batches, self._parts, self.capacity
        )
        self._batches, self._value_count = [], 0
        parts = [*self._parts, *new_parts]
        if sum(part.size for part in parts) > self._max_size:
            parts = [part for part in (part.truncate(threshold) for part in parts) if part.size]
        if parts:
            parts[-1] = parts[-1]._replace(threshold=threshold)
        if len(parts) > _MAX_PART_COUNT or sum(part.size for part in parts) > self._max_size:
            parts = [merge_samples(parts, self.capacity)]
            self._max_size = 2 * max(parts[0].size, self.capacity)  # a row can have several entries
        self._parts = parts


def _get_capacity(roles: Roles, alert_rate: float | None) -> int:
    capacity = max(_MIN_CAPACITY, math.ceil(_MIN_ALERT_COUNT / (alert_rate or 1.0)))
    width = roles.number_count + len(roles.categorical) + 6
    return max(min(capacity, _MAX_SAMPLE_VALUES // width), get_sample_capacity(roles))
