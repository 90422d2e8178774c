"""Deciding which partitions time waits for, from their progress and the broker's end offsets."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from driftgrid.config.spec import Spec
from driftgrid.state.partition_watermarks import PartitionWatermarkTracker

# In multiples of `idle_timeout`: how fast a partition's rows cease to count as recent.
_WEIGHT_HALF_LIFE = 30
_MAX_LAG_INTERVALS = 10


def get_max_lag(spec: Spec) -> float:
    """How far a caught-up partition may trail the majority's time, and still be waited for."""
    return _MAX_LAG_INTERVALS * spec.every + spec.lateness


@dataclass
class _Activity:
    """All but `max_time` and the offsets are monotonic times."""

    max_time: float
    next_offset: int
    advance_time: float  # when `max_time` last advanced, while it was not behind
    message_time: float = -math.inf
    ahead_time: float = math.inf  # since when it has been ahead
    caught_up_time: float = -math.inf  # all that the partition held at this time has been read
    # An end offset that has not been reached, and when it was requested.
    target: tuple[int, float] | None = None


class IdlenessDetector:
    """Inactivity may also mean a slow reader, an open transaction or an outage.

    So a partition is judged only as of a time up to which it is known to have been read.
    """

    def __init__(self, tracker: PartitionWatermarkTracker, spec: Spec) -> None:
        self._tracker, self._idle_timeout, self._max_ahead = (
            tracker,
            spec.idle_timeout,
            spec.max_ahead,
        )
        self._max_lag = get_max_lag(spec)
        self._has_timestamps = spec.time_kind == "timestamp"
        self._majority_time, self._majority_advance_time = -math.inf, -math.inf
        self._activities: dict[int, _Activity] = {}
        self._update_time: float | None = None
        self._idle_partitions: set[int] = set()

    def record_end_offsets(self, end_offsets: Mapping[int, int], request_time: float) -> None:
        self._tracker.are_partitions_known = True
        for partition, activity in self._activities.items():
            end_offset, target = end_offsets.get(partition, 0), activity.target
            if target is None or end_offset < target[0]:
                activity.target = end_offset, request_time

    def is_caught_up(self, now: float) -> bool:
        """Whether every partition has been read up to where it ended a timeout ago, or later."""
        times = (activity.caught_up_time for activity in self._activities.values())
        return now - min(times, default=-math.inf) <= self._idle_timeout

    def restart_timeouts(self, now: float) -> None:
        """After an outage, producers get an entire timeout in which to send what they buffered."""
        for activity in self._activities.values():
            activity.advance_time = now

    def classify_partitions(self, now: float) -> None:
        tracker, timeout = self._tracker, self._idle_timeout
        if self._update_time is not None:
            tracker.decay_weights(0.5 ** ((now - self._update_time) / timeout / _WEIGHT_HALF_LIFE))
        self._update_time, majority_time = now, tracker.get_majority_time()
        if majority_time != self._majority_time:
            self._majority_time, self._majority_advance_time = majority_time, now
        if self._has_timestamps and math.isfinite(majority_time):
            tracker.silent_duration = now - self._majority_advance_time
        self._update_activities(now, majority_time)
        idle, behind = set[int](), set[int]()
        for partition, activity in self._activities.items():
            if activity.caught_up_time < activity.advance_time + timeout:
                continue
            if now - activity.message_time < timeout:
                # A busy partition is seldom at its very end.
                if activity.target is None or now - activity.target[1] < timeout:
                    behind.add(partition)
            elif activity.target is None:
                idle.add(partition)
        tracker.idle_partitions, tracker.behind_partitions = set(idle), behind
        self._idle_partitions = idle
        others = [a for a in self._activities.values() if math.isinf(a.ahead_time)]
        caught_up_time = min((activity.caught_up_time for activity in others), default=-math.inf)
        tracker.ahead_partitions = {
            p for p, a in self._activities.items() if caught_up_time >= a.ahead_time + timeout
        }

    def _update_activities(self, now: float, majority_time: float) -> None:
        tracker = self._tracker
        for partition, offsets in tracker.ledger.state.partitions.items():
            max_time = tracker.max_times.setdefault(partition, -math.inf)
            activity = self._activities.setdefault(
                partition, _Activity(max_time, offsets.next_offset, now)
            )
            is_current = max_time >= majority_time - self._max_lag
            was_woken = partition in self._idle_partitions - tracker.idle_partitions
            if was_woken or (max_time != activity.max_time and is_current):
                activity.advance_time = now
            if offsets.next_offset != activity.next_offset:
                activity.message_time = now
            activity.max_time, activity.next_offset = max_time, offsets.next_offset
            is_ahead = max_time > majority_time + tracker.silent_duration + self._max_ahead
            activity.ahead_time = min(activity.ahead_time, now) if is_ahead else math.inf
            if activity.target is not None and offsets.position >= activity.target[0]:
                activity.caught_up_time, activity.target = activity.target[1], None
