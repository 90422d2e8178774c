"""Starting, resuming, checking and stopping a run. The command line calls these functions."""

import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

from driftgrid.config.execution import Engine
from driftgrid.config.options import read_settings
from driftgrid.jobs.control import stop_run
from driftgrid.jobs.execution import resolve_execution_options
from driftgrid.jobs.flink.rest_client import SAVEPOINT_TIMEOUT
from driftgrid.jobs.health import Health, check_job_health
from driftgrid.jobs.metadata import read_job_metadata
from driftgrid.jobs.runner import Observer, execute_run
from driftgrid.jobs.signals import stop_on_signal
from driftgrid.pipeline.job import Job
from driftgrid.results.run import Run
from driftgrid.storage.manifest import Manifest
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.spec_file import load_spec


def run(
    source: str | Path | None,
    out: str | Path,
    *,
    resume: bool = False,
    engine: Engine | None = None,
    parallelism: int | None = None,
    cluster: str | None = None,
    detach: bool = False,
    spec: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    stop_event: threading.Event | None = None,
    observer: Observer | None = None,
    **options: Any,
) -> Run:
    """Cluster a source into a run directory, as `driftgrid run` does.

    This blocks until the input ends or the run is stopped. A finished run also gets its report.

    Parameters
    ----------
    source : str, Path or None
        A file, a directory, a glob or ``kafka://HOST:PORT/TOPIC``. None takes it from `spec`, or
        from the run that is resumed.
    out : str or Path
        The run directory: a path or a URI. It must be new or empty, unless `resume` is set.
    resume : bool
        Continue the run in `out` from its newest checkpoint or savepoint.
    engine : {"flink", "local"}, optional
        By default, that of the resumed run, or else Flink if PyFlink is installed.
    parallelism : int, optional
        The number of workers. By default, 1 on a cluster, and otherwise up to 4 cores.
    cluster : str, optional
        ``HOST:PORT`` of a Flink session cluster. By default, Flink runs inside this process.
    detach : bool
        Return as soon as the job is submitted to `cluster`.
    spec : str or Path, optional
        A TOML file of settings.
    settings : mapping, optional
        Keys of a spec, which may be dotted, such as ``"kafka.start"``. They override `spec`.
    stop_event : threading.Event, optional
        Setting it stops the job with a checkpoint. Without one, Ctrl-C or SIGTERM does so, and is
        then passed on to its previous handler.
    observer : callable, optional
        For displaying progress. It is called with the planned job and the excluded columns, and
        returns a context manager in which the job runs.
    **options
        The other options of `driftgrid run` and keys of a spec, such as ``half_life="10m"``. They
        override `settings`.

    Returns
    -------
    Run
        A reader of `out`.

    Raises
    ------
    DriftgridError
        The subclass of `driftgrid.errors` for the cause.
    """
    directory = RunDirectory(out)
    if engine is None and resume and (previous := read_job_metadata(directory)):
        engine = previous.engine
    layers = [read_settings(spec) if spec else {}, settings or {}, {"source": source, **options}]
    execution = resolve_execution_options(engine, parallelism, cluster, detach)
    event = stop_event or threading.Event()

    def observe_job(job: Job, excluded_columns: Mapping[str, str]) -> AbstractContextManager[Any]:
        stack = ExitStack()
        if stop_event is None:
            stack.enter_context(stop_on_signal(event, reraises=True))
        if observer is not None:
            stack.enter_context(observer(job, excluded_columns))
        return stack

    metadata = execute_run(directory, layers, execution, event, observe_job, resume=resume)
    result = Run(directory.location)
    if metadata.state == "finished":
        from driftgrid.report import write_report

        write_report(result)
    return result


def stop(out: str | Path, timeout: float = SAVEPOINT_TIMEOUT, *, force: bool = False) -> None:
    """Stop a running job with a savepoint, from which ``run(None, out, resume=True)`` continues.

    Parameters
    ----------
    out : str or Path
        The run directory. The job may have been started by another process.
    timeout : float
        How many seconds to wait for the job to stop.
    force : bool
        If the job's cluster does not respond, record the job as stopped, so that the run can be
        resumed on another. The caller guarantees that the job is dead.

    Raises
    ------
    RunStateError
        If no job is running in `out`.
    ServiceUnavailableError
        If the job's cluster does not respond, and `force` is not set.
    WaitTimeoutError
        If the job is still running after `timeout`.
    """
    directory = RunDirectory(out)
    load_spec(directory)  # raises unless this is a run directory
    stop_run(directory, timeout, force=force)


def check_health(out: str | Path) -> Health:
    """Check a run, as `driftgrid health` does. This writes nothing.

    Parameters
    ----------
    out : str or Path
        The run directory. The job may have been started by another process.

    Returns
    -------
    Health
        `healthy` is true if the run is healthy or finished. Otherwise `reasons` has each fault.
    """
    directory = RunDirectory(out)
    return check_job_health(Job(load_spec(directory), Manifest.load(directory), directory))
