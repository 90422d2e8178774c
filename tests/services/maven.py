"""Jars that the tests need, which Maven fetches into the cache on first use."""

import fcntl
import subprocess
from pathlib import Path
from xml.etree import ElementTree

from driftgrid.cache_directory import get_cache_directory


def fetch_jars(pom_name):
    """Return the directory of the dependencies of `pom_name`, a file beside this one."""
    pom = Path(__file__).with_name(pom_name)
    project = ElementTree.parse(pom)
    name, version = map(project.findtext, ["artifactId", "dependencies/dependency/version"])
    directory = get_cache_directory() / f"{name}-{version}"
    directory.mkdir(parents=True, exist_ok=True)
    # Two test workers may need the jars at the same time.
    with (directory / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / "complete").exists():
            command = ["mvn", "-q", "-B", "-f", pom, "dependency:copy-dependencies"]
            subprocess.run([*command, f"-DoutputDirectory={directory}"], check=True)
            (directory / "complete").touch()
    return directory
