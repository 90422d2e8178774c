"""A file that is truncated, or from a later release, is refused with its name."""

import json
import re
import shutil
import struct

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from driftgrid import Clusterer, Run
from driftgrid.errors import CorruptDataError, FormatVersionError
from tests.support import add_watched_file, generate_blobs, run_in_background, run_job


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    directory, points = tmp_path_factory.mktemp("stored"), generate_blobs(900, [[0, 0]])[0]
    add_watched_file(directory / "in", "0", pa.table([*points.T], ["x", "y"]))
    with run_in_background(directory / "in", directory / "out", watch=True, every=500) as wait:
        wait(lambda status: status["snapshots"])
    Clusterer().fit(points).save(directory / "out" / "model")
    return directory / "out"


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-9])


def raise_version(path):
    if path.suffix == ".parquet":
        metadata = {"driftgrid": json.dumps({"version": 99})}
        pq.write_table(pq.read_table(path).replace_schema_metadata(metadata), path)
    else:
        path.write_bytes(b"DGRD" + struct.pack("<I", 99) + path.read_bytes()[8:])


@pytest.mark.parametrize(
    ("damage_file", "error_class"),
    [(truncate_file, CorruptDataError), (raise_version, FormatVersionError)],
)
@pytest.mark.parametrize(
    ("name", "read_file"),
    [
        ("checkpoints/local.state", lambda out: run_job(None, out, resume=True)),
        (".work/replanner.state", lambda out: run_job(None, out, resume=True)),
        ("model", lambda out: Clusterer.load(out / "model")),
        ("history/000000001.parquet", lambda out: Run(out).at()),
    ],
)
def test_error_names_the_file(stored, tmp_path, name, read_file, damage_file, error_class):
    out = shutil.copytree(stored, tmp_path / "out")
    damage_file(out / name)
    with pytest.raises(error_class, match=re.escape(str(out / name))):
        read_file(out)
