"""Logging a run's new plans in the process that submitted it."""

import logging

from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.table_queries import read_plans

_LOGGER = logging.getLogger(__name__)


class PlanLog:
    def __init__(self, directory: RunDirectory) -> None:
        self._directory = directory
        self._names = directory.list_names("plans")
        self._logged_count = len(read_plans(directory))

    def log_new_plans(self) -> None:
        if (names := self._directory.list_names("plans")) != self._names:
            plans = read_plans(self._directory)
            for plan in plans[self._logged_count :]:
                _LOGGER.info("Planned again at %s: %s.", plan["time"], plan["reason"])
            self._names, self._logged_count = names, len(plans)
