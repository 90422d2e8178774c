"""The plans that the coordinator of an unbounded run publishes for its readers.

The file is not part of a checkpoint. Aggregates carry their plan, so a reader may use a stale one.
"""

from driftgrid.arrays import Floats
from driftgrid.state.plans import PlanChange
from driftgrid.state.serialization import Record, deserialize, serialize
from driftgrid.storage.commit_log import WORK_DIRECTORY
from driftgrid.storage.run_directory import RunDirectory

_FILE_NAME = f"{WORK_DIRECTORY}/plans.state"


class PublishedPlans(Record, tag="published_plans"):
    changes: list[PlanChange]
    reference: Floats  # the spacings that suit the latest plan
    ignored_columns: list[str]  # those that are not to be treated as new


class PlanFile:
    def __init__(self, directory: RunDirectory) -> None:
        self._directory = directory
        self._data = b""
        self._plans: PublishedPlans | None = None

    def read_plans(self) -> PublishedPlans | None:
        """None until the coordinator has started."""
        try:
            data = self._directory.read_bytes(_FILE_NAME)
        except FileNotFoundError:
            return None
        if data != self._data:
            self._data, self._plans = data, deserialize(data, PublishedPlans)
        return self._plans

    def write_plans(self, plans: PublishedPlans) -> None:
        if (data := serialize(plans)) != self._data:
            self._directory.write_bytes(_FILE_NAME, data)
            self._data, self._plans = data, plans
