"""A snapshot's sampled rows, each with its cluster, and the choice of examples among them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftgrid.analysis.cell_groups import sort_by_group
from driftgrid.analysis.labeling import Labeler
from driftgrid.analysis.snapshot import NOISE, Snapshot
from driftgrid.analysis.space import group_integers, sum_by_group
from driftgrid.analysis.terms import Terms, extract_terms
from driftgrid.arrays import Floats, Ints
from driftgrid.config.spec import Spec
from driftgrid.features.rows import Rows
from driftgrid.grid.aggregation import compute_cell_keys
from driftgrid.grid.kept_values import cast_to_text
from driftgrid.grid.keys import build_key_table, find_keys
from driftgrid.grid.row_hashes import hash_raw_rows
from driftgrid.grid.row_sample import PSEUDO_ROW, RowSample, create_empty_sample
from driftgrid.grid.row_sampler import get_sample_capacity
from driftgrid.grid.transform import Grid
from driftgrid.grid.weighted_sample import compute_entry_weights, get_sample_entries

MAX_EXAMPLE_COUNT = 5
# A kept column is free text if its values average this many words, or half as many if there are
# over `MAX_CATEGORY_COUNT`.
_MIN_WORD_COUNT, MAX_CATEGORY_COUNT = 3.0, 100
# The cost of a fully decayed row, where that of the row farthest from the center is 1.
_AGE_COST = 0.5
# Rows lack a cell if it was deleted, moved by a new plan or pooled, or is not a box of the grid.
_MAX_UNLABELED_FRACTION = 0.02
_MIN_WEIGHT = 1e-250  # so that no quotient underflows where `min_weight` is 0


class LabeledEntries(NamedTuple):
    entries: RowSample
    weights: Floats
    groups: Ints  # each entry's index in `ClusterSample.ids`, or their count for noise


class EncodedColumn(NamedTuple):
    values: list[str]  # the distinct ones
    codes: Ints  # each entry's index in `values`, or -1 if it is missing
    terms: Terms | None  # of `values`, if they are free text


class ClusterSample:
    """Everything is computed on first use, so a query that needs no rows pays nothing."""

    def __init__(self, spec: Spec, snapshot: Snapshot) -> None:
        self._spec, self._snapshot = spec, snapshot
        labels = snapshot.clustering.labels
        self.ids = np.unique(labels[labels != NOISE])
        self._encoded_columns: dict[str, EncodedColumn] = {}

    @cached_property
    def labeled(self) -> LabeledEntries:
        spec, summary = self._spec, self._snapshot.summary
        entries = get_sample_entries(spec, summary, get_sample_capacity(spec.roles))
        if entries is None:
            entries = create_empty_sample(spec.roles)
            return LabeledEntries(entries, entries.priorities, entries.keys)
        weights = compute_entry_weights(spec, entries, summary.time)
        is_usable = (entries.row_numbers != PSEUDO_ROW) & (weights > _MIN_WEIGHT)
        if not is_usable.all():
            entries, weights = entries.take(np.flatnonzero(is_usable)), weights[is_usable]
        labels = self._label_rows(entries.rows, weights)
        groups = np.where(labels == NOISE, len(self.ids), self.ids.searchsorted(labels))
        return LabeledEntries(entries, weights, groups)

    def get_kept_column(self, name: str) -> pa.ChunkedArray:
        entries = self.labeled.entries
        if entries.kept is None or pa.types.is_null(entries.kept[name].type):
            return pa.chunked_array([pa.nulls(entries.size, pa.string())])
        return entries.kept[name]

    def encode_kept_column(self, name: str) -> EncodedColumn:
        if name not in self._encoded_columns:
            self._encoded_columns[name] = _encode_column(self.get_kept_column(name))
        return self._encoded_columns[name]

    @cached_property
    def examples(self) -> tuple[Ints, Ints]:
        """The indices of each cluster's examples among the entries, and the rank of each."""
        entries, _, groups = self.labeled
        if not entries.size:
            return groups, groups
        order = sort_by_group(self._compute_costs(), groups)
        order = order[group_integers(self._hash_contents()[order] + groups[order])[1]]
        ranks = np.arange(len(order)) - groups[order].searchsorted(groups[order])
        is_example = (ranks < MAX_EXAMPLE_COUNT) & (groups[order] < len(self.ids))
        return order[is_example], ranks[is_example]

    def _label_rows(self, rows: Rows, weights: Floats) -> Ints:
        """A row has its own cell's label. If few have no cell, they count as noise."""
        summary, grid = self._snapshot.summary, Grid(self._spec.grid, self._spec.roles)
        keys = compute_cell_keys(grid, grid.transform(rows.numbers), rows.categories, summary.level)
        cells = find_keys(build_key_table(summary.keys), summary.keys, keys)
        labels = np.where(cells < 0, NOISE, self._snapshot.clustering.labels[cells])
        if weights[cells < 0].sum() > _MAX_UNLABELED_FRACTION * weights.sum():
            labeler = Labeler(self._spec, self._snapshot)
            labels[cells < 0] = labeler.predict_clusters(rows.take(cells < 0))
        return labels

    def _compute_costs(self) -> Floats:
        """A row costs less if it is near its cluster's center, recent, and has its categories."""
        (entries, weights, groups), spec = self.labeled, self._spec
        rows, totals = entries.rows, np.bincount(groups, weights)[groups]
        positions = Grid(spec.grid, spec.roles).transform(rows.numbers).T
        is_missing = np.isnan(positions)
        positions = np.where(is_missing, 0.0, positions)
        offsets = positions - sum_by_group(groups, weights / totals, positions)[groups]
        distances = np.round(np.einsum("ij,ij->i", offsets, offsets), 9)
        # Rows at one distance share a rank, so that their categories and ages decide.
        order = sort_by_group(distances, groups)
        is_new = (np.diff(distances[order], prepend=-1) != 0) | (
            np.diff(groups[order], prepend=-1) != 0
        )
        ranks = np.maximum.accumulate(np.arange(rows.size) * is_new)
        costs = np.empty(rows.size)
        costs[order] = ranks - groups[order].searchsorted(groups[order])
        costs /= np.bincount(groups)[groups]
        for categories in rows.categories:
            pairs = group_integers(categories + groups)[0]
            costs -= np.bincount(pairs, weights)[pairs] / totals
        decay_factors = np.exp2((rows.times - self._snapshot.summary.time) / spec.half_life)
        costs = np.round(costs + is_missing.any(axis=1) - _AGE_COST * decay_factors, 6)
        return np.asarray(costs + np.linspace(0, 1e-7, rows.size))  # ties go by priority

    def _hash_contents(self) -> Ints:
        """Rows are copies if their free text is equivalent or, without any, their values equal."""
        rows = self.labeled.entries.rows
        hashes = np.zeros(rows.size, np.int64)
        for name in self._spec.keep:
            column_type = self.get_kept_column(name).type
            if pa.types.is_string(column_type) and (column := self.encode_kept_column(name)).terms:
                hashes = 3 * hashes + np.append(column.terms.hash_texts(), 0)[column.codes]
        if hashes.all():
            return hashes
        return np.where(hashes, hashes, hash_raw_rows(rows._replace(times=np.zeros(rows.size))))


def _encode_column(column: pa.ChunkedArray) -> EncodedColumn:
    encoded = pc.dictionary_encode(cast_to_text(column)).combine_chunks()
    values = encoded.dictionary.to_pylist()
    codes = encoded.indices.fill_null(-1).to_numpy().astype(np.int64)
    if "" in values:
        codes[codes == values.index("")] = -1
    if not pa.types.is_string(column.type) or (codes < 0).all():
        return EncodedColumn(values, codes, None)
    terms = extract_terms(values)
    min_word_count = _MIN_WORD_COUNT / (2 if len(values) > MAX_CATEGORY_COUNT else 1)
    is_text = terms.count_words()[codes[codes >= 0]].mean() >= min_word_count
    return EncodedColumn(values, codes, terms if is_text else None)
