"""Conversion of a batch to `Rows`, with rejection of the rows that cannot be clustered."""

import math
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftgrid.arrays import Bools, Floats, Ints, kernel
from driftgrid.config.limits import MAX_ROW_WEIGHT
from driftgrid.config.spec import Roles, Spec
from driftgrid.features.categories import encode_categories, encode_ranks
from driftgrid.features.rows import SAMPLE_WEIGHT_COLUMN, CategoryNames, Rows
from driftgrid.features.vectors import encode_vectors
from driftgrid.formats.batch import Batch, add_rejected
from driftgrid.formats.buffers import from_numpy, is_valid
from driftgrid.formats.casting.columns import serialize_rows
from driftgrid.formats.casting.dictionaries import encode_short_text
from driftgrid.formats.casting.values import cast_to_numbers, cast_to_times
from driftgrid.formats.casting.vectors import cast_to_vectors, get_vector_lengths
from driftgrid.grid.timeline import MAX_TICK
from driftgrid.storage.tables import REJECTED_SCHEMA

# Masks of invalid rows, each with its rejection reason. A row in several masks gets the first.
RowErrors = list[tuple[Bools, str]]
_VALUES_PER_SLICE = 1 << 18


class ValidatedBatch(NamedTuple):
    rows: Rows
    batch: Batch  # the records of `rows`, and all rejected records


class RowValidator(NamedTuple):
    roles: Roles
    time: str | None  # the time column; if None, row number n has the time n + 1
    max_time: float = math.inf

    @classmethod
    def from_spec(cls, spec: Spec, source_time_column: str | None = None) -> Self:
        """`source_time_column` has the source's timestamps, and is used without `spec.time`."""
        return cls(spec.roles, spec.time or source_time_column, spec.tick * MAX_TICK / 2)

    @classmethod
    def for_labeling(cls, roles: Roles) -> "RowValidator":
        """Labeling reads neither the time column, the measurement errors nor the weights."""
        return cls(roles.model_copy(update={"error": {}, "weight": None, "weight_unit": 1.0}), None)

    @property
    def columns(self) -> list[str]:
        """The columns that are read."""
        error_columns = [name for name in self.roles.error.values() if isinstance(name, str)]
        others = [name for name in (self.time, self.roles.weight) if name is not None]
        return list(dict.fromkeys([*self.roles.columns, *error_columns, *others]))

    def validate_batch(self, batch: Batch) -> ValidatedBatch:
        rows, row_errors = self.convert_rows(batch.table, batch.rows)
        return reject_rows(ValidatedBatch(rows, batch), row_errors)

    def convert_rows(self, table: pa.Table, row_numbers: Ints) -> tuple[Rows, RowErrors]:
        """Convert every record, and return the masks of the invalid ones."""
        roles, row_errors = self.roles, RowErrors()
        numbers = np.empty((roles.number_count, len(table)))
        are_finite = True
        for feature in roles.features:
            block = numbers[feature.numbers]
            if feature.kind == "vector":
                self._convert_vectors(table, feature.name, block, row_errors)
            else:
                for index, name in enumerate(feature.columns):
                    levels = roles.ordinal.get(name)
                    block[index] = _convert_numbers(table, name, levels, row_errors)
            are_finite = are_finite and _are_all_finite(block)  # while it is in the CPU cache
        names: CategoryNames = {}
        categories = np.empty((len(roles.categorical), len(table)), dtype=np.int64)
        for hashes, name in zip(categories, roles.categorical, strict=True):
            hashes[:] = encode_categories(encode_short_text(table[name]), names)
        if self.time is None:
            times = np.add(row_numbers, 1, dtype=np.float64)
        else:
            times = self._convert_times(table, self.time, row_errors)
        errors = self._convert_measurement_errors(table, row_errors)
        rows = Rows(
            numbers, categories, times, names, errors, self._convert_weights(table, row_errors)
        )
        return rows, row_errors + self.find_value_errors(rows, are_finite=are_finite)

    def find_value_errors(self, rows: Rows, *, are_finite: bool = False) -> RowErrors:
        """Return the errors in the clustered columns. `are_finite` skips the test for that."""
        row_errors = RowErrors()
        if not (are_finite or _are_all_finite(rows.numbers)):
            is_infinite = np.isinf(rows.numbers)
            for feature in self.roles.features if is_infinite.any() else ():
                masks = is_infinite[feature.numbers]
                if feature.kind == "vector":
                    masks = np.asarray(masks.any(axis=0, keepdims=True))
                for mask, name in zip(masks, feature.columns, strict=True):
                    row_errors.append((mask, f"'{name}' is infinite"))
        elif len(rows.numbers) and not self.roles.geo:
            return row_errors
        lacks_categories = np.asarray(~rows.categories.any(axis=0))
        is_empty = np.isnan(rows.numbers).all(axis=0) & lacks_categories
        row_errors.append((is_empty, "every clustered column is missing"))
        if self.roles.geo:
            (latitude, longitude), (latitudes, longitudes) = self.roles.geo, rows.numbers[:2]
            row_errors.append(
                (np.abs(latitudes) > 90, f"'{latitude}' is not a latitude (-90 to 90)")
            )
            is_out_of_range = (longitudes < -180) | (longitudes > 360)
            row_errors.append((is_out_of_range, f"'{longitude}' is not a longitude (-180 to 360)"))
            lacks_position = np.isnan(rows.numbers[:2]).any(axis=0) & np.isnan(
                rows.numbers[2:]
            ).all(axis=0)
            row_errors.append(
                (lacks_position & lacks_categories, f"'{latitude}' or '{longitude}' is missing")
            )
        return row_errors

    def _convert_times(self, table: pa.Table, name: str, row_errors: RowErrors) -> Floats:
        values, is_invalid = cast_to_times(table[name])
        if is_invalid is not None:
            row_errors.append((is_invalid, f"'{name}' is not a time"))
        times = np.array(values)
        if len(times) and not -self.max_time < times.min() <= times.max() < self.max_time:
            row_errors.append((np.isnan(times), f"'{name}' is missing"))
            row_errors.append((np.abs(times) >= self.max_time, f"'{name}' is out of range"))
        return times

    def _convert_vectors(
        self, table: pa.Table, name: str, out: Floats, row_errors: RowErrors
    ) -> None:
        """Fill `out`, which has shape (elements, rows). A missing or invalid vector is NaN."""
        length, start = len(out), 0
        is_invalid, is_misshapen, is_zero = np.zeros((3, len(table)), np.bool_)
        is_converted = np.zeros(len(table), np.bool_)
        # Slices bound the size of the intermediate copies.
        for chunk in table.select([name]).to_batches(max(_VALUES_PER_SLICE // length, 1)):
            rows = slice(start, start + len(chunk))
            vectors, is_invalid[rows] = cast_to_vectors(chunk[0])
            is_converted[rows] = has_length = get_vector_lengths(vectors) == length
            if not has_length.all():
                is_misshapen[rows] = is_valid(vectors) & ~has_length
                vectors = vectors.filter(from_numpy(has_length))
            elements = cast_to_numbers(pc.list_flatten(vectors))[0].reshape(-1, length)
            indices = start + np.flatnonzero(has_length)
            is_zero |= encode_vectors(elements, indices, self.roles.vector_metric == "cosine", out)
            start = rows.stop
        out[:, ~is_converted] = np.nan
        row_errors.append((is_invalid, f"'{name}' is not a list of numbers"))
        row_errors.append((is_misshapen, f"'{name}' does not have {length:,} elements"))
        row_errors.append((is_zero, f"'{name}' is a zero vector, which has no cosine distance"))

    def _convert_weights(self, table: pa.Table, row_errors: RowErrors) -> Floats | None:
        """Return the product of the weight column and `sample_weight`, in the weight unit."""
        factors = {}
        if (name := self.roles.weight) is not None:
            factors[f"the weight '{name}'"] = _convert_numbers(table, name, None, row_errors)
        if table.schema.get_field_index(SAMPLE_WEIGHT_COLUMN) >= 0:
            factors["sample_weight"] = cast_to_numbers(table[SAMPLE_WEIGHT_COLUMN].fill_null(1))[0]
        if not factors and self.roles.weight_unit == 1:
            return None
        weights = np.ones(len(table))
        for description, values in factors.items():
            with np.errstate(over="ignore", invalid="ignore"):
                weights *= values
            row_errors.append((np.isnan(values), f"{description} is missing"))
            row_errors.append((values < 0, f"{description} is negative"))
            row_errors.append((np.isinf(values), f"{description} is infinite"))
            is_too_large = weights > MAX_ROW_WEIGHT
            row_errors.append((is_too_large, f"{description} is over {MAX_ROW_WEIGHT:g}"))
        return np.minimum(weights, MAX_ROW_WEIGHT) / self.roles.weight_unit

    def _convert_measurement_errors(self, table: pa.Table, row_errors: RowErrors) -> Floats | None:
        """A missing measurement error is 0."""
        if not self.roles.error:
            return None
        errors = np.zeros((self.roles.number_count, len(table)))
        for name, error in self.roles.error.items():
            column_errors = errors[self.roles.scalars.index(name)]
            if isinstance(error, str):
                values = _convert_numbers(table, error, None, row_errors)
                row_errors.append((values < 0, f"the error '{error}' is negative"))
                row_errors.append((np.isinf(values), f"'{error}' is infinite"))
                column_errors[:] = np.where(np.isnan(values), 0.0, values)
            else:
                column_errors[:] = error
        if self.roles.geo:
            errors[0], errors[1] = errors[:2].max(axis=0), 0.0
        return errors


def reject_rows(accepted: ValidatedBatch, row_errors: RowErrors) -> ValidatedBatch:
    """Move the rows in `row_errors` to the batch's rejected table."""
    row_errors = [(mask, reason) for mask, reason in row_errors if mask.any()]
    if not row_errors:
        return accepted
    rows, batch = accepted
    error_indices = np.select([mask for mask, _ in row_errors], range(len(row_errors)), -1)
    is_accepted, is_rejected = error_indices < 0, error_indices >= 0
    reasons = pa.array([reason for _, reason in row_errors]).take(error_indices[is_rejected])
    records = serialize_rows(batch.table.filter(is_rejected))
    rejected = pa.table([batch.rows[is_rejected], reasons, records], schema=REJECTED_SCHEMA)
    remaining = Batch(batch.table.filter(is_accepted), batch.rows[is_accepted], batch.rejected)
    return ValidatedBatch(rows.take(is_accepted), add_rejected(remaining, rejected))


def _convert_numbers(
    table: pa.Table, name: str, levels: list[str] | None, row_errors: RowErrors
) -> Floats:
    if levels:
        ranks, is_unknown = encode_ranks(table[name], levels)
        row_errors.append((is_unknown, f"'{name}' is not one of its ordinal levels"))
        return ranks
    values, is_invalid = cast_to_numbers(table[name])
    if is_invalid is not None:
        row_errors.append((is_invalid, f"'{name}' is not a number"))
    return values


@kernel
def _are_all_finite(numbers: Floats) -> bool:
    """Counting the finite values vectorizes, unlike negating the test or returning early."""
    values, finite_count = numbers.ravel(), 0
    for index in range(len(values)):
        finite_count += abs(values[index]) < math.inf
    return finite_count == len(values)
