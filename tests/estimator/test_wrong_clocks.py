import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from driftgrid import Clusterer
from tests.support import assert_same_table
from tests.wrong_clocks import DAY, draw_clock_errors, generate_stream, shift_times

pytestmark = pytest.mark.filterwarnings("ignore::driftgrid.RejectedRowsWarning")


def create_model(**options):
    return Clusterer(**{"columns": "x,y", "time": "time", "half_life": "1m", **options})


def learn_batches(model, frame, batch_size, query_interval=None):
    for index, start in enumerate(range(0, len(frame), batch_size)):
        model.partial_fit(frame[start : start + batch_size])
        if query_interval and index % query_interval == 0:
            model.predict(frame[:1])
    return model


@pytest.mark.parametrize("seed", range(12))
def test_wrong_clocks_leave_the_clusters_and_are_accounted_for(seed):
    random = np.random.default_rng(seed)
    frame, _ = generate_stream(int(random.choice([4000, 24_000])), seed)
    errors = draw_clock_errors(len(frame), random, min_error=3600)
    batch_size, half_life = random.choice([0, 200, 5000]), random.choice(["1m", None])

    def learn_rows(rows):
        model = create_model(half_life=half_life)
        return learn_batches(model, rows, batch_size, 20) if batch_size else model.fit(rows)

    expected, model = learn_rows(frame), learn_rows(shift_times(frame, errors))
    assert expected.n_clusters == 3
    assert adjusted_rand_score(*(m.predict(frame[-2000:]) for m in (expected, model))) >= 0.99
    rejected_rows = model.rejected["row"].to_numpy()
    assert (errors[rejected_rows] > 0).all()
    assert len(rejected_rows) + model.held_row_count == np.count_nonzero(errors > 0)
    assert (len(expected.rejected), expected.held_row_count) == (0, 0)


def test_one_row_batches_after_a_real_gap_are_learned():
    frame, _ = generate_stream(12_300)
    later = shift_times(frame[12_000:], DAY).assign(x=lambda rows: rows.x + 100)
    model = create_model(settings={"max_ahead": "1m"}).partial_fit(frame[:12_000])
    learn_batches(model, later, 1)
    assert (len(model.rejected), model.held_row_count) == (0, 0)
    assert set(model.predict(frame[:100])) == {-1}
    assert (model.predict(later) >= 0).mean() > 0.9


@pytest.mark.parametrize("batch_size", [700, 25_000])
def test_bursts_are_all_learned_and_wrong_rows_between_them_rejected(batch_size):
    frame, row_numbers = generate_stream(90_000)[0], np.arange(90_000)
    is_wrong = row_numbers % 997 == 0
    frame = shift_times(frame, 5000 * (row_numbers // 3000) + 365 * DAY * is_wrong)
    model = learn_batches(create_model(), frame, batch_size)
    rejected_rows = model.rejected["row"].to_numpy()
    assert is_wrong[rejected_rows].all()
    assert len(rejected_rows) + model.held_row_count == np.count_nonzero(is_wrong)
    assert model.n_clusters == 3


def test_query_during_a_run_of_wrong_times_does_not_change_later_results():
    frame, _ = generate_stream(16_000)
    frame = shift_times(frame, DAY * np.isin(np.arange(16_000), range(12_000, 12_500)))
    queried, unqueried = (create_model().partial_fit(frame[:12_000]) for _ in range(2))
    ids = [model.predict(frame[-100:]) for model in (queried, unqueried)]
    queried.partial_fit(frame[12_000:12_500]).predict(frame[:1])
    unqueried.partial_fit(frame[12_000:12_500])
    for model in (queried, unqueried):
        assert len(model.partial_fit(frame[12_500:]).rejected) == 500
    assert_same_table(queried.clusters, unqueried.clusters)
    assert set(queried.predict(frame[-100:])) - {-1} == set(ids[0]) - {-1}


def test_gap_into_the_future_needs_more_rows_than_another():
    frame, _ = generate_stream(14_000)
    for days, held_row_count in ((30, 0), (100 * 365, 400)):
        later = shift_times(frame[12_000:], days * DAY)
        model = create_model().partial_fit(frame[:12_000]).partial_fit(later[:400])
        assert model.held_row_count == held_row_count
        assert model.partial_fit(later[400:]).held_row_count == 0


def test_ids_continue_while_a_gap_is_confirmed():
    frame, _ = generate_stream(30_000)
    frame = shift_times(frame, DAY * (np.arange(30_000) >= 12_000))
    model = create_model().partial_fit(frame[:14_000])
    ids = set(model.clusters["id"].to_pylist())
    for start in range(14_000, 30_000, 4000):
        assert set(model.partial_fit(frame[start : start + 4000]).clusters["id"].to_pylist()) == ids
    assert (len(ids), len(model.rejected)) == (3, 0)


def test_tied_vote_holds_a_bounded_number_of_rows():
    frame, row_numbers = generate_stream(280_000)[0], np.arange(280_000)
    frame = shift_times(frame, 30 * DAY * (row_numbers > 10_000) * (row_numbers % 2))
    model = learn_batches(create_model(), frame, 10_000)
    assert 0 < model.held_row_count < 110_000
    assert (model.rejected["row"].to_numpy() % 2).all()
    assert len(model.rejected) == 10_000


def test_saved_model_keeps_its_held_rows(tmp_path):
    frame, _ = generate_stream(13_000)
    model = create_model().partial_fit(frame[:12_000])
    model.partial_fit(shift_times(frame[12_000:12_003], 30 * DAY)).save(tmp_path / "model")
    loaded = Clusterer.load(tmp_path / "model")
    assert loaded.held_row_count == 3
    assert loaded.partial_fit(frame[12_003:]).rejected["row"].to_pylist() == [
        12_000,
        12_001,
        12_002,
    ]


def test_stream_whose_every_clock_is_off_is_learned():
    frame, _ = generate_stream(12_000)
    model = learn_batches(create_model(), shift_times(frame, 50 * 365 * DAY), 1000)
    assert (model.n_clusters, len(model.rejected), model.held_row_count) == (3, 0, 0)


def test_clock_a_few_minutes_ahead_loses_no_rows():
    frame, _ = generate_stream(20_000)
    expected = learn_batches(create_model(half_life="20s"), frame, 1000)
    skewed = shift_times(frame, 200 * (np.arange(20_000) % 20 == 0))
    model = learn_batches(create_model(half_life="20s"), skewed, 1000)
    assert len(model.rejected) == 0
    assert adjusted_rand_score(*(m.predict(frame[-500:]) for m in (expected, model))) >= 0.99


def test_fast_device_is_rejected_throughout_a_batch_that_is_longer_than_its_error():
    frame, _ = generate_stream(30_000, interval=1.0)
    is_wrong = np.arange(30_000) % 20 == 7
    model = create_model(half_life="10m").partial_fit(frame[:10_000])
    model.partial_fit(shift_times(frame, 3600 * is_wrong)[10_000:])
    rejected_rows = model.rejected["row"].to_numpy()
    assert is_wrong[rejected_rows].all()
    assert len(rejected_rows) + model.held_row_count == 1000


@pytest.mark.parametrize("order", ["newest_first", "shuffled"])
def test_unordered_batches_around_a_gap_are_learned(order):
    frame, _ = generate_stream(20_000)
    frame = shift_times(frame, DAY * (np.arange(20_000) >= 16_000))
    frame = frame[::-1] if order == "newest_first" else frame.sample(frac=1, random_state=0)
    model = learn_batches(create_model(), frame, 2000)
    assert (model.n_clusters, len(model.rejected), model.held_row_count) == (3, 0, 0)
