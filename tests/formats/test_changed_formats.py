"""A stream whose time format or column types change after its run was planned."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from driftgrid import Clusterer, RejectedRowsWarning
from driftgrid.formats.base import ColumnUses
from driftgrid.formats.casting.values import cast_to_times
from driftgrid.formats.detection import detect_format
from driftgrid.formats.files import read_split, split_files
from tests.support import add_watched_file, generate_blobs, run_in_background, run_job

SECONDS = 1_735_689_600  # 2025-01-01
TIMES = {
    "seconds": SECONDS,
    "milliseconds": SECONDS * 1000,
    "microseconds": SECONDS * 10**6,
    "nanoseconds": SECONDS * 10**9,
    "quoted": str(SECONDS),
    "iso": "2025-01-01T01:00:00+01:00",
}


def write_times(path, times):
    if path.suffix == ".csv":
        path.write_text("t,x\n" + "".join(f"{time},1\n" for time in times))
    else:
        path.write_text("".join(json.dumps({"t": time, "x": 1}) + "\n" for time in times))
    return str(path)


def read_later_times(tmp_path, extension, first, later, **settings):
    path = write_times(tmp_path / f"first.{extension}", [first] * 20)
    input_format = detect_format([path], settings, ColumnUses("t"))
    (split,) = split_files([write_times(tmp_path / f"later.{extension}", later)], input_format)
    (batch,) = read_split(split, input_format, ["t"])
    return cast_to_times(batch.table["t"])[0].tolist(), batch.rejected["reason"].to_pylist()


@pytest.mark.parametrize("extension", ["csv", "jsonl"])
@pytest.mark.parametrize("first", TIMES)
def test_time_is_read_in_every_unambiguous_format(tmp_path, extension, first):
    for time in TIMES.values():
        assert read_later_times(tmp_path, extension, TIMES[first], [time]) == ([SECONDS], [])
    later = [*TIMES.values(), "03/04/2025", 1e30, "soon"]
    times, reasons = read_later_times(tmp_path, extension, TIMES[first], later)
    assert (times, reasons) == ([SECONDS] * len(TIMES), ["'t' is not a time"] * 3)


def test_configured_unit_of_small_times_is_kept(tmp_path):
    assert read_later_times(tmp_path, "csv", 5, [SECONDS], epoch="ms") == ([SECONDS / 1000], [])


def test_parquet_columns_that_change_their_type_are_converted_or_named(tmp_path):
    x, y = generate_blobs(600, [[0, 0], [12, 0]])[0].T
    seconds, codes = SECONDS + np.arange(600), pa.array(np.arange(600) % 2)
    columns = {"t": pa.array(seconds).cast(pa.timestamp("s")), "x": x, "y": y, "code": codes}
    changes = [
        {},
        {"t": (seconds + 600) * 1000, "x": x.astype(str), "code": codes.cast(pa.float64())},
        {"t": pa.array(seconds + 1200).cast(pa.timestamp("s")).cast(pa.string())},
        {"t": [[1]] * 600},
        {"x": [[1.0]] * 600},
        {"code": [[1]] * 600},
    ]
    source, out = tmp_path / "in", tmp_path / "out"
    add_watched_file(source, "0", pa.table(columns))
    plan = {"watch": True, "time": "t", "every": "5m", "columns": "x,y", "categorical": "code"}
    with run_in_background(source, out, plan) as wait_for_status:
        wait_for_status(lambda status: status["read"])
        for index, change in enumerate(changes[1:], 1):
            add_watched_file(source, str(index), pa.table(columns | change))
        status = wait_for_status(lambda status: status["read"] == 3600 and status)
    assert (status["latest"], status["rejected"], status["late"]) == (SECONDS + 1799, 1800, 0)
    reasons = {"'t' is not a time", "'x' is not a number", "'code' is a list"}
    assert status["recent"]["rejection_reasons"].keys() == reasons


@pytest.mark.parametrize(
    ("data_type", "scale", "limit"),
    [
        (pa.timestamp("ms"), 1000, 2**63 - 1),
        (pa.timestamp("us", "UTC"), 10**6, 2**63 - 1),
        (pa.timestamp("us"), 10**6, 10**18),
        (pa.timestamp("ns"), 10**9, 2**63 - 1),
        (pa.date32(), 1 / 86400, 2**31 - 1),
        (pa.float64(), 1, np.inf),
        (pa.float64(), 1, 1e300),
    ],
    ids=str,
)
def test_absurd_time_is_a_rejected_row(tmp_path, data_type, scale, limit):
    x, y = generate_blobs(1000, [[0, 0], [12, 0]])[0].T
    values = [round((SECONDS + 8640 * index) * scale) for index in range(1000)]
    values[300], values[700] = limit, -limit
    times = pa.array(values, data_type)
    table = pa.table({"t": times, "x": x, "y": y, "copy": times})
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=250)
    run = run_job(tmp_path / "rows.parquet", tmp_path / "out", time="t", every="10d", keep="copy")
    assert run.rejected["row"].to_pylist() == [300, 700]
    assert all("'t'" in reason for reason in run.rejected["reason"].to_pylist())
    assert run.snapshots["clusters"][-1].as_py() == 2
    with pytest.warns(RejectedRowsWarning, match="'t'"):
        model = Clusterer(time="t").fit(table.drop_columns("copy"))
    assert model.rejected["row"].to_pylist() == [300, 700]
