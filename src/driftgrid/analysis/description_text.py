"""Each cluster's `description` and `distinctive` phrases, from its clustered and kept columns."""

import math
from collections import Counter
from typing import NamedTuple

from driftgrid.analysis.cluster_sample import ClusterSample
from driftgrid.analysis.column_phrases import MAX_PHRASE_COUNT, ColumnPhrases
from driftgrid.analysis.profiles import Profile
from driftgrid.analysis.value_text import format_share, format_text
from driftgrid.config.spec import Roles, Spec

_MAX_KEPT_PHRASE_COUNT, _TERM_COUNT = 2, 4
# A vector this long, or this many numeric columns that differ only by a number, is an embedding.
_MIN_EMBEDDING_LENGTH = 16
# A kept value is mentioned if it has this share of a cluster, this much more than of the other
# rows, and the difference is this many standard errors.
_MIN_SHARE, _MIN_SHARE_DIFFERENCE, _MIN_SIGNIFICANCE = 0.3, 0.15, 3.0


class _KeptPhrase(NamedTuple):
    strength: float
    text: str


def write_descriptions(
    spec: Spec, phrases: ColumnPhrases, profiles: dict[str, list[Profile]], sample: ClusterSample
) -> tuple[list[list[str]], list[str]]:
    """Return the distinctive phrases and the description of each of `sample.ids`."""
    if not len(sample.ids):
        return [], []
    embedding_columns = _find_embedding_columns(spec.roles)
    profiles = {name: profiles[name] for name in profiles if name not in spec.roles.columns}
    text_column = next((name for name in profiles if profiles[name][0].kind == "text"), None)
    quotes = _quote_examples(sample, text_column) if embedding_columns and text_column else None
    directions, extents = [], []
    selections = zip(
        phrases.select_distinctive_columns(), phrases.select_separating_columns(), strict=True
    )
    for group, (distinctive_columns, columns) in enumerate(selections):
        kept = {name: column[group] for name, column in profiles.items()}
        leading = []
        if quotes is not None and text_column:
            terms = ", ".join(kept.pop(text_column).terms[:_TERM_COUNT])
            leading = [": ".join(filter(None, [terms, quotes.get(group)])) or "no sampled text"]
        trailing = _select_kept_phrases(kept)
        # An embedding's elements mean nothing to a reader, so the kept columns replace them.
        if embedding_columns and (leading or trailing):
            columns = [c for c in columns if phrases.get_name(c) not in embedding_columns]
            distinctive_columns = []
        directions.append([phrases.format_direction(c, group) for c in distinctive_columns])
        extents.append([*leading, *(phrases.format_extent(c, group) for c in columns), *trailing])
    counts = Counter(map(frozenset, directions))
    distinctive = [
        direction if direction and counts[frozenset(direction)] == 1 else extent[:MAX_PHRASE_COUNT]
        for direction, extent in zip(directions, extents, strict=True)
    ]
    ids = sample.ids.tolist()
    descriptions = ["; ".join(parts) for parts in _add_ids_to_duplicates(extents, ids)]
    return _add_ids_to_duplicates(distinctive, ids, MAX_PHRASE_COUNT), descriptions


def _find_embedding_columns(roles: Roles) -> set[str]:
    stems = {name: name.rstrip("0123456789]") for name in roles.numeric}
    counts = Counter(stems.values())
    lengths = roles.vectors | {name: counts[stem] for name, stem in stems.items()}
    return {name for name, length in lengths.items() if length >= _MIN_EMBEDDING_LENGTH}


def _quote_examples(sample: ClusterSample, name: str) -> dict[int, str]:
    """Return the text of each group's first example that has one."""
    indices, (values, codes, _) = sample.examples[0][::-1], sample.encode_kept_column(name)
    pairs = zip(sample.labeled.groups[indices].tolist(), codes[indices].tolist(), strict=True)
    first_codes = {group: code for group, code in pairs if code >= 0}
    return {group: f'"{format_text(values[code], 80)}"' for group, code in first_codes.items()}


def _select_kept_phrases(profiles: dict[str, Profile]) -> list[str]:
    phrases = [_describe_profile(format_text(name), profile) for name, profile in profiles.items()]
    strongest = sorted(filter(None, phrases), key=lambda phrase: -round(phrase.strength, 6))
    return [phrase.text for phrase in strongest[:_MAX_KEPT_PHRASE_COUNT]]


def _describe_profile(name: str, profile: Profile) -> _KeptPhrase | None:
    for value in profile.values:
        difference, rate = value.share - value.outside_share, max(value.outside_share, 0.05)
        error = math.sqrt(max(rate * (1 - rate), 0.0) / profile.rows)
        min_difference = max(_MIN_SHARE_DIFFERENCE, _MIN_SIGNIFICANCE * error)
        if value.share >= _MIN_SHARE and difference >= min_difference and profile.rows > 1:
            text = f"{name} = {format_text(value.value)} ({format_share(value.share)})"
            return _KeptPhrase(difference, text)
    if profile.terms:
        return _KeptPhrase(_MIN_SHARE, f"{name}: {', '.join(profile.terms[:_TERM_COUNT])}")
    return None


def _add_ids_to_duplicates(
    phrases: list[list[str]], ids: list[int], max_count: int | None = None
) -> list[list[str]]:
    """Clusters that overlap in every column, such as two spirals, differ only by their ids."""
    counts, stop = Counter(map(frozenset, phrases)), max_count and max_count - 1
    return [
        parts if counts[frozenset(parts)] == 1 else [*parts[:stop], f"cluster {cluster_id}"]
        for parts, cluster_id in zip(phrases, ids, strict=True)
    ]
