"""The fast dictionary encoding of short text, against Arrow's own."""

import numpy as np
import pyarrow as pa
import pytest

from driftgrid.features.categories import encode_categories
from driftgrid.formats.casting.dictionaries import decode_dictionary, encode_short_text


@pytest.mark.parametrize("data_type", [pa.string(), pa.large_string(), pa.binary()])
def test_short_text_keeps_its_values_and_categories(data_type):
    words = [None, "", "\0", "\0\0", "ab", "ba", "é", "e\u0301", *map(str, range(3000))]
    indices = np.random.default_rng(0).zipf(1.3, 30_000) % len(words)
    array = pa.array(words).cast(data_type).take(indices)
    column = pa.chunked_array([array[3:20_000], array[20_000:]])
    encoded = encode_short_text(column)
    assert pa.types.is_dictionary(encoded.type)
    assert decode_dictionary(encoded).equals(column)
    names, expected_names = {}, {}
    expected = encode_categories(column, expected_names)
    np.testing.assert_array_equal(encode_categories(encoded, names), expected)
    assert names == expected_names


def test_bytes_under_a_null_are_ignored():
    texts = pa.array(["a"] * 10_000)
    validity = pa.array(np.arange(10_000) % 2 == 1).buffers()[1]
    array = pa.Array.from_buffers(pa.string(), 10_000, [validity, *texts.buffers()[1:]])
    assert encode_short_text(pa.chunked_array([array])).to_pylist() == [None, "a"] * 5_000
