"""After a restore, the gather deletes the files of the crashed attempt that no state names."""

import copy
from pathlib import Path

from driftgrid import Run
from driftgrid.jobs.prepare import save_job
from tests.operators.test_operators import SETTINGS, TABLE, FakeJob
from tests.support import add_watched_file

OPERATORS = ("monitor", "reader", "coordinator", "shards", "gather", "labeling")


def test_only_the_spools_after_the_checkpoint_are_deleted(tmp_path):
    add_watched_file(tmp_path / "in", "0", TABLE[:700])
    job = FakeJob(tmp_path / "out", SETTINGS, {"source": tmp_path / "in", "watch": True})
    spools = tmp_path / "out" / ".work" / "spool"
    job.read_new_files()
    # Only a buffered trigger names the first spool, and only the coordinator the last.
    for start in (700, 1300):
        add_watched_file(tmp_path / "in", f"{start:04}", TABLE[start : start + 600])
    job.read_new_files(gather_watermark=False)
    checkpoint = {name: copy.deepcopy(getattr(job, name).state) for name in OPERATORS}
    needed = {*spools.iterdir()}
    add_watched_file(tmp_path / "in", "1900", TABLE[1900:2000])
    job.read_new_files(gather_watermark=False)
    (orphan,) = {*spools.iterdir()} - needed
    Path(tmp_path, "out", ".work", "staged", "uncommitted").touch()

    for name, state in checkpoint.items():
        getattr(job, name).state = state
    save_job(job.job)  # as a resume does
    job.restart_operators()
    job.read_new_files(gather_watermark=False)
    assert {*spools.iterdir()} & {*needed, orphan} == needed
    add_watched_file(tmp_path / "in", "2000", TABLE[2000:3100])
    job.read_new_files()
    run = Run(tmp_path / "out")
    assert run.labels["row"].to_pylist() == [*range(run.snapshots["rows"][-1].as_py())]
    assert len(run.labels) > 2000
    assert not job.job.directory.list_names(".work/staged")
