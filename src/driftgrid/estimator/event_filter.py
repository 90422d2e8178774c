"""Removing the chance differences between two independent clusterings of a decaying stream."""

import math
from collections.abc import Set

import msgspec
import numpy as np

from driftgrid.analysis.change import ChangeTest
from driftgrid.analysis.snapshot import Event, Snapshot

# In standard deviations.
_MIN_SIGNIFICANCE = 4.0


class EventFilter(msgspec.Struct):
    """Drops each event that has too little significance, and the later event that reverses it.

    Clusters that dropped events connect form a group. The reported events imply a number of
    clusters for each group, and only an event that changes that number is reported. The fields are
    saved with the model.
    """

    # Each cluster's group, which is the id of one present or former member.
    groups: dict[int, int] = msgspec.field(default_factory=dict)
    reported_counts: dict[int, int] = msgspec.field(default_factory=dict)  # by group

    def select_events(self, snapshot: Snapshot, weight_unit: float) -> list[Event]:
        """Return the events to report, with each dropped birth whose cluster now grows."""
        summary, labels = snapshot.summary, snapshot.clustering.labels
        if not summary.size:
            return self.filter_events(snapshot.events)
        ids, first_cells = np.unique(labels, return_index=True)
        growths = ChangeTest(summary, None).score_growth(labels)[first_cells]
        events = self.filter_events(snapshot.events, set(ids[growths <= -_MIN_SIGNIFICANCE]))
        for cluster_id, growth in zip(ids.tolist(), growths.tolist(), strict=True):
            group = self.groups.get(cluster_id, cluster_id)
            if growth >= _MIN_SIGNIFICANCE and self.reported_counts.get(group) == 0:
                self.reported_counts[group] = 1
                weight = float(summary.weights[labels == cluster_id].sum()) * weight_unit
                events.append(Event("born", cluster_id, [], weight, round(growth, 3)))
        return events

    def filter_events(self, events: list[Event], fading_ids: Set[int] = frozenset()) -> list[Event]:
        """Return the events to report, each with only those `related` ids that are to be.

        In a split into several, a part in `fading_ids` is the old rows between the others.
        """
        reported = []
        for event in events:
            # An event's significance is the maximum over its parts, so more parts need more.
            critical_z = _MIN_SIGNIFICANCE + math.log(len(event.related) or 1)
            is_significant = event.significance is None or event.significance >= critical_z
            if event.related:
                record = self._record_split if event.kind == "split" else self._record_merge
                parts = set(event.related)
                if event.kind == "split":
                    parts = parts - fading_ids or parts
                related = [
                    id
                    for id in event.related
                    if record(event.id, id, is_significant and id in parts)
                ]
                reported += [event._replace(related=related)] if related else []
            elif event.kind == "born":
                self.reported_counts[self._get_group(event.id)] = int(is_significant)
                reported += [event] if is_significant else []
            elif self._record_fade(event.id) and is_significant:
                reported.append(event)
        return reported

    def _get_group(self, cluster_id: int) -> int:
        """An unknown cluster is a group of its own, and counts as reported."""
        group = self.groups.setdefault(cluster_id, cluster_id)
        self.reported_counts.setdefault(group, 1)
        return group

    def _record_split(self, old_id: int, new_id: int, is_significant: bool) -> bool:
        """Return whether to report that `new_id` split from `old_id`."""
        group = self._get_group(old_id)
        if self.reported_counts[group] > 1:
            self.reported_counts[group] -= 1
            return False
        if not is_significant:
            self.groups[new_id] = group
        return is_significant

    def _record_merge(self, surviving_id: int, old_id: int, is_significant: bool) -> bool:
        """Return whether to report that `old_id` merged into `surviving_id`."""
        group, old_group = self._get_group(surviving_id), self._get_group(old_id)
        del self.groups[old_id]
        if group != old_group:
            self.groups |= {id: group for id, other in self.groups.items() if other == old_group}
            self.reported_counts[group] += self.reported_counts.pop(old_group)
        is_reported = is_significant and self.reported_counts[group] > 1
        self.reported_counts[group] -= is_reported
        return is_reported

    def _record_fade(self, old_id: int) -> bool:
        """Return whether `old_id` was the last cluster of a group that had been reported."""
        group = self._get_group(old_id)
        del self.groups[old_id]
        return group not in self.groups.values() and self.reported_counts.pop(group) > 0
