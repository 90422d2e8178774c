"""The columns of the `clusters` table."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftgrid import Clusterer
from driftgrid.analysis.terms import extract_terms, find_distinctive_terms
from driftgrid.analysis.value_text import format_range
from tests.analysis.generators import generate_frame
from tests.support import generate_blobs


@pytest.fixture
def random():
    return np.random.default_rng(5)


def test_clusters_are_described_in_input_units(random):
    rows = pd.concat(
        [generate_frame(random, 3_000), generate_frame(random, 1_000, (0, 12, 0), kind="rare")]
    )
    typical, rare = Clusterer().fit(rows).clusters.to_pylist()
    assert (typical["weight"], rare["share"]) == pytest.approx((3_000, 0.25), rel=0.01)
    assert rare["centre"]["b"] == pytest.approx(62_000, abs=100)
    assert (rare["low"]["b"], rare["high"]["b"]) == pytest.approx((60_040, 63_960), abs=250)
    assert rare["categories"]["kind"] == {"value": "rare", "share": pytest.approx(1)}
    assert set(rare["distinctive"]) == {"b high", "kind = rare"}


def get_phrases(model):
    """Return the descriptions, after checking that they and the phrases are unique."""
    clusters = model.clusters.to_pydict()
    assert len({*clusters["description"]}) == len({*map(frozenset, clusters["distinctive"])})
    assert len({*clusters["description"]}) == len(clusters["id"])
    assert all(1 <= len(phrases) <= 3 for phrases in clusters["distinctive"])
    assert all(line and line.isprintable() for line in clusters["description"])
    return clusters["description"]


def test_each_of_100_clusters_is_described_by_ranges_that_contain_it():
    points, _ = generate_blobs(40_000, 15 * np.indices((10, 10)).reshape(2, -1).T)
    model = Clusterer().fit(pd.DataFrame(points + np.array([1969, 0]), columns=["year", "y"]))
    assert model.n_clusters == 100
    for description, center in zip(
        get_phrases(model), model.clusters["centre"].to_pylist(), strict=True
    ):
        match = re.fullmatch(r"year (\S+) to (\S+); y (\S+) to (\S+)", description)
        bounds = np.reshape([*map(float, match.groups())], (2, 2))
        assert bounds.mean(axis=1) == pytest.approx([center["year"], center["y"]], abs=1)


def test_description_names_the_column_that_separates_neighbors():
    centers = np.zeros((3, 6))
    centers[1:, :4], centers[2, 5] = 40, 10
    points, _ = generate_blobs(3_000, centers[[0] * 2 + [1, 1, 1, 2]])
    first, _, last = get_phrases(Clusterer().fit(points))
    assert "x5" in first and "x5" in last


def test_hot_spots_have_coordinates_and_their_dominant_kept_values(random):
    points, spots = generate_blobs(3_000, [(0, 0), (0, 15), (15, 0)])
    rows = pd.DataFrame(points * 2e-4 + [29.76, -95.37], columns=["lat", "lon"])
    rows["offense"] = np.where(spots == 1, "theft\n\x1b[2J", random.choice([*"abc"], 3_000))
    descriptions = sorted(get_phrases(Clusterer(geo="lat,lon", keep="offense").fit(rows)))
    pattern = r"near (\S+), (\S+) \(\d+ m across\)(.*)"
    matches = sorted(re.fullmatch(pattern, line).groups() for line in descriptions)
    actual = {(round(float(a), 4), round(float(b), 4)): suffix for a, b, suffix in matches}
    assert actual.keys() == {(29.76, -95.37), (29.76, -95.367), (29.763, -95.37)}
    assert actual[29.76, -95.367] == "; offense = theft \ufffd[2J (100%)"


def test_a_single_cluster_has_a_description(random):
    model = Clusterer().fit(pd.DataFrame({"x": random.normal(size=500), "y": random.random(500)}))
    assert re.fullmatch(r"x -\S+ to \S+; y 0\S* to \S+", get_phrases(model)[0])


TOPICS = [
    ("refund", "please send the Refund for order {}"),
    ("пароль", "я забыл пароль от аккаунта {}"),
    ("配送", "{}配送"),
    ("भुगतान", "मेरा भुगतान विफल हो गया {}"),
]


@pytest.mark.parametrize("is_list", [True, False])
def test_clusters_of_embeddings_read_as_their_texts(random, is_list):
    vectors, topics = generate_blobs(800, 3 * random.normal(size=(4, 100)))
    rows = pd.DataFrame({"v": [*vectors]}) if is_list else pd.DataFrame(vectors).add_prefix("e")
    words = ["".join(random.choice([*"甲乙丙丁戊己庚辛壬癸"], 3)) for _ in topics]
    rows["text"] = [TOPICS[topic][1].format(w) for topic, w in zip(topics, words, strict=True)]
    model = Clusterer(keep="text").fit(rows)
    profiles = model.clusters["profile"].to_pylist()
    for cluster_id, line, profile in zip(
        model.clusters["id"].to_pylist(), get_phrases(model), profiles, strict=True
    ):
        terms, _, quote = line.partition(": ")
        is_member = model.labels_ == cluster_id
        assert TOPICS[topics[is_member][0]][0] in terms.split(", ")
        assert quote.strip('"') in {*rows["text"][is_member]}
        assert profile["text"]["kind"] == "text"


def test_profiles_estimate_the_kept_columns(random):
    points, blobs = generate_blobs(40_000, [(0, 0), (0, 0), (0, 0), (20, 0)])
    is_rare = blobs == 3
    rows = pd.DataFrame(points, columns=["x", "y"]).assign(
        price=np.where(
            random.random(40_000) < 0.2, np.nan, random.normal(50, 5, 40_000) + 50 * is_rare
        ),
        is_fraud=random.random(40_000) < np.where(is_rare, 0.7, 0.1),
        zip=np.where(is_rare, "02139", "10001"),
        day=pd.Timestamp("2026-03-01") + pd.to_timedelta(is_rare * 1, "D"),
        amount=np.where(is_rare, "1.5", "2.5"),
    )
    model = Clusterer(keep=[*rows.columns[2:]]).fit(rows)
    assert model.plan.columns == ["x", "y"]
    profile = model.clusters["profile"][1].as_py()
    price = [profile["price"][key] for key in ("mean", "median", "low", "high")]
    assert price == pytest.approx([100, 100, 90.2, 109.8], abs=1.5)
    assert profile["price"]["missing"] == pytest.approx(0.2, abs=0.04)
    assert profile["is_fraud"]["values"][0] == {
        "value": "true",
        "share": pytest.approx(0.7, abs=0.05),
    }
    summaries = [profile[name]["summary"] for name in ("zip", "day", "amount")]
    assert summaries == ["02139 (100%)", "2026-03-02T00:00:00", "1.5"]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_rows_that_have_decayed_to_nothing_are_not_profiled():
    points, blobs = generate_blobs(600, [(0, 0), (20, 0)])
    rows = pd.DataFrame(points).assign(
        t=5000.0 * blobs, blob=blobs, id=[f"a{i}" for i in range(600)]
    )
    settings = {"min_weight": 0, "max_ahead": "inf"}
    model = Clusterer(time="t", half_life=1, keep="blob,id", settings=settings).partial_fit(rows)
    (profile,) = model.clusters["profile"].to_pylist()
    assert [column["summary"] for column in profile.values()] == ["1 (100%)", "no frequent value"]


def test_terms_are_words_or_character_pairs_without_function_words():
    texts = ["Why hasn't my 'CARD' arrived", "card: why hasn't it", "東京都のカード", "", "other"]
    terms = find_distinctive_terms(
        extract_terms(texts),
        np.array([0, 1, 1, 2, 3, 4]),
        np.ones(6),
        np.array([0, 0, 0, 1, 2, 3]),
        3,
        9,
    )
    assert [*map(set, terms)] == [{"hasn't", "card"}, {"東京", "京都", "都の", "カード"}, set()]


@given(st.floats(-1e300, 1e300), st.floats(-1e300, 1e300), st.booleans())
def test_formatted_range_is_within_a_tenth_of_its_width(first, second, is_skewed):
    low, high = sorted([first, second])
    bounds = [*map(float, format_range(low, high, 0.0, is_skewed).split(" to "))]
    tolerance = {"rel": 1e-5, "abs": max((high - low) / 10, 1e-299)}
    assert [bounds[0], bounds[-1]] == pytest.approx([low, high], **tolerance)
