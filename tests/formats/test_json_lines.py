"""Column detection and row rejection in JSON Lines files."""

import pytest

from tests.formats.reading import get_rejection_reasons, read_file

VALID_LINES = '{"x": 1.5, "kind": "a"}\n' * 400


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        ('{"x": 1.5, "kind": ', "the record is not valid JSON"),
        ('{"x": 1}{"x": 2}', "the record is not valid JSON"),
        ("[" * 100_000, "the record is not valid JSON"),
        ("[1, 2]", "the record is not a JSON object"),
        ('{"x": "broken"}', "'x' is not a number"),
        ('{"x": [1]}', "'x' is not a number"),
        ('{"x": {"y": 1}}', "'x' is not a number"),
    ],
    ids=range(7),
)
def test_malformed_record_is_rejected_alone(record, reason, tmp_path):
    batch = read_file(tmp_path / "rows.jsonl", f"{VALID_LINES}{record}\n{VALID_LINES}")
    assert get_rejection_reasons(batch) == {400: reason}
    assert batch.table.to_pydict() == {"x": [1.5] * 800, "kind": ["a"] * 800}


def test_nested_keys_are_columns_and_lists_are_not(tmp_path):
    content = '{"at": {"x": 1, "y": 2}, "tags": [1], "ok": true}\n{"at": null, "ok": false}\n'
    expected = {"at.x": [1, None], "at.y": [2, None], "ok": ["true", "false"]}
    assert read_file(tmp_path / "rows.jsonl", content).table.to_pydict() == expected


@pytest.mark.parametrize("columns", [["at", "at.x"], ["at.x", "at"]])
def test_key_can_be_both_a_column_and_the_parent_of_one(columns, tmp_path):
    content = '{"at": {"x": 1}}\n{"at": "home"}\n'
    settings = {"nested": {"at.x": ["at", "x"]}, "types": {"at": "text", "at.x": "number"}}
    table = read_file(
        tmp_path / "rows.jsonl", content, format="jsonl", columns=columns, **settings
    ).table
    assert table.to_pydict() == {"at": ['{"x": 1}', "home"], "at.x": [1, None]}


def test_key_in_last_record_only_is_detected(tmp_path):
    batch = read_file(tmp_path / "rows.jsonl", VALID_LINES + '{"x": 2, "late": 7}\n')
    assert batch.table["late"].to_pylist() == [None] * 400 + [7]
