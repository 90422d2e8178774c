"""Recognizing a file by its content, whatever its name."""

from collections.abc import Sequence
from pathlib import Path

import xxhash

from driftgrid.formats.streams import translate_read_errors

_BLOCK_BYTES = 1 << 16
_MAX_BLOCK_COUNT = 64
# A fingerprint covers every byte of a file up to this size, and evenly spaced blocks of others.
MAX_FULLY_HASHED_BYTES = _BLOCK_BYTES * _MAX_BLOCK_COUNT
# A head has a digest of the file's first records for each of these counts that it reaches.
HEAD_RECORD_COUNTS = (1, 4, 16, 64)


def compute_fingerprint(path: str, size: int) -> int:
    """Hash the first `size` bytes, so that the result is the same after the file has grown."""
    digest, last_offset = xxhash.xxh3_64(), size - _BLOCK_BYTES
    with translate_read_errors(path), Path(path).open("rb") as file:
        if size <= MAX_FULLY_HASHED_BYTES:
            digest.update(file.read(size))
        else:
            for index in range(_MAX_BLOCK_COUNT):
                file.seek(last_offset * index // (_MAX_BLOCK_COUNT - 1))
                digest.update(file.read(_BLOCK_BYTES))
    return digest.intdigest() >> 1


def compute_head(records: Sequence[bytes]) -> tuple[int, ...]:
    counts = [count for count in HEAD_RECORD_COUNTS if count <= len(records)]
    return tuple(xxhash.xxh3_64_intdigest(b"\n".join(records[:count])) >> 1 for count in counts)


def have_same_head(first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether two files begin with the same records, as far as the shorter one goes."""
    length = min(len(first), len(second))
    return length > 0 and first[length - 1] == second[length - 1]
