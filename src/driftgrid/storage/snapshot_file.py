"""A snapshot as a Parquet table with one row per cell."""

import json
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from driftgrid.analysis.snapshot import Clustering, Event, Snapshot
from driftgrid.arrays import Floats
from driftgrid.errors import CorruptDataError, FormatVersionError
from driftgrid.grid.row_sample import RowSample
from driftgrid.grid.summary import GridSummary
from driftgrid.state.serialization import Record, deserialize, serialize
from driftgrid.storage.run_directory import RunDirectory

SNAPSHOT_VERSION = 2  # version 1 has no plan or sample, and no weight or significance of events
_METADATA_KEY = b"driftgrid"
# The stored column name of each field of `GridSummary`. A matrix has the columns NAME_0, NAME_1...
_VECTOR_COLUMNS = {"keys": "keys", "weights": "weights", "squared_weights": "squares"}
_MATRIX_COLUMNS = {
    "coords": ("coords", np.int64),
    "categorical_keys": ("tags", np.int64),
    "centroids": ("centroids", np.float64),
    "method_state": ("marks", np.float64),
}
_PER_CELL_PREFIX = "method_"
_SAMPLE_COLUMN = "sample"  # a serialized `SampleRecord` in the first row, and null in the others


class SampleRecord(Record, tag="row_samples"):
    samples: tuple[RowSample, ...]


class StoredSnapshot(NamedTuple):
    snapshot: Snapshot
    totals: Floats  # of all rows so far, in the layout of `analysis.totals`
    plan: str = ""  # as in `state.plans`
    next_id: int | None = None  # the least cluster id that is unused; None in version 1


def snapshot_to_table(stored: StoredSnapshot) -> pa.Table:
    (summary, clustering, events), totals, plan, next_id = stored
    columns: dict[str, Any] = {"cluster": clustering.labels}
    columns |= {name: getattr(summary, field) for field, name in _VECTOR_COLUMNS.items()}
    for field, (name, _) in _MATRIX_COLUMNS.items():
        matrix = getattr(summary, field)
        columns |= {f"{name}_{index}": column for index, column in enumerate(matrix.T)}
    columns |= {_PER_CELL_PREFIX + name: values for name, values in clustering.per_cell.items()}
    if summary.samples and summary.size:
        data = pa.array([serialize(SampleRecord(summary.samples))], pa.large_binary())
        columns[_SAMPLE_COLUMN] = pa.concat_arrays([data, pa.nulls(summary.size - 1, data.type)])
    constants = {name: np.asarray(value) for name, value in clustering.constants.items()}
    metadata = {
        "version": SNAPSHOT_VERSION,
        "time": summary.time,
        "level": summary.level,
        "names": summary.names,
        "events": events,
        "totals": totals,
        "plan": plan,
        "next_id": next_id,
        "constants": {name: [a.dtype.str, a.shape, a.ravel()] for name, a in constants.items()},
    }
    document = json.dumps(metadata, default=lambda array: array.tolist())
    return pa.table(columns, metadata={_METADATA_KEY: document})


def read_snapshot_time(directory: RunDirectory, name: str) -> float:
    """Reads only the file's footer."""
    with directory.open_file(name) as file, directory.report_corruption(name):
        return float(_parse_metadata(pq.read_schema(file), f"{directory}/{name}")["time"])


def read_snapshot(directory: RunDirectory, name: str) -> StoredSnapshot:
    table = directory.read_table(name)
    metadata = _parse_metadata(table.schema, f"{directory}/{name}")
    samples: tuple[RowSample, ...] = ()
    if _SAMPLE_COLUMN in table.column_names:
        data = table[_SAMPLE_COLUMN][0].as_py()
        samples = deserialize(data, SampleRecord, f"{directory}/{name}").samples
        table = table.drop_columns(_SAMPLE_COLUMN)
    columns = {name: table[name].to_numpy().copy() for name in table.column_names}

    def select_by_prefix(prefix: str) -> dict[str, Any]:
        return {key[len(prefix) :]: columns[key] for key in columns if key.startswith(prefix)}

    arrays: dict[str, Any] = {field: columns[name] for field, name in _VECTOR_COLUMNS.items()}
    for field, (name, dtype) in _MATRIX_COLUMNS.items():
        vectors = [*select_by_prefix(f"{name}_").values()]
        arrays[field] = np.array(vectors, dtype=dtype).reshape(len(vectors), len(table)).T.copy()
    names = {int(key): name for key, name in metadata["names"].items()}
    summary = GridSummary(
        metadata["time"], metadata["level"], **arrays, names=names, samples=samples
    )
    constants = {
        name: np.array(values, dtype=dtype).reshape(shape)
        for name, (dtype, shape, values) in metadata["constants"].items()
    }
    clustering = Clustering(columns["cluster"], select_by_prefix(_PER_CELL_PREFIX), constants)
    snapshot = Snapshot(summary, clustering, [Event(*event) for event in metadata["events"]])
    totals = np.array(metadata["totals"])
    return StoredSnapshot(snapshot, totals, metadata.get("plan", ""), metadata.get("next_id"))


def _parse_metadata(schema: pa.Schema, path: str) -> dict[str, Any]:
    try:
        metadata: dict[str, Any] = json.loads(schema.metadata[_METADATA_KEY])
    except (TypeError, KeyError, ValueError) as error:
        raise CorruptDataError(f"{path} is not a snapshot that Driftgrid stored.") from error
    if metadata["version"] > SNAPSHOT_VERSION:
        raise FormatVersionError(f"{path} was written by a later release. Upgrade Driftgrid.")
    return metadata
