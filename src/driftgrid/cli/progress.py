"""Showing a run in the terminal: its plan, its progress and its result."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

import driftgrid.api
from driftgrid.cli.formatting import format_value
from driftgrid.cli.garbage_collection import resume_garbage_collection
from driftgrid.cli.logs import print_message
from driftgrid.cli.summaries import print_cell_level, print_plan, print_result, print_stopped
from driftgrid.jobs.metadata import read_job_metadata
from driftgrid.jobs.signals import handle_signals, stop_on_signal
from driftgrid.pipeline.job import Job
from driftgrid.results.run import Run
from driftgrid.storage.status import read_status
from driftgrid.storage.tables import read_latest_snapshot_row

_POLL_SECONDS = 0.5
_JOIN_TIMEOUT = 10.0


def run_in_terminal(source: str | None, out: str, **options: Any) -> Run:
    stop_event = threading.Event()
    observer = partial(_observe_job, stop_event)
    run = driftgrid.api.run(source, out, stop_event=stop_event, observer=observer, **options)
    metadata = read_job_metadata(run.directory)
    if metadata is None or metadata.state == "finished":
        print_result(run)
    elif options.get("detach"):
        print_message(f"Submitted as job {metadata.job_id}. See `driftgrid status {out}`.")
    else:
        print_stopped(out)
    return run


@contextmanager
def _observe_job(
    stop_event: threading.Event, job: Job, excluded_columns: Mapping[str, str]
) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM stops the job with a checkpoint, and a second one exits."""
    print_plan(job, excluded_columns)
    resume_garbage_collection()
    console, done = Console(stderr=True), threading.Event()
    columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    with (
        handle_signals(lambda number, frame: os._exit(128 + number)),
        stop_on_signal(stop_event, reraises=False),
        Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar,
    ):
        thread = threading.Thread(target=_poll_progress, args=(job, bar, done), daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join(_JOIN_TIMEOUT)


def _poll_progress(job: Job, bar: Progress, done: threading.Event) -> None:
    """Update the bar. For an unbounded run, also print a line for the latest snapshot."""
    task, directory = bar.add_task("Starting", total=None), job.directory
    snapshot = read_latest_snapshot_row(directory)
    level, is_address_printed = 0, False
    while not done.wait(_POLL_SECONDS):
        if status := read_status(directory):
            text = f"{status['read']:,} rows, {status['snapshots']:,} snapshots"
            bar.update(task, description=text, completed=status["read"], total=job.source.row_count)
        if job.source.is_bounded:
            continue
        metadata = None if is_address_printed else read_job_metadata(directory)
        if metadata and metadata.address:
            print_message(f"Running. Flink's web interface is at http://{metadata.address}")
            is_address_printed = True
        previous_snapshot, snapshot = snapshot, read_latest_snapshot_row(directory)
        if snapshot == previous_snapshot:
            continue
        print_message(
            f"{format_value(snapshot['time'], exact=True)}  {snapshot['rows']:,} rows, "
            f"{snapshot['cells']:,} cells, {snapshot['clusters']:,} clusters"
        )
        if snapshot["level"] != level:
            level = snapshot["level"]
            print_cell_level(level)
