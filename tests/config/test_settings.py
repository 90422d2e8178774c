"""Settings as users write them."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftgrid import DriftgridError
from driftgrid.config.options import parse_assignments
from driftgrid.config.quantities import format_duration, parse_cell_size, parse_duration
from driftgrid.config.secrets import validate_secret_references
from driftgrid.jobs.flink.dependencies import get_kafka_jars
from driftgrid.methods.registry import create_method
from driftgrid.planning.options import build_options
from driftgrid.sources.kafka.properties import to_java_properties, to_librdkafka_properties
from driftgrid.sources.kafka.settings import resolve_client_properties
from tests.state.specs import SPEC


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("500ms", 0.5), ("1h30m", 5400), ("2 Days", 172_800), ("1e3", 1000), ("none", math.inf)],
)
def test_duration_is_parsed(text, seconds):
    assert parse_duration(text, "every") == seconds


@given(st.floats(1e-6, 1e12), st.sampled_from(["timestamp", "number"]))
def test_saved_duration_is_read_back_exactly(duration, kind):
    assert parse_duration(format_duration(duration, kind), "every") == duration


def test_distances_require_geo():
    assert parse_cell_size("2km", is_geodetic=True) == 2000
    with pytest.raises(DriftgridError, match="only to --geo"):
        parse_cell_size("500m", is_geodetic=False)


def test_later_settings_override_earlier_ones_key_by_key():
    saved = {"half_life": "1h", "kafka": {"start": "latest", "group": {"id": "a"}}}
    changes = parse_assignments(["kafka.group.id=b", "max_cells=5000", "columns=x, y"])
    options = build_options(saved, changes, {"half_life": None})
    assert (options.half_life, options.max_cells, options.columns) == ("1h", 5000, ["x", "y"])
    assert options.kafka == {"start": "latest", "group.id": "b"}


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\n")))
def test_any_password_stays_text_in_the_java_clients_login(password):
    properties = {
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.username": "a b",
        "sasl.password": password,
    }
    java = to_java_properties(properties)
    assert java["sasl.jaas.config"].startswith("org.apache.flink.kafka.shaded.")
    assert "ScramLoginModule" in java["sasl.jaas.config"]
    assert to_librdkafka_properties(java) == properties


@pytest.mark.parametrize(
    "properties",
    [{"ssl.key.password": "plain"}, {"sasl.jaas.config": 'M required password="plain";'}],
)
def test_secret_must_come_from_the_environment(properties, monkeypatch):
    with pytest.raises(DriftgridError, match="holds a secret"):
        validate_secret_references("kafka", properties)
    named = {key: value.replace("plain", "${SECRET}") for key, value in properties.items()}
    validate_secret_references("kafka", named)
    monkeypatch.setenv("SECRET", "plain")
    assert resolve_client_properties(named) == properties


def test_without_maven_or_a_cached_connector_the_message_gives_its_coordinates(
    monkeypatch, tmp_path
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", "")
    with pytest.raises(DriftgridError, match=r"org\.apache\.flink:flink-sql-connector-kafka"):
        get_kafka_jars(None)


def test_method_sees_only_the_model_settings():
    spec = SPEC.model_copy(update={"source": "a.csv", "kafka": {"start": 5}, "detail": 2.0})
    model_spec = create_method(spec).spec
    assert (model_spec.detail, model_spec.roles) == (2.0, spec.roles)
    assert not {"source", "kafka", "flink", "labels", "lateness"} & dict(model_spec).keys()
