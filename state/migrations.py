"""The steps that bring a stored record up to its current version.

Each step maps a record's fields at one version to those at the next, as plain values, so it never
depends on the current classes. Version 1 stored positional lists.
"""

from collections.abc import Callable
from typing import Any

Fields = dict[str, Any]


def _name_fields(names: str, values: list[Any]) -> Fields:
    return dict(zip(names.split(), values, strict=True))


def _migrate_progress(values: list[Any]) -> Fields:
    if len(values) == 3:
        return _name_fields("type partition max_time next_offset", ["partition_progress", *values])
    names = "type split_index max_time is_finished ends_file"
    return _name_fields(names, ["split_progress", *values])


def _migrate_batch(values: list[Any]) -> Fields:
    names = "progress has_row_numbers row_count max_time periods totals rejected_counts spool_name"
    return _name_fields(names, [[*map(_migrate_progress, values[0])], *values[1:]])


def _migrate_reader_output(values: list[Any]) -> Fields:
    batches, aggregates, rejected = values
    migrated = [[*map(_migrate_batch, batches)], aggregates, rejected]
    return _name_fields("batches aggregates rejected_table", migrated)


def _migrate_trigger(values: list[Any]) -> Fields:
    *head, detail = values
    fields = _name_fields("type sequence_number kind tick time", ["trigger", *head])
    if "totals" in detail:
        fields["counts"] = {"totals": detail["totals"], "rejected_count": detail["rejected"]}
    if "number" in detail:
        fields |= {"snapshot_number": detail["number"], "spool_ranges": detail["spooled"]}
    if "name" in detail:
        request = [detail["name"], detail["settings"], detail["rows"]]
        fields["request"] = _name_fields("file_name settings row_count", request)
    return fields


def _migrate_gather_message(values: list[Any]) -> Fields:
    kind, *content = values
    if kind == "trigger":
        return {"payload": _migrate_trigger(content[0])}
    tag, names = {
        "rejected": ("rejected_rows", "table row_offset"),
        "restored": ("restore_notice", ""),
        "part": ("shard_response", "sequence_number shard_index summary"),
    }[kind]
    return {"payload": {"type": tag, **_name_fields(names, content)}}


def _migrate_watermarks(values: list[Any]) -> Fields:
    if not values or isinstance(values[0], list):
        return {"type": "partition_watermarks", "partitions": [*map(_migrate_progress, values)]}
    finished_count, pending, *times = values
    splits = [_migrate_progress([index, *progress]) for index, progress in pending]
    names = "type finished_count pending max_time max_file_time"
    return _name_fields(names, ["split_watermarks", finished_count, splits, *times])


def _migrate_spool(values: list[Any]) -> Fields:
    names = "name row_offset periods labeled_count scored_count"
    return _name_fields(names, [*values, values[-1]])


def _migrate_coordinator(values: list[Any]) -> Fields:
    counts, ticks, (periods, totals), (published_count, rejected_counts), rest, watermarks = values
    names = "next_sequence_number read_count rejected_count late_count snapshot_count"
    *others, spools = rest
    return {
        **_name_fields(names, counts),
        **_name_fields("max_time forwarded_requests totals", others),
        "schedule": _name_fields("closed_tick last_snapshot_tick last_nonempty_tick", ticks),
        "pending_totals": dict(zip(periods.tolist(), totals, strict=True)),
        "published_rejected_count": published_count,
        "pending_rejected_counts": dict(rejected_counts),
        "spools": [*map(_migrate_spool, spools)],
        "watermarks": _migrate_watermarks(watermarks),
    }


def _mark_unsampled(values: list[Any]) -> list[Any]:
    """Complete a shard's state or an aggregate: the first plan, no sample, and `is_unsampled`."""
    return [*values, "", None, True]


def _migrate_keyed_shard(values: list[Any]) -> Fields:
    (summary, time), next_sequence_number = values
    return {"shard": _mark_unsampled([summary, time]), "next_sequence_number": next_sequence_number}


def _migrate_gather(values: list[Any]) -> Fields:
    return _name_fields("latest inherited next_id", values)


def _migrate_enumerator(values: list[Any]) -> Fields:
    return _name_fields("files next_split_index next_row", values)


def _migrate_local_checkpoint(state: Fields) -> Fields:
    return {
        "journal": state["journal"],
        "coordinator": _migrate_coordinator(state["clock"]),
        "shards": [
            [_mark_unsampled(shard), [*map(_mark_unsampled, pending)]]
            for shard, pending in state["shards"]
        ],
        "gather": _migrate_gather(state["gather"]),
        "enumerator": _migrate_enumerator(state["watcher"]),
    }


def _migrate_online_model(values: list[Any]) -> Fields:
    spec, (counts, shards, gather, scheduled_gather) = values
    return {
        **_name_fields("row_count clustered_row_count min_time max_time", counts),
        "spec": spec,
        "shards": shards,
        "gather": _migrate_gather(gather),
        "scheduled_gather": scheduled_gather and _migrate_gather(scheduled_gather),
    }


def _migrate_saved_model(document: Fields) -> Fields:
    state = document["training"]
    names = "row_count planned_row_count learned_row_count validated_row_count"
    return {
        **_name_fields(names, state["counts"]),
        "options": state["options"],
        "column_names": state["names"],
        "accepts_matrices": state["takes_matrices"],
        "rejected_table": state["rejected"],
        "sample_tables": state["sample"],
        "model": state["learner"] and _migrate_online_model(state["learner"]),
    }


# By the record's tag, and the version that the step starts from.
MIGRATIONS: dict[tuple[str, int], Callable[[Any], Fields]] = {
    ("aggregate_chunk", 1): lambda aggregate: {"aggregate": _mark_unsampled(aggregate)},
    ("batch_log", 1): lambda batches: {"batches": [*map(_migrate_batch, batches)]},
    ("chunk_index", 1): lambda entries: {"entries": entries},
    ("coordinator", 1): _migrate_coordinator,
    ("enumerator", 1): _migrate_enumerator,
    ("gather", 1): _migrate_gather,
    ("gather_message", 1): _migrate_gather_message,
    ("keyed_shard", 1): _migrate_keyed_shard,
    ("label_task", 1): lambda values: _name_fields("snapshot snapshot_number spool_ranges", values),
    ("local_checkpoint", 1): _migrate_local_checkpoint,
    ("reader_output", 1): _migrate_reader_output,
    ("saved_model", 1): _migrate_saved_model,
    ("shard_summary", 1): lambda summary: {"summary": summary},
    ("split_assignment", 1): lambda values: _name_fields(
        "index splits ends_file first_new_row error", values
    ),
    ("trigger", 1): _migrate_trigger,
}
