"""The terms of texts in any script, and those that distinguish a group of texts.

A term is a word or, in a script that has no spaces, a sequence of a few characters.
"""

import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftgrid.analysis.space import group_integers
from driftgrid.arrays import Floats, Ints, kernel
from driftgrid.grid.keys import group_keys, mix_hashes

# The classes of characters. From `_IDEOGRAPH` on, a term is an n-gram.
_SEPARATOR, _DIGIT, _LETTER, _KATAKANA, _IDEOGRAPH, _ABUGIDA = range(6)
_CLASS_BY_SCRIPT = {
    "KATAKANA": _KATAKANA,
    **dict.fromkeys(["CJK", "HIRAGANA"], _IDEOGRAPH),
    **dict.fromkeys(["THAI", "LAO", "KHMER", "MYANMAR"], _ABUGIDA),
}
_MAX_TEXT_LENGTH, _MAX_TERM_LENGTH = 200, 30
# Shorter words are mostly function words, so their scores are reduced in proportion.
_FULL_WORD_LENGTH = 5
# Added to both fractions in a score's ratio.
_SMOOTHING = 0.02
# English function words. Those of other languages rank low only by being short and widespread.
_STOP_WORDS = frozenset(
    """a about am an and any are as at be been but by can could did do does for from had has have
    how i i'm i've if in is it it's me my of on or our should so some that the their there they this
    to was we were what when where which who why will with would you your""".split()  # noqa: SIM905
)


class Terms(NamedTuple):
    """The distinct terms of each of some texts. Those of text i are `edges[i]:edges[i + 1]`."""

    characters: str  # the texts, in lower case
    edges: Ints
    hashes: Ints
    starts: Ints  # in `characters`
    lengths: Ints
    word_lengths: Ints  # 0 for a term with a digit, and `_FULL_WORD_LENGTH` for an n-gram

    def count_words(self) -> Floats:
        """Return each text's number of words without digits. An n-gram is half a word."""
        counts = np.where(self.word_lengths > self.lengths, 0.5, self.word_lengths > 0)
        return np.diff(np.append(0.0, np.cumsum(counts))[self.edges])

    def hash_texts(self) -> Ints:
        """Texts that differ only in case, punctuation, numbers or word order have one hash."""
        return np.diff(np.append(0, np.cumsum(self.hashes * (self.word_lengths > 0)))[self.edges])


def extract_terms(texts: list[str]) -> Terms:
    lines = [text[:_MAX_TEXT_LENGTH].lower() for text in texts]
    characters = "\n".join([*lines, ""])
    codes = np.frombuffer(characters.encode("utf-32-le"), np.int32)
    text_stops = np.cumsum([len(line) + 1 for line in lines], dtype=np.int64)
    text_indices, hashes, *spans = _split_terms(codes, _classify_characters(codes), text_stops)
    distinct = group_integers(mix_hashes(hashes) + text_indices)[1]
    edges = text_indices[distinct].searchsorted(np.arange(len(texts) + 1))
    return Terms(characters, edges, hashes[distinct], *(array[distinct] for array in spans))


def find_distinctive_terms(
    terms: Terms, texts: Ints, weights: Floats, groups: Ints, group_count: int, count: int
) -> list[list[str]]:
    """Return up to `count` terms of each group. Row i has the text `texts[i]` of `terms`.

    A term's score is p log(p / q), where p and q are the fractions of the weight that have it
    inside and outside the group. Rows of the group `group_count` are outside all others.
    """
    sizes = np.diff(terms.edges)[texts]
    rows = np.repeat(np.arange(len(texts)), sizes)
    entries = np.arange(len(rows)) + (terms.edges[texts] - np.cumsum(sizes) + sizes)[rows]
    term_ids = group_keys(terms.hashes)[0][entries]
    pairs, first_indices = group_integers(term_ids * (group_count + 1) + groups[rows])
    pair_weights, pair_groups = np.bincount(pairs, weights[rows]), groups[rows[first_indices]]
    totals = np.bincount(groups, weights)[pair_groups]
    outside_weights = np.bincount(term_ids, weights[rows])[term_ids[first_indices]] - pair_weights
    inside = pair_weights / totals
    outside = outside_weights / np.maximum(weights.sum() - totals, 1e-9 * totals)
    entries = entries[first_indices]
    lengths = np.maximum(terms.word_lengths[entries], terms.lengths[entries])
    scores = inside * np.log((inside + _SMOOTHING) / (outside.clip(0, 1) + _SMOOTHING))
    scores = np.round(scores * np.minimum(lengths / _FULL_WORD_LENGTH, 1), 9)
    # A term that occurs once in a group of several rows says nothing of the others.
    min_counts = np.where(np.bincount(groups)[pair_groups] > 2, 2, 1)
    is_candidate = (np.bincount(pairs) >= min_counts) & (inside > 1.5 * outside) & (lengths > 1)
    candidates = np.flatnonzero(is_candidate & (pair_groups < group_count))
    order = candidates[np.lexsort((-scores[candidates], pair_groups[candidates]))]
    edges = pair_groups[order].searchsorted(np.arange(group_count + 1)).tolist()
    return [
        [*islice(_list_content_terms(terms, entries[order[start:stop]]), count)]
        for start, stop in pairwise(edges)
    ]


def _list_content_terms(terms: Terms, indices: Ints) -> Iterator[str]:
    for index in indices:
        start = terms.starts[index]
        if (term := terms.characters[start : start + terms.lengths[index]]) not in _STOP_WORDS:
            yield term


def _classify_characters(codes: NDArray[np.int32]) -> NDArray[np.int8]:
    """An apostrophe between two letters is a letter."""
    class_by_code = np.zeros(codes.max(initial=0) + 1, np.int8)
    class_by_code[codes] = 1
    distinct_codes = np.flatnonzero(class_by_code)
    class_by_code[distinct_codes] = [*map(_classify_character, distinct_codes.tolist())]
    classes = class_by_code[codes]
    indices = np.flatnonzero((codes == ord("'")) | (codes == ord("\u2019")))
    classes[indices[(classes[indices - 1] == _LETTER) & (classes[indices + 1] == _LETTER)]] = (
        _LETTER
    )
    return classes


@lru_cache(maxsize=1 << 14)
def _classify_character(code: int) -> int:
    category = unicodedata.category(chr(code))
    if category[0] == "N":
        return _DIGIT
    if category[0] not in "LM":
        return _SEPARATOR
    script = unicodedata.name(chr(code), "").replace("-", " ").partition(" ")[0]
    return _CLASS_BY_SCRIPT.get(script, _LETTER)


@kernel
def _split_terms(
    codes: NDArray[np.int32], classes: NDArray[np.int8], text_stops: Ints
) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    """Return each term's text, hash, start, length and word length. Each text ends in a newline."""
    terms = np.empty((5, len(codes)), dtype=np.int64)
    count, text, start = 0, 0, 0
    while start < len(codes):
        kind, stop = max(classes[start], _LETTER), start
        has_digit = False
        while classes[stop] != _SEPARATOR and max(classes[stop], _LETTER) == kind:
            has_digit |= classes[stop] == _DIGIT
            stop += 1
        length = word_length = stop - start
        if kind >= _IDEOGRAPH:
            length, word_length = min(length, 2 if kind == _IDEOGRAPH else 4), _FULL_WORD_LENGTH
        if 0 < length <= _MAX_TERM_LENGTH:
            while text_stops[text] <= start:
                text += 1
            for first in range(start, stop - length + 1):
                total = 0
                for index in range(first, first + length):
                    total = total * 0x1E3779B97F4A7C15 + codes[index]
                terms[0, count], terms[1, count], terms[2, count] = text, total, first
                terms[3, count], terms[4, count] = length, 0 if has_digit else word_length
                count += 1
        start = max(stop, start + 1)
    return terms[0, :count], terms[1, :count], terms[2, :count], terms[3, :count], terms[4, :count]
