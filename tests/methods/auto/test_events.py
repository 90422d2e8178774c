"""An event means that the stream changed."""

import math

import numpy as np
import pandas as pd
import pytest

from benchmarks.generated import generate_blobs
from benchmarks.robustness import count_later_events
from driftgrid import Clusterer
from driftgrid.analysis.snapshot import NOISE, Event
from driftgrid.estimator.event_filter import EventFilter
from driftgrid.methods.auto.method import Auto
from driftgrid.methods.auto.stability import stabilize_labels


@pytest.fixture
def random():
    return np.random.default_rng(7)


def collect_events(model, rows, batch_size=250):
    events = []
    for start in range(0, len(rows), batch_size):
        events.append(model.partial_fit(rows[start : start + batch_size]).events)
    return events


def test_stationary_borderline_clusters_settle(random, tmp_path):
    rows, _ = generate_blobs(random, 12, 2, 3.4, 20_000)
    assert count_later_events(pd.DataFrame(rows, columns=["x", "y"]), tmp_path) <= 2


@pytest.mark.parametrize("every", [None, 250])
def test_birth_and_fade_have_weight_and_significance(random, every):
    rows = random.normal(size=(18_000, 2))
    rows[11_000:13_000:2] += 15
    batches = collect_events(Clusterer(half_life=400, every=every), rows)
    born, faded = (event for events in batches[44:] for event in events)
    assert (born.kind, faded.kind, faded.id) == ("born", "faded", born.id)
    assert born.weight == pytest.approx(
        0.5 ** (np.arange(0, 250, 2) / 400) @ np.ones(125), rel=0.05
    )
    assert 0 < faded.weight < born.weight / 2
    assert min(born.significance, faded.significance) > 5


@pytest.mark.parametrize("every", [None, 3_000])
def test_birth_is_found_when_snapshots_are_many_half_lives_apart(random, every):
    rows = random.normal(size=(18_000, 2))
    rows[12_000::3] += 15
    batches = collect_events(Clusterer(half_life=400, every=every), rows, 3_000)
    assert [event.kind for event in batches[4]] == ["born"]


def count_clusters_after_merge(rows, merged_count, step_count):
    """Merge the `merged_count` lightest clusters at row 12,000, and count them each half-life."""
    model = Clusterer(half_life=500).partial_fit(rows[:12_000])
    previous = model._get_fitted_model().get_snapshot()
    labels = np.minimum(previous.clustering.labels, model.n_clusters - merged_count)
    previous = previous._replace(clustering=previous.clustering._replace(labels=labels))
    counts = []
    for start in range(12_000, 12_000 + 500 * step_count, 500):
        snapshot = model.partial_fit(rows[start : start + 500])._get_fitted_model().get_snapshot()
        clustering = Auto(model.plan).find_clusters(snapshot.summary, previous)
        previous = snapshot._replace(clustering=clustering)
        counts.append(len(set(clustering.labels) - {NOISE}))
    return counts


def test_heavy_wrong_merge_is_undone_after_four_snapshots(random):
    rows, _ = generate_blobs(random, 2, 2, 6, 15_000)
    assert count_clusters_after_merge(rows, 2, 5) == [1, 1, 1, 2, 2]


def test_light_wrong_merge_is_undone_later(random):
    centers = np.array([[0, 0], [20, 0], [20, 12]])
    rows = centers[random.choice(3, 20_000, p=[0.7, 0.18, 0.12])] + random.normal(size=(20_000, 2))
    counts = count_clusters_after_merge(rows, 2, 16)
    assert counts == sorted(counts)
    assert (counts[4], counts[-1]) == (2, 3)


def test_parts_of_a_wrong_merge_are_corrected_together(random):
    rows = pd.DataFrame({"kind": random.choice(list("abcd"), 17_000, p=[0.5, 0.3, 0.14, 0.06])})
    counts = count_clusters_after_merge(rows, 4, 6)
    assert counts == sorted(counts)
    assert set(counts) == {1, 4}


def test_short_stationary_streams_have_few_events(random, tmp_path):
    """Each ends before its warm-up does, and has borderline clusters."""
    for index in range(3):
        rows = random.normal(size=(1_500, 2)) + 3.5 * random.integers(0, 2, (1_500, 2))
        (directory := tmp_path / str(index)).mkdir()
        assert count_later_events(pd.DataFrame(rows, columns=["x", "y"]), directory) <= 2


def test_distinct_clusters_are_accepted_throughout_the_warm_up(random):
    centers = 12 * np.array(np.divmod(np.arange(30), 6)).T
    rows = centers[random.integers(0, 30, 1_400)] + random.normal(size=(1_400, 2))
    assert Clusterer(half_life=1_000, every=100).partial_fit(rows).n_clusters >= 30


@pytest.mark.parametrize("every", [None, 500])
def test_birth_in_the_warm_up_is_significant(random, every):
    rows = random.normal(size=(12_000, 2))
    rows[11_000::8, 1] += 6
    model = Clusterer(half_life=20_000, every=every).partial_fit(rows[:10_500])
    assert model.n_clusters == 1
    (event,) = (event for events in collect_events(model, rows[10_500:]) for event in events)
    assert event.significance > 8


def test_light_stale_cluster_is_not_kept(random):
    rows = random.normal(size=(14_000, 2))
    rows[11_000:11_080:4] += 15
    model = Clusterer(half_life=1_000).partial_fit(rows[:11_100])
    previous = model._get_fitted_model().get_snapshot()
    assert model.n_clusters == 2
    summary = model.partial_fit(rows[11_100:])._get_fitted_model().get_snapshot().summary
    labels = np.zeros(summary.size, dtype=np.int64)
    assert stabilize_labels(summary, labels, previous, 1_000, math.inf)[0].max() == 0


def test_filter_drops_chance_events_and_their_reversals():
    events = [
        Event("split", 0, [1], 50, 1.0),
        Event("merged", 1, [0], 50, 9.0),
        Event("merged", 1, [2], 50, 0.0),
        Event("split", 1, [3], 50, 9.0),
        Event("born", 4, [], 8, 2.0),
        Event("faded", 4, [], 8, 9.0),
        Event("merged", 1, [3], 50, 9.0),
        Event("faded", 1, [], 8, 9.0),
    ]
    assert EventFilter().filter_events(events) == events[-2:]


def test_filter_omits_chance_fragments_from_a_real_event():
    events = [
        Event("split", 0, [2, 3], 50, 1.0),
        Event("merged", 2, [0], 50, 1.0),
        Event("merged", 1, [2, 3], 90, 9.0),
        Event("split", 1, [4], 50, 1.0),
        Event("faded", 1, [], 8, 9.0),
        Event("faded", 4, [], 8, 9.0),
    ]
    event_filter = EventFilter()
    assert event_filter.filter_events(events) == [Event("merged", 1, [2], 90, 9.0), events[-1]]
    assert event_filter == EventFilter()


@pytest.mark.parametrize(("related", "expected"), [([1, 2], [2]), ([1], [1])])
def test_filter_omits_the_fading_part_of_a_split_into_several(related, expected):
    (event,) = EventFilter().filter_events([Event("split", 0, related, 50, 9.0)], {1})
    assert event.related == expected


def test_dropped_birth_is_reported_once_its_growth_is_significant(random):
    rows = random.normal(size=(12_000, 2))
    rows[::3] -= 15
    rows[11_800::3] += 15
    model = Clusterer(half_life=500).partial_fit(rows)
    snapshot, event_filter = (
        model._get_fitted_model().get_snapshot()._replace(events=[]),
        EventFilter(),
    )
    steady_id, new_id = model.predict([[-15, -15], [15, 15]]).tolist()
    assert not event_filter.filter_events(
        [Event("born", id, [], 8, 2.0) for id in (steady_id, new_id)]
    )
    (event,) = event_filter.select_events(snapshot, 1.0)
    assert event[:2] == ("born", new_id)
    assert event.weight == pytest.approx(
        0.5 ** (np.arange(0, 200, 3) / 500) @ np.ones(67), rel=0.05
    )
    assert not event_filter.select_events(snapshot, 1.0)


def test_loaded_model_filters_events_like_an_unbroken_one(random, tmp_path):
    rows = random.normal(size=(14_000, 2))
    rows[11_000:11_400:2] += 15
    model = Clusterer(half_life=200).partial_fit(rows[:11_400])
    assert model.n_clusters == 2
    # As if both clusters had begun by chance.
    model._get_fitted_model().event_filter.filter_events(
        [Event("born", cluster, [], 8, 0.0) for cluster in model.clusters["id"].to_pylist()]
    )
    model.save(tmp_path / "model")
    for continued in (model, Clusterer.load(tmp_path / "model")):
        assert not any(collect_events(continued, rows[11_400:]))
        assert continued.n_clusters == 1
