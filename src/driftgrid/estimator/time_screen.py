"""A `Clusterer`'s rows that are ahead of the stream: the reader's and the coordinator's steps."""

import copy
import time
from collections.abc import Callable

import msgspec

from driftgrid.arrays import Floats
from driftgrid.config.spec import Spec
from driftgrid.formats.batch import Batch
from driftgrid.pipeline.future_timestamps import (
    FutureTimestampFilter,
    read_released_rows,
)
from driftgrid.pipeline.validation import ValidatedBatch
from driftgrid.state.held_rows import HeldRowBuffer, HoldState, ReleaseConditions
from driftgrid.state.partition_clock import PartitionClock
from driftgrid.state.time_breaks import compute_weight, get_finite_half_life

Validate = Callable[[Batch], ValidatedBatch]


class TimeScreen(msgspec.Struct):
    hold: HoldState
    clocks: dict[int, PartitionClock] = {}

    def screen_batch(self, spec: Spec, batch: Batch, validate: Validate) -> list[ValidatedBatch]:
        """Return the rows that are decided: those of `batch`, and then any that were held."""
        future_filter = FutureTimestampFilter(spec, self.clocks)
        accepted, votes, held = future_filter.screen_batch(validate(batch), self.hold.time)
        buffer = HeldRowBuffer(spec, self.hold)
        buffer.record_votes(votes)
        if held is not None:
            buffer.add_rows(held)
        released = buffer.release_rows(ReleaseConditions())
        return [accepted, *(read_released_rows(spec, rows, validate) for rows in released)]

    def record_input(self, spec: Spec, times: Floats) -> None:
        """Continue after a bounded input, whose rows had these `times`."""
        if len(times):
            self.hold.time, self.hold.accepted_count = float(times.max()), len(times)
            half_life = get_finite_half_life(spec.half_life, spec.max_ahead)
            self.hold.weight = compute_weight(times, self.hold.time, half_life)

    def preview_release(self, spec: Spec, validate: Validate) -> list[ValidatedBatch]:
        """Return the held rows that would be decided if no more rows came. Nothing changes."""
        if not self.hold.chunks:
            return []
        buffer = HeldRowBuffer(spec, copy.deepcopy(self.hold))
        released = buffer.release_rows(ReleaseConditions([0], wall_time=time.time()))
        return [read_released_rows(spec, rows, validate) for rows in released]
