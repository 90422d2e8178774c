import pytest
from hypothesis import settings

from driftgrid.jobs.flink.dependencies import has_pyflink
from tests.services.broker import Broker
from tests.services.cluster import Cluster

# These import PyFlink, which `scripts/test --no-flink` lacks.
_PYFLINK_TESTS = ["operators", "jobs/flink/test_compat.py", "jobs/flink/test_supervision.py"]
collect_ignore = [] if has_pyflink() else _PYFLINK_TESTS
pytest.register_assert_rewrite("tests.support", "tests.services.fault_scenario")
# Seeded, and with no deadline, since a kernel's first call compiles it.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """A worker takes an entire file, so the longest one starts first, and not alone at the end."""
    items.sort(key=lambda item: item.path.name != "test_releases.py")


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("kafka")) as started:
        yield started


@pytest.fixture(scope="module")
def _cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("flink")) as started:
        yield started


@pytest.fixture
def cluster(_cluster):
    yield _cluster
    _cluster.cancel_jobs()
