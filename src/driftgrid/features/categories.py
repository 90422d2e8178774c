"""Categories as stable hashes of their text, so that workers need no shared dictionary."""

import hashlib
import unicodedata
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftgrid.arrays import Bools, Floats, Ints
from driftgrid.features.rows import CategoryNames

MISSING = 0
MISSING_NAME = "(missing)"
# The category into which the cell limit pools rare values. Part of the stored format.
OTHER = 0x286F7468657229
OTHER_NAME = "(other)"


@lru_cache(maxsize=1 << 16)
def hash_category(text: str | None) -> int:
    """Return a 64-bit hash of `text` in Unicode NFC, or `MISSING` if it is empty or None.

    Hashes are stored, so this function is part of the stored format.
    """
    if not text:
        return MISSING
    digest = hashlib.blake2b(_normalize_text(text).encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def get_category_name(names: CategoryNames, key: int) -> str | None:
    return OTHER_NAME if key == OTHER else names.get(key)


def encode_categories(column: pa.ChunkedArray, names: CategoryNames) -> Ints:
    """Return the hash of each value, and add each hash's normalized text to `names`."""
    texts, indices = _dictionary_encode(column)
    hashes = [hash_category(text) for text in texts]
    for key, text in zip(hashes, texts, strict=True):
        names[key] = _normalize_text(text) if text else MISSING_NAME
    return np.array(hashes, dtype=np.int64).take(indices)


def encode_ranks(column: pa.ChunkedArray, levels: list[str]) -> tuple[Floats, Bools]:
    """Return each value's index in `levels`, and the mask of values that match no level.

    The index is NaN for a missing or unknown value. Case and surrounding whitespace are ignored.
    """
    texts, indices = _dictionary_encode(column)
    rank_by_level = {level.strip().casefold(): float(rank) for rank, level in enumerate(levels)}
    keys = [_normalize_text(text or "").strip().casefold() for text in texts]
    ranks = np.array([rank_by_level.get(key, np.nan) for key in keys])
    is_unknown = np.isnan(ranks) & np.array([bool(text) for text in texts])
    return ranks[indices], is_unknown[indices]


def _normalize_text(text: str) -> str:
    """Convert to NFC, so that precomposed and combining accents compare equal."""
    return unicodedata.normalize("NFC", text)


def _dictionary_encode(column: pa.ChunkedArray) -> tuple[list[str | None], Ints]:
    """Return the distinct values as text followed by None, and each row's index in that list."""
    if pa.types.is_null(column.type) or not len(column):
        return [None], np.zeros(len(column), dtype=np.int64)
    encoded = pc.dictionary_encode(column).combine_chunks()
    values = encoded.dictionary
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    texts = [*values.cast(pa.large_string()).to_pylist(), None]
    indices = encoded.indices.cast(pa.int64())
    return texts, (indices.fill_null(len(texts) - 1) if indices.null_count else indices).to_numpy()
