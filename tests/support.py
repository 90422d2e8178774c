"""Ways to run Driftgrid, and to compare what two runs wrote."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import reduce
from threading import Event

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import driftgrid
from driftgrid.cli.summaries import print_plan
from driftgrid.config.options import merge_settings
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.status import read_status
from tests.services.processes import ENVIRONMENT, wait_until

COMMAND = [sys.executable, "-m", "driftgrid"]


def run_cli(*arguments, check=True, env=None, cwd=None):
    """The command line, in a process of its own."""
    command = [*COMMAND, *map(str, arguments)]
    env = {**ENVIRONMENT, **(env or {})}
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, env=env, cwd=cwd)
    assert not check or result.returncode == 0, result.stderr
    return result


def run_job(source, out, *layers, engine="local", parallelism=1, **options):
    """`driftgrid.run` with several layers of settings. It prints the plan."""

    def observe_job(job, excluded_columns):
        return nullcontext(print_plan(job, excluded_columns))

    options |= {"settings": reduce(merge_settings, layers, {}), "observer": observe_job}
    return driftgrid.run(source, out, engine=engine, parallelism=parallelism, **options)


@contextmanager
def run_in_background(source, out, *layers, **options):
    """An unbounded run in a thread, which is stopped when the block ends.

    Yields a function that waits until a condition on the run's status holds.
    """
    stop_event = Event()
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(run_job, source, out, *layers, stop_event=stop_event, **options)

        def wait_for_status(condition, description="the run"):
            def check_condition():
                assert not future.done(), future.result()
                return (status := read_job_status(out)) and condition(status)

            return wait_until(check_condition, description)

        try:
            yield wait_for_status
        finally:
            stop_event.set()
        future.result()


def add_watched_file(directory, name, table):
    """Add a file that is read at once, since its modification time is long past."""
    directory.mkdir(exist_ok=True)
    temporary_path = directory / f".{name}"
    pq.write_table(table, temporary_path)
    os.utime(temporary_path, (1e9, 1e9))
    temporary_path.rename(directory / f"{name}.parquet")


def read_job_status(out):
    return read_status(RunDirectory(out))


def generate_blobs(rows, centres, seed=0, spread=1.0):
    """Rows around the centres, and the index of each row's centre."""
    random, centres = np.random.default_rng(seed), np.array(centres, dtype=float)
    truth = random.integers(len(centres), size=rows)
    return centres[truth] + spread * random.normal(size=(rows, centres.shape[1])), truth


def assert_same_table(actual, expected):
    """Equal, with floats to the 1e-9 that the docs promise."""
    assert actual.schema == expected.schema
    assert len(actual) == len(expected)
    while any(map(pa.types.is_struct, actual.schema.types)):
        actual, expected = actual.flatten(), expected.flatten()
    for name in actual.column_names:
        if actual[name].type == pa.list_(pa.float64()):
            elements = [pc.list_flatten(table[name]) for table in (actual, expected)]
            np.testing.assert_allclose(*elements, 1e-9, 1e-9, err_msg=name)
        elif pa.types.is_floating(actual[name].type):
            np.testing.assert_allclose(actual[name], expected[name], 1e-9, 1e-9, err_msg=name)
        else:
            assert actual[name].equals(expected[name]), name


def assert_same_run(actual, expected, *, is_unbounded=False, by="row", ignored=()):
    """An unbounded run lacks the final snapshot. Labels are matched `by` a column.

    `ignored` names columns of the table of snapshots.
    """
    end = expected.snapshots["time"][-2 if is_unbounded else -1]

    def filter_to_end(table):
        return table.filter(pc.less_equal(table["time"], end))

    assert len(filter_to_end(expected.clusters))
    for name in ("snapshots", "clusters", "events"):
        tables = getattr(actual, name), filter_to_end(getattr(expected, name))
        assert_same_table(*(t.drop_columns(ignored if name == "snapshots" else []) for t in tables))
    examples = actual.examples, filter_to_end(expected.examples)
    assert_same_table(*(table.drop_columns([] if by == "row" else "row") for table in examples))
    if expected.spec.labels:
        columns = list(dict.fromkeys(["time", "cluster", "outlier_score", "outlier_p_value", by]))
        labels = [filter_to_end(r.labels).select(columns).sort_by(by) for r in (actual, expected)]
        assert len(actual.labels) == len(labels[0])
        assert_same_table(*labels)
    if expected.spec.alert_rate:
        columns = ["time", "outlier_score", "outlier_p_value", "columns", "record", by]
        alerts = [filter_to_end(r.alerts).select(columns).sort_by(by) for r in (actual, expected)]
        assert len(alerts[1])
        assert_same_table(*alerts)


def assert_secret_absent(secret, directory):
    files = [path for path in directory.rglob("*") if path.is_file()]
    assert files
    assert not [path for path in files if secret.encode() in path.read_bytes()]
