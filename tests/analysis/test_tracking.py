"""Cluster ids and events on generated streams."""

import numpy as np
import pytest

from benchmarks.events import EVENT_KINDS, StreamConfig, count_event_matches
from driftgrid import Clusterer
from driftgrid.analysis.tracking import track_clusters
from driftgrid.datasets import (
    DEMO_EVENTS,
    ClusterSource,
    Keyframe,
    generate_demo_stream,
    generate_stream,
)

# Pairs of a time and the distance of each half from the center.
SPLIT_AND_MERGE_OFFSETS = [(0, 0), (0.1, 0), (0.45, 10), (0.55, 10), (0.85, 0), (1, 0)]


def create_blob(*keyframes):
    return ClusterSource("blob", 2.0, [Keyframe(*keyframe) for keyframe in keyframes], {0: 0})


def track_stream(table, half_life, every):
    """Return each snapshot's clusters by id, and the events after the first with their times."""
    rows, model = table.drop_columns(["time", "truth"]), Clusterer(half_life=half_life)
    snapshots, events = [], []
    for start in range(0, len(rows), every):
        model.partial_fit(rows.slice(start, every))
        snapshots.append({row["id"]: row for row in model.clusters.to_pylist()})
        events += [((start + every) / len(rows), event) for event in model.events if start]
    return snapshots, events


def test_drifting_blob_keeps_its_id_while_others_fade_and_are_born():
    sources = [
        create_blob((0, (10, 10)), (1, (90, 10))),
        create_blob((0, (20, 70)), (0.3, (20, 70))),
        create_blob((0.7, (20, 70)), (1, (20, 70))),
    ]
    snapshots, events = track_stream(generate_stream(sources, 20_000, 0, 2, 0.02), 400, 400)
    (drifting,) = (id for id, row in snapshots[0].items() if row["centre"]["y"] < 40)
    assert all(drifting in snapshot for snapshot in snapshots)
    assert snapshots[-1][drifting]["centre"]["x"] > 85
    assert [(event.kind, event.id) for _, event in events] == [("faded", 1 - drifting), ("born", 2)]


def test_fade_between_distant_queries_is_significant():
    random, model = np.random.default_rng(0), Clusterer(half_life=500)
    model.partial_fit(random.normal(random.choice([0, 20, 40], (12_000, 1)), 1, (12_000, 2)))
    assert model.n_clusters == 3
    model.partial_fit(random.normal(random.choice([0, 40], (6_000, 1)), 1, (6_000, 2)))
    assert [event.kind for event in model.events] == ["faded"]


@pytest.mark.parametrize("every", [100, 1_000])
@pytest.mark.parametrize("seed", range(3))
def test_cluster_splits_and_merges(seed, every):
    sources = [
        create_blob(
            *((time, (50 + offset * side, 50), rate) for time, offset in SPLIT_AND_MERGE_OFFSETS)
        )
        for side, rate in ((1, 0.6), (-1, 0.4))
    ]
    snapshots, events = track_stream(generate_stream(sources, 16_000, seed, 2, 0.0), 400, every)
    assert [event[:3] for _, event in events] == [("split", 0, [1]), ("merged", 0, [1])]
    # The lighter blob has 0.4 of a steady weight of 577. At both events the blobs overlap.
    assert [event.weight for _, event in events] == pytest.approx([231, 231], rel=0.35)
    assert min(event.significance for _, event in events) > 4
    after_split = snapshots[len(snapshots) // 2]
    assert after_split[0]["share"] == pytest.approx(0.6, abs=0.06)


@pytest.mark.parametrize("dimensions", [2, 3, 10])
def test_known_events_are_found_and_no_others(dimensions):
    assert +count_event_matches(200, dimensions, EVENT_KINDS, StreamConfig()) == {"true": 4}
    assert not +count_event_matches(201, dimensions, (), StreamConfig(rows=15_000))


def test_demo_stream_has_expected_events():
    snapshots, events = track_stream(generate_demo_stream(100_000), 3_000, 2_000)
    assert len(snapshots[0]) == 6
    assert sorted(event.kind for _, event in events) == sorted(
        expected.kind for expected in DEMO_EVENTS
    )
    starts = {expected.kind: expected.start for expected in DEMO_EVENTS}
    assert all(time >= starts[event.kind] for time, event in events)


def test_ids_persist_across_long_interval_between_snapshots():
    random = np.random.default_rng(0)
    model, probes = Clusterer(half_life=300), [[0.0, 0.0, 0.0], [15.0, 15.0, 15.0]]
    seen = set()
    for _ in range(5):
        model.partial_fit(random.normal(size=(6_000, 3)) + random.choice([0, 15], (6_000, 1)))
        seen.add(tuple(model.predict(probes)))
    assert seen in ({(0, 1)}, {(1, 0)})


def take_snapshot(model, rows, labels):
    """Learn `rows`, and give `labels` to the three thirds of the first axis."""
    snapshot = model.partial_fit(rows)._get_fitted_model().get_snapshot()
    x = snapshot.summary.centroids[:, 0]
    thirds = np.digitize(x, x.min() + np.ptp(x) * np.array([1, 2]) / 3)
    return snapshot._replace(
        clustering=snapshot.clustering._replace(labels=np.array(labels)[thirds])
    )


@pytest.mark.parametrize(("first_row", "expected"), [(11_900, "born"), (0, "split")])
def test_remote_cluster_is_born_only_if_its_rows_are_young(first_row, expected):
    rows = np.random.default_rng(0).normal(size=(12_100, 2))
    rows[first_row::5] += 20
    model = Clusterer(half_life=500)
    previous = take_snapshot(model, rows[:12_000], [0, 0, 0])
    current = take_snapshot(model, rows[12_000:], [0, 0, 1])
    assert [event.kind for event in track_clusters(previous, current, 1).events] == [expected]


def test_new_cluster_does_not_take_the_id_of_a_stale_one():
    rows = np.random.default_rng(0).normal(size=(12_100, 2))
    rows[:11_000:2] += 20
    rows[11_970::2] -= 20
    model = Clusterer(half_life=500)
    # The stale cluster holds the new one's first rows, and then becomes noise.
    previous = take_snapshot(model, rows[:12_000], [1, 0, 1])
    current = take_snapshot(model, rows[12_000:], [1, 0, -1])
    events = track_clusters(previous, current, 2).events
    assert [event[:2] for event in events] == [("faded", 1), ("born", 2)]
