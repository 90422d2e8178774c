"""A stream that is sent to Kafka in stages, with the output that an uninterrupted run gives."""

import threading
from collections import Counter
from itertools import compress

import numpy as np
import pandas as pd
import pyarrow as pa

from driftgrid import Run
from driftgrid.datasets import generate_demo_stream
from driftgrid.state.row_quality import FUTURE_TIME_REASON
from driftgrid.storage.tables import to_json_lines
from tests.services.processes import Process
from tests.support import COMMAND, assert_same_run, read_job_status, run_job

_ROWS = 40_000
_WRONG_RUN_LENGTH = 60
_SINK_KEYS = {"alerts": "row", "clusters": "id", "events": "id", "labels": "row"}
# No wrong row is this close to the end, so that enough rows follow it in every partition.
_MIN_FOLLOWING_ROWS = 2000


class FaultScenario:
    """Of the topic's four partitions, one has most rows and one has none."""

    def __init__(self, broker, directory, seed=0):
        self.broker, self.directory, self.out = broker, directory, directory / "stream"
        self.sent_count = self.lost_count = self.wrong_count = 0
        self.has_wrong_clocks = False  # whether `send_rows` adds rows whose times are days ahead
        self.lock = threading.RLock()  # which `send_rows` holds
        self._random = np.random.default_rng(seed)
        table = generate_demo_stream(_ROWS, seed).append_column("id", pa.array(np.arange(_ROWS)))
        self._table, self._lines = table, to_json_lines(table)
        self._partitions = self._random.choice(3, _ROWS, p=[0.8, 0.15, 0.05])
        self._is_lost = np.zeros(_ROWS, bool)
        plan = {"columns": "x,y", "time": "time", "half_life": "3m", "every": "3m", "keep": "id"}
        self.expected = self._run_file("file", **plan, alert_rate=0.01)
        self.topic = broker.create_topic(4)
        self._sinks = {table: broker.create_topic() for table in _SINK_KEYS}
        self._processes = []

    def get_arguments(self, *extra_arguments):
        settings = [f"kafka.{table}_topic={topic!r}" for table, topic in self._sinks.items()]
        settings += ["idle_timeout=2", "checkpoint_interval=1"]
        spec = ["--spec", self.directory / "file" / "spec.toml"]
        first = [self.broker.get_url(self.topic), *spec, *(f"--set={s}" for s in settings)]
        return [
            "run",
            "--out",
            self.out,
            *(["--resume"] if self.out.exists() else first),
            *extra_arguments,
        ]

    def start_client(self, *extra_arguments):
        self.client = Process(
            [*COMMAND, *self.get_arguments(*extra_arguments)], self.directory / "client.txt"
        )
        self._processes.append(self.client)
        return self.client

    def send_rows(self, fraction):
        """Send the rows up to this fraction of the stream."""
        with self.lock:
            stop = max(round(fraction * _ROWS), self.sent_count)
            indices = np.arange(self.sent_count, stop)
            lines = [self._lines[index] for index in indices]
            if self.has_wrong_clocks:
                indices, lines = self._add_wrong_rows(indices, lines)
            self.broker.send_messages(self.topic, lines, self._partitions[indices])
            self.sent_count = stop

    def lose_rows(self, row_count):
        """Send rows, and delete those of the first partition. All earlier rows have been read."""
        rows = slice(self.sent_count, self.sent_count + row_count)
        self.send_rows(min(rows.stop / _ROWS, 1.0))
        self.broker.delete_records(self.topic, 0)
        self._is_lost[rows] = self._partitions[rows] == 0
        self.lost_count = np.count_nonzero(self._is_lost)
        self.expected = self._run_file("remaining", spec=self.directory / "file" / "spec.toml")

    def add_partition(self):
        """It gets half of the first partition's later rows."""
        self.broker.add_partitions(self.topic, 5)
        rows = np.arange(self.sent_count, _ROWS, 2)
        self._partitions[rows[self._partitions[rows] == 0]] = 4

    def wait_until_read(self):
        row_count = self.sent_count - self.lost_count + self.wrong_count
        self.client.wait_until(
            lambda: read_job_status(self.out).get("read") == row_count, "the rows to be read"
        )

    def wait_until_published(self):
        """Wait until all snapshots that the rows sent so far complete are published."""
        counts = self.expected.snapshots["rows"].to_numpy()
        due_count = np.count_nonzero(counts < self.sent_count - self.lost_count)
        self.client.wait_until(
            lambda: len([*self.out.glob("snapshots/*.parquet")]) >= due_count, "the snapshots"
        )

    def assert_output(self):
        """After a stop, nothing is missing or duplicated, in the directory or in Kafka."""
        actual = Run(self.out)
        assert read_job_status(self.out)["late"] == 0
        assert_same_run(actual, self.expected, is_unbounded=True, by="id", ignored=["rejected"])
        assert actual.rejected["reason"].to_pylist() == [FUTURE_TIME_REASON] * self.wrong_count
        assert actual.snapshots["rejected"][-1].as_py() <= self.wrong_count
        for table, key in _SINK_KEYS.items():
            sent = self.broker.read_committed(self._sinks[table])
            written = getattr(actual, table).select(["time", key]).to_pylist()
            assert Counter((m["time"], m[key]) for m in sent) == Counter(
                (f"{row['time']:%Y-%m-%dT%H:%M:%S.%f}Z", row[key]) for row in written
            )

    def _run_file(self, name, **options):
        source = self.directory / f"{name}.jsonl"
        source.write_text("\n".join(compress(self._lines, ~self._is_lost)))
        return run_job(source, self.directory / name, **options)

    def _add_wrong_rows(self, indices, lines):
        """Repeat one run of the rows, and 2% of the others, with a time 2 to 1,000 days ahead."""
        is_repeated = self._random.random(len(indices)) < 0.02
        run_start = self._random.integers(max(len(indices), 1))
        is_repeated &= indices < _ROWS - _MIN_FOLLOWING_ROWS
        positions = np.flatnonzero(is_repeated)
        if len(indices) and indices[run_start] < _ROWS - _MIN_FOLLOWING_ROWS:
            positions = np.append(positions, [run_start] * _WRONG_RUN_LENGTH)
        frame = self._table.take(indices[positions]).to_pandas()
        frame["time"] += pd.to_timedelta(self._random.integers(2, 1000, len(frame)), "D")
        wrong_lines = to_json_lines(pa.Table.from_pandas(frame))
        self.wrong_count += len(positions)
        lines = np.insert(np.array(lines, object), positions, wrong_lines)
        return np.insert(indices, positions, indices[positions]), lines

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self._processes:
            process.kill()
