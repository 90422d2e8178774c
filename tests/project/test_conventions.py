"""The conventions of CONTRIBUTING.md that neither ruff nor import-linter can check."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import driftgrid
from driftgrid.formats.registry import FORMATS
from driftgrid.sources.registry import SOURCES

PACKAGE = Path(driftgrid.__file__).parent
MODULES = {
    path.relative_to(PACKAGE).as_posix(): path.read_text()
    for path in PACKAGE.rglob("*.py", recurse_symlinks=True)
}


def find_modules(pattern):
    return {name for name, text in MODULES.items() if re.search(pattern, text)}


def list_compared_strings(text):
    tests = [n for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Compare | ast.MatchValue)]
    return {n.value for test in tests for n in ast.walk(test) if isinstance(n, ast.Constant)}


def test_only_compat_uses_private_flink_apis():
    pattern = r"\._j_|get_gateway|java_utils|fn_execution|\._generate_stream_graph|get_java_"
    assert find_modules(pattern) == {"jobs/flink/compat.py"}


def test_only_flink_wiring_branches_on_a_source_or_format_name():
    names = {*SOURCES, *FORMATS}
    modules = {name for name, text in MODULES.items() if names & list_compared_strings(text)}
    outside = {name for name in modules if not name.startswith(("sources/", "formats/"))}
    assert outside == {"jobs/flink/sources.py", "jobs/flink/dependencies.py"}


def test_base_exception_class_is_never_raised():
    assert find_modules(r"(?<!class )\bDriftgridError\(") == set()


@pytest.mark.parametrize("name", ["Clusterer", "Run", "run", "stop"])
def test_public_docstrings_describe_every_parameter(name):
    public = getattr(driftgrid, name)
    owners = [c for c in getattr(public, "__mro__", ()) if c.__module__.startswith("driftgrid")]
    names = [key for owner in owners for key in vars(owner) if not key.startswith(("_", "set_"))]
    for member in (public, *(getattr(public, key) for key in names)):
        assert member.__doc__, member
        if callable(member):
            headings = re.findall(r"^\**([\w, ]+)(?: : .*)?$", inspect.getdoc(member), re.M)
            documented = {word for heading in headings for word in heading.split(", ")}
            assert {*inspect.signature(member).parameters} - {"self"} <= documented, member
