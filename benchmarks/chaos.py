"""Inject a fault into a Kafka-to-Kafka run at a random time, and compare with a fault-free run.

python -m benchmarks.chaos [RUNS [FIRST_SEED]]
"""

import io
import random
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from driftgrid import check_health
from tests.services.broker import Broker
from tests.services.cluster import Cluster
from tests.services.fault_scenario import FaultScenario
from tests.services.processes import wait_until
from tests.support import read_job_status

_STAGE_COUNT = 24
_SECONDS_BETWEEN_STAGES = 0.25


def kill_taskmanager(scenario: FaultScenario, cluster: Cluster, rng: random.Random) -> None:
    rng.choice(cluster.taskmanagers).kill()


def kill_python_worker(scenario: FaultScenario, cluster: Cluster, rng: random.Random) -> None:
    # A process with children is only the launcher of a worker.
    workers = [worker for worker in cluster.list_python_workers() if not worker.children()]
    rng.choice(workers).kill()


def restart_broker(scenario: FaultScenario, cluster: Cluster, rng: random.Random) -> None:
    scenario.broker.process.kill()
    wait_for_health_name(scenario, "source_error")
    scenario.broker.start()


def kill_embedded_run(scenario: FaultScenario, cluster: Cluster, rng: random.Random) -> None:
    scenario.client.kill()
    scenario.start_client("--parallelism", rng.choice([1, 2]))


def rescale_by_savepoint(scenario: FaultScenario, cluster: Cluster, rng: random.Random) -> None:
    scenario.client.send_signal(signal.SIGINT)
    scenario.client.wait_for_success()
    scenario.start_client("--cluster", cluster.address, "--parallelism", 3)


def send_wrong_clocks(scenario: FaultScenario, cluster: Cluster, rng: random.Random) -> None:
    """A worker is killed too, since held rows must survive a restart."""
    scenario.has_wrong_clocks = True
    scenario.client.wait_until(lambda: scenario.wrong_count, "the wrong rows")
    kill_python_worker(scenario, cluster, rng)


def lose_offsets(scenario: FaultScenario, cluster: Cluster, rng: random.Random) -> None:
    with scenario.lock:
        scenario.wait_until_read()
        scenario.client.send_signal(signal.SIGINT)
        scenario.client.wait_for_success()
        scenario.lose_rows(rng.randrange(100, 3000))
    scenario.start_client("--cluster", cluster.address, "--parallelism", 2)


def add_partition(scenario: FaultScenario, cluster: Cluster, rng: random.Random) -> None:
    """Rows that reach a partition before the job knows of it may be late, so the producer waits."""
    with scenario.lock:
        scenario.add_partition()
        scenario.client.wait_until(
            lambda: "4" in read_job_status(scenario.out)["offsets"], "the new partition"
        )


def fill_disk(scenario: FaultScenario, cluster: Cluster, rng: random.Random) -> None:
    """A limit of 0 on the size of files fails every write, and needs no privileges."""
    for process in scenario.client.list_processes():
        with suppress(psutil.NoSuchProcess):
            process.rlimit(psutil.RLIMIT_FSIZE, (0, 0))
    wait_for_health_name(scenario, "disk_full")
    scenario.client.kill()
    scenario.start_client("--parallelism", 2)


def list_health_names(scenario: FaultScenario) -> set[str]:
    health = check_health(scenario.out)
    return {entry["name"] for entry in (*health.reasons, *health.incidents)}


def wait_for_health_name(scenario: FaultScenario, name: str) -> None:
    wait_until(lambda: name in list_health_names(scenario), f"health to name {name}")


class Fault(NamedTuple):
    inject: Callable[[FaultScenario, Cluster, random.Random], None]
    parallelism: int  # at the start; 3 uses both TaskManagers
    health_name: str | None  # that `driftgrid health` must give after the recovery
    is_embedded: bool = False


_FAULTS = [
    Fault(send_wrong_clocks, 2, "wrong_clocks"),
    Fault(lose_offsets, 2, "lost_offsets"),
    Fault(add_partition, 2, "partition_added"),
    Fault(fill_disk, 2, "job_restarted", is_embedded=True),
    Fault(kill_taskmanager, 3, "job_restarted"),
    Fault(kill_python_worker, 2, "job_restarted"),
    Fault(restart_broker, 2, "source_error"),
    Fault(kill_embedded_run, 2, "job_restarted", is_embedded=True),
    Fault(rescale_by_savepoint, 1, None),
]


def run_scenario(
    fault: Fault, scenario: FaultScenario, cluster: Cluster, rng: random.Random
) -> None:
    def send_remaining_stages() -> None:
        for stage in range(2, _STAGE_COUNT + 1):
            scenario.send_rows(stage / _STAGE_COUNT)
            time.sleep(_SECONDS_BETWEEN_STAGES)

    scenario.send_rows(1 / _STAGE_COUNT)
    cluster_options = [] if fault.is_embedded else ["--cluster", cluster.address]
    scenario.start_client(*cluster_options, "--parallelism", fault.parallelism)
    scenario.client.wait_until(lambda: read_job_status(scenario.out), "the first rows")
    with ThreadPoolExecutor(1) as pool:
        send_future = pool.submit(send_remaining_stages)
        # A fault in the input needs some rows after it.
        time.sleep(rng.uniform(0, 0.8 * _STAGE_COUNT * _SECONDS_BETWEEN_STAGES))
        fault.inject(scenario, cluster, rng)
        send_future.result()
    scenario.wait_until_read()
    scenario.wait_until_published()
    names = list_health_names(scenario)
    assert fault.health_name in names if fault.health_name else not names, f"health names {names}"
    losses = check_health(scenario.out).signals["losses"]
    assert sum(loss["count"] for loss in losses) == scenario.lost_count, losses
    scenario.client.send_signal(signal.SIGINT)
    scenario.client.wait_for_success()
    scenario.assert_output()


def main(run_count: int = 20, first_seed: int = 0) -> None:
    root_directory = Path(tempfile.mkdtemp(prefix="driftgrid-chaos-"))
    print(f"Working in {root_directory}")
    with Broker(root_directory) as broker, Cluster(root_directory) as cluster:
        for seed in range(first_seed, first_seed + run_count):
            fault = _FAULTS[seed % len(_FAULTS)]
            start_time = time.monotonic()
            (root_directory / str(seed)).mkdir()
            with (
                redirect_stdout(io.StringIO()),
                FaultScenario(broker, root_directory / str(seed), seed) as scenario,
            ):
                run_scenario(fault, scenario, cluster, random.Random(seed))
            cluster.cancel_jobs()
            seconds = time.monotonic() - start_time
            result = f"the same output; health afterwards: {fault.health_name or 'no fault'}"
            print(f"{seed}: {fault.inject.__name__}: {result} ({seconds:.0f} s)", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
