"""The time from sending a row to Kafka until its alert can be read, at a steady rate of rows."""

import argparse
import json
import multiprocessing
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from benchmarks.formatting import print_table
from benchmarks.streams import Stream
from driftgrid.sources.kafka.producer import produce_rows
from driftgrid.sources.kafka.settings import Address
from tests.services.broker import Broker
from tests.services.processes import Process
from tests.support import COMMAND

_PARTITION_COUNT = 4
_WARM_UP_SECONDS = 60.0  # in which the job starts and reads its backlog
_RUN_OPTIONS = ["--time", "time", "--half-life", "30s", "--every", "5s", "--alert-rate", 0.001]
# The engine, the delivery and further options.
_CASES = [
    ("flink", "at-least-once", []),
    ("flink", "at-least-once", ["--labels"]),
    ("flink", "exactly-once", []),
    ("local", "at-least-once", []),
]


def _send_rows(address: Address, rate: int, seconds: float) -> None:
    batches = Stream(round(rate * seconds), is_shuffled=True).generate_batches()
    produce_rows(address, (batch.rename_columns({"t": "time"}) for batch in batches), rate)


def _measure_latencies(broker: Broker, topic: str, start: float, end: float) -> list[float]:
    """Return the seconds from the time of each row between `start` and `end` to its alert."""
    consumer = Consumer({"bootstrap.servers": broker.servers, "group.id": "latency"})
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    latencies, row_time = [], 0.0
    while row_time < end and time.time() < end + _WARM_UP_SECONDS:
        if (message := consumer.poll(0.1)) is not None and (value := message.value()):
            row_time = np.datetime64(json.loads(value)["time"][:-1], "us").astype(int) / 1e6
            if start <= row_time:
                latencies.append(time.time() - row_time)
    consumer.close()
    return latencies


def _measure_case(
    broker: Broker, directory: Path, rate: int, seconds: float, case: tuple[str, str, list[str]]
) -> list[Any]:
    (engine, delivery, options), start = case, time.time() + _WARM_UP_SECONDS
    source, sink = broker.create_topic(_PARTITION_COUNT), broker.create_topic()
    address, duration = Address(broker.servers, source), _WARM_UP_SECONDS + seconds + 15
    sender = multiprocessing.Process(target=_send_rows, args=(address, rate, duration))
    sender.start()
    arguments = ["run", address, "--out", directory / sink, "--engine", engine, *options]
    arguments += [f"--set=kafka.alerts_topic={sink}", f"--set=kafka.alerts_delivery={delivery}"]
    try:
        with Process([*COMMAND, *arguments, *_RUN_OPTIONS], directory / f"{sink}.txt"):
            latencies = _measure_latencies(broker, sink, start, start + seconds)
    finally:
        sender.terminate()
    quantiles = np.quantile(latencies, [0.5, 0.95, 1.0]).tolist()
    return [" ".join([engine, *options]), delivery, len(latencies), *quantiles]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=10_000, help="rows a second")
    parser.add_argument("--seconds", type=float, default=60.0, help="measured, for each case")
    parser.add_argument("--cases", type=int, default=len(_CASES), help="run only the first few")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, Broker(Path(name)) as broker:
        rows = (
            _measure_case(broker, Path(name), arguments.rate, arguments.seconds, case)
            for case in _CASES[: arguments.cases]
        )
        headings = ["Engine", "Delivery", "Alerts", "Median", "95th percentile", "Maximum"]
        print_table(f"Seconds to an alert, at {arguments.rate:,} rows/s", headings, rows)


if __name__ == "__main__":
    main()
