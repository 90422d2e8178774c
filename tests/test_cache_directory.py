import os
import tempfile

import pytest

from driftgrid.cache_directory import get_cache_directory


@pytest.fixture
def fallback(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"driftgrid-cache-{os.getuid()}"


def test_cache_without_a_home_is_private_and_reused(fallback):
    assert get_cache_directory() == get_cache_directory() == fallback
    assert fallback.stat().st_mode & 0o777 == 0o700


def test_directory_that_others_can_write_to_is_not_used(fallback):
    fallback.mkdir()
    fallback.chmod(0o777)
    assert get_cache_directory() != fallback
    assert get_cache_directory().stat().st_mode & 0o777 == 0o700
