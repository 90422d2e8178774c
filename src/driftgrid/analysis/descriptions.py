"""The table of clusters, in the users' units."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftgrid.analysis.cell_groups import CategoryModes, CellGroups
from driftgrid.analysis.cluster_sample import ClusterSample
from driftgrid.analysis.column_phrases import ColumnPhrases
from driftgrid.analysis.description_text import write_descriptions
from driftgrid.analysis.profiles import build_profile_array, profile_kept_columns
from driftgrid.analysis.snapshot import NOISE, Snapshot
from driftgrid.arrays import Floats
from driftgrid.config.spec import Roles, Spec

_CATEGORY_TYPE = pa.struct([("value", pa.string()), ("share", pa.float64())])


def describe_clusters(
    spec: Spec, snapshot: Snapshot, sample: ClusterSample | None = None
) -> pa.Table:
    """Return a row per cluster, heaviest first. `sample` is that of `snapshot`, if there is one."""
    sample = sample or ClusterSample(spec, snapshot)
    summary, labels, roles = snapshot.summary, snapshot.clustering.labels, spec.roles
    cells = np.flatnonzero(labels != NOISE)
    ids, inverse_indices, counts = np.unique(labels[cells], return_inverse=True, return_counts=True)
    groups = CellGroups(spec, summary, cells, inverse_indices)
    low, high = groups.compute_extents()
    modes = [groups.find_modes(column) for column in range(len(roles.categorical))]
    profiles = profile_kept_columns(spec, sample)
    phrases = ColumnPhrases(spec, summary, groups, (low, high), modes)
    distinctive, descriptions = write_descriptions(spec, phrases, profiles, sample)
    columns = {
        "id": ids,
        "weight": groups.weights * spec.weight_unit,
        "share": groups.weights / summary.weights.sum(),
        "cells": counts,
        "centre": build_number_struct(roles, groups.centers),
        "low": _build_scalar_struct(roles, low),
        "high": _build_scalar_struct(roles, high),
        "categories": build_category_struct(roles, modes, groups.size),
        "distinctive": pa.array(distinctive, pa.list_(pa.string())),
        "description": pa.array(descriptions, pa.string()),
        "profile": build_struct(
            spec.keep, [*map(build_profile_array, profiles.values())], len(ids)
        ),
    }
    return pa.table(columns).take(np.argsort(-groups.weights, kind="stable"))


def complete_clusters(clusters: pa.Table) -> pa.Table:
    """Add the columns that the tables of format 1 lack."""
    if "description" in clusters.column_names:
        return clusters
    clusters = clusters.append_column("description", pa.nulls(len(clusters), pa.string()))
    return clusters.append_column("profile", pa.nulls(len(clusters)))


def build_number_struct(
    roles: Roles, columns: Floats, element_type: type[np.floating] = np.float64
) -> pa.Array:
    """Return a struct with a float for each of `roles.scalars`, and a list for each vector."""
    size = columns.shape[1]
    fields = [pa.array(values) for values in columns[: len(roles.scalars)]]
    for feature in roles.features:
        if feature.kind == "vector":
            offsets = np.arange(size + 1, dtype=np.int32) * roles.vectors[feature.name]
            elements = columns[feature.numbers].T.astype(element_type, "C").ravel()
            fields.append(pa.ListArray.from_arrays(offsets, elements))
    return build_struct([*roles.scalars, *roles.vectors], fields, size)


def read_number_struct(roles: Roles, column: pa.ChunkedArray) -> Floats:
    """Invert `build_number_struct`, for a `column` with at least one row."""
    blocks = [
        (pc.list_flatten(field) if pa.types.is_list(field.type) else field).to_numpy()
        for field in (column.flatten() if roles.features else [])
    ]
    matrices = [block.reshape(len(column), -1).T for block in blocks]
    return np.concatenate([np.empty((0, len(column))), *matrices])


def build_category_struct(roles: Roles, modes: list[CategoryModes], size: int) -> pa.Array:
    fields = [
        pa.StructArray.from_arrays(
            [pa.array(values, pa.string()), fractions], fields=list(_CATEGORY_TYPE)
        )
        for values, fractions, _ in modes
    ]
    return build_struct(roles.categorical, fields, size)


def build_struct(names: list[str], fields: list[pa.Array], size: int) -> pa.Array:
    """Return a struct array, or nulls without `fields`: Parquet cannot store an empty struct."""
    return pa.StructArray.from_arrays(fields, names) if names else pa.nulls(size)


def _build_scalar_struct(roles: Roles, columns: Floats) -> pa.Array:
    return build_struct(roles.scalars, [pa.array(values) for values in columns], columns.shape[1])
