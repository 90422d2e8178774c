"""Labeling the rows of `predict_one` and `score_one`, with minimal work for each."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from driftgrid.analysis.snapshot import NOISE
from driftgrid.arrays import Floats
from driftgrid.estimator.online_model import OnlineModel
from driftgrid.estimator.row_buffer import Row, create_getter
from driftgrid.features.categories import hash_category
from driftgrid.features.rows import Rows
from driftgrid.features.vectors import encode_vectors
from driftgrid.pipeline.frames import to_table
from driftgrid.pipeline.prediction import predict_rows
from driftgrid.pipeline.table_columns import select_columns

_FIRST_INDEX = np.zeros(1, dtype=np.int64)


class RowPredictor:
    """Converts one row at a time. One of only finite numbers, vectors and text bypasses Arrow."""

    def __init__(self, model: OnlineModel, example: Row) -> None:
        self._roles = roles = model.spec.roles
        self._get_numbers = create_getter(roles.scalars, example)
        self._get_vectors = create_getter([*roles.vectors], example) if roles.vectors else None
        self._get_texts = create_getter(roles.categorical, example) if roles.categorical else None
        self._has_fast_path = not (roles.geo or roles.ordinal)
        self._no_categories, self._times = np.empty((0, 1), dtype=np.int64), np.zeros(1)

    def _try_convert_row(self, row: Row) -> Rows | None:
        categories = self._no_categories
        try:
            numbers = self._get_numbers(row)
            if not self._has_fast_path or not math.isfinite(sum(numbers)):
                return None
            if self._get_texts is not None:
                texts = self._get_texts(row)
                if not all(type(text) is str and text for text in texts):
                    return None
                categories = np.array([*map(hash_category, texts)], np.int64)[:, None]
            values = np.array(numbers, np.float64).reshape(-1, 1)
            if self._get_vectors is not None:
                values = self._append_vectors(values, self._get_vectors(row))
        except (KeyError, TypeError, ValueError, OverflowError):
            return None
        return Rows(values, categories, self._times, {})

    def _append_vectors(self, values: Floats, vectors: tuple[Any, ...]) -> Floats:
        """Raise `ValueError` for a vector that needs the general validation."""
        blocks, is_cosine = [values], self._roles.vector_metric == "cosine"
        for vector, length in zip(vectors, self._roles.vectors.values(), strict=True):
            elements, block = np.array([vector], np.float64), np.empty((length, 1))
            if (
                elements.shape != (1, length)
                or encode_vectors(elements, _FIRST_INDEX, is_cosine, block).item()
                or not math.isfinite(block.sum())
            ):
                raise ValueError("The vector has another length, or is zero or not finite.")
            blocks.append(block)
        return np.concatenate(blocks)

    def _to_table(self, row: Row) -> pa.Table:
        """An absent key is a missing value."""
        names = self._roles.columns
        return select_columns(to_table([row], names), names, names)


class RowLabeler(RowPredictor):
    def __init__(self, model: OnlineModel, example: Row) -> None:
        super().__init__(model, example)
        self._labeler = model.get_labeler()

    def predict_cluster(self, row: Row) -> int:
        if rows := self._try_convert_row(row):
            return self._labeler.predict_one(rows)
        table = self._to_table(row)
        return int(predict_rows(table, self._roles, self._labeler.predict_clusters, NOISE)[0])


class RowScorer(RowPredictor):
    def __init__(self, model: OnlineModel, example: Row) -> None:
        super().__init__(model, example)
        self._scorer = model.get_scorer()

    def score_row(self, row: Row) -> float:
        if rows := self._try_convert_row(row):
            return self._scorer.score_rows(rows).item()
        table = self._to_table(row)
        return float(predict_rows(table, self._roles, self._scorer.score_rows, math.nan)[0])
