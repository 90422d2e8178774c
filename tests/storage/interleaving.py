"""Runs several actors on one run directory, in a seeded order of their file operations."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor


class Crash(BaseException):
    """Not an `Exception`, so no cleanup runs, as when a process is killed."""


class Scheduler:
    """One actor runs at a time. Before each file operation it may be suspended, or crash."""

    def __init__(self, seed):
        self.random, self.crash_count = random.Random(seed), 0
        self._semaphores, self._local = [], threading.local()

    def intercept(self, directory, crash_probability=0.0):
        directory._file_system = _FileSystem(directory._file_system, self, crash_probability)
        return directory

    def run_actors(self, *actors):
        """Each actor is a function, which is called again after a crash."""
        self._semaphores = [threading.Semaphore(index == 0) for index in range(len(actors))]
        with ThreadPoolExecutor(len(actors)) as executor:
            [*executor.map(self._run_actor, actors, [*self._semaphores])]

    def switch_actor(self):
        if self.random.random() < 0.2:
            self.random.choice(self._semaphores).release()
            self._local.semaphore.acquire()

    def _run_actor(self, actor, semaphore):
        self._local.semaphore = semaphore
        semaphore.acquire()
        try:
            while True:
                try:
                    return actor()
                except Crash:
                    self.crash_count += 1
        finally:
            self._semaphores.remove(semaphore)
            if self._semaphores:
                self._semaphores[0].release()


class _FileSystem:
    def __init__(self, file_system, scheduler, crash_probability):
        self._file_system, self._scheduler = file_system, scheduler
        self._crash_probability = crash_probability

    def __getattr__(self, name):
        self._scheduler.switch_actor()
        is_write = name in ("open_output_stream", "move", "delete_file")
        if is_write and self._scheduler.random.random() < self._crash_probability:
            raise Crash
        return getattr(self._file_system, name)
