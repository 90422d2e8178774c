import json
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftgrid.storage.tables import to_json_lines

TIME = datetime(2025, 1, 1, 1, 2, 3)
FLOATS = st.floats(allow_nan=False, allow_infinity=False)
RECORDS = st.fixed_dictionaries(
    {
        "float": st.none() | FLOATS,
        "integer": st.none() | st.integers(-(2**63), 2**63 - 1),
        'te"xt\n': st.none() | st.text(),
        "struct": st.fixed_dictionaries({"x": FLOATS, "vector": st.lists(FLOATS, max_size=3)}),
    }
)


@given(st.lists(RECORDS, max_size=4))
def test_values_round_trip(records):
    assert [*map(json.loads, to_json_lines(pa.Table.from_pylist(records)))] == records


@pytest.mark.parametrize(
    ("value", "column_type", "expected"),
    [
        (1.23456789e-12, pa.float64(), "1.23456789e-12"),
        (float("inf"), pa.float64(), "null"),
        (Decimal("1.10"), pa.decimal128(3, 2), '"1.10"'),
        ("Zürich 東京", pa.dictionary(pa.int8(), pa.string()), '"Zürich 東京"'),
        (b"a\xff", pa.binary(), r'"a\\xff"'),
        (TIME, pa.timestamp("us", "UTC"), '"2025-01-01T01:02:03.000000Z"'),
        (1, pa.timestamp("ns"), '"1970-01-01T00:00:00.000000001"'),
        (date(2025, 1, 2), pa.date32(), '"2025-01-02T00:00:00.000000"'),
        ([("x", 0.5)], pa.map_(pa.string(), pa.float64()), '[["x",0.5]]'),
    ],
)
def test_value_has_its_json_form(value, column_type, expected):
    table = pa.table({"a": pa.array([value, None], column_type)})
    assert to_json_lines(table) == [f'{{"a":{expected}}}', '{"a":null}']
