"""The documented limits, in complete runs."""

import pytest

from driftgrid.config import limits
from driftgrid.errors import LimitExceededError
from tests.support import run_job


def format_wide_csv(width):
    return (
        ",".join(f"c{index}" for index in range(width))
        + "\n"
        + (",".join(["1.5"] * width) + "\n") * 3
    )


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (
            lambda: f'{{"vector": {[1] * (limits.MAX_COLUMNS + 1)}}}\n' * 3,
            {},
            "20,001 columns to cluster on, and the limit is 20,000",
        ),
        (lambda: format_wide_csv(limits.MAX_FILE_COLUMNS + 1), {}, "limit is 30,000"),
        (
            lambda: "x\n" + "1" * 2 * limits.MAX_LINE_BYTES,
            {},
            "line longer than the limit of 4 MiB",
        ),
        (
            lambda: (
                "x,kind\n" + "".join(f"1,k{index}\n" for index in range(limits.MAX_CATEGORIES + 1))
            ),
            {"categorical": "kind"},
            "limit for a categorical column is 50,000",
        ),
        (
            lambda: (
                "t,x\n" + "".join(f"{index},1\n" for index in range(limits.MAX_SNAPSHOTS + 500))
            ),
            {"time": "t", "every": 1},
            "limit for a bounded input is 100,000. Give a longer --every",
        ),
    ],
    ids=["columns", "file columns", "line", "categories", "snapshots"],
)
def test_input_over_limit_raises_before_any_output(content, settings, message, tmp_path):
    (tmp_path / "rows.csv").write_text(content())
    with pytest.raises(LimitExceededError, match=message):
        run_job(tmp_path / "rows.csv", tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()
