"""The package as users install it, away from the checkout, and the script that installs it."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from driftgrid.jobs.metadata import read_job_metadata
from driftgrid.storage.run_directory import RunDirectory
from tests.services.processes import ENVIRONMENT

ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv", "--quiet", "--no-config"]
OVERRIDES = ("XDG_", "NUMBA_", "PYTHONPATH")  # of where caches and packages are


def run_command(*command, **options):
    options = {"env": ENVIRONMENT, "capture_output": True, "text": True, **options}
    result = subprocess.run([*map(str, command)], timeout=900, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def find_python(version):
    script = f"source scripts/toolchain.sh && find_python {version}"
    python = run_command("bash", "-c", script, cwd=ROOT).strip()
    if not python and "CI" not in os.environ:
        pytest.skip(f"Python {version} is not installed")
    assert python, f"Python {version} is not installed"
    return python


@contextmanager
def make_read_only(root):
    """Yields the prefix of a command that cannot write there, even as the superuser."""
    directories = [directory for directory, _, _ in root.walk()]
    for directory in directories:
        directory.chmod(0o555)
    try:
        yield ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []
    finally:
        for directory in directories:
            directory.chmod(0o755)


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    """The URLs of a wheel and of a git repository, both made from the working tree."""
    directory = tmp_path_factory.mktemp("package")
    source = directory / "source"
    for name in run_command("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
        run_command(*git, *step)
    run_command(*UV, "build", "--python", sys.executable, "--out-dir", directory / "dist", source)
    (wheel,) = directory.glob("dist/*.whl")
    return {"wheel": wheel.as_uri(), "git": f"git+{source.as_uri()}"}


def test_wheel_and_git_url_install_the_same_files(urls, tmp_path):
    contents = []
    for name, url in urls.items():
        options = ["--no-deps", "--python", sys.executable, "--target", tmp_path / name]
        run_command(*UV, "pip", "install", *options, f"driftgrid @ {url}")
        package = tmp_path / name / "driftgrid"
        contents.append({p.relative_to(package): p.read_bytes() for p in package.rglob("*.*")})
    assert Path("flink_conf/job.toml") in contents[0]
    assert contents[0] == contents[1]
    # A package that pyproject.toml does not list would be missing.
    source = ROOT / "src" / "driftgrid"
    modules = {path.relative_to(source) for path in source.rglob("*.py", recurse_symlinks=True)}
    assert modules == {path for path in contents[0] if path.suffix == ".py"}


@pytest.mark.parametrize(
    ("version", "package", "url_name", "expected_engine"),
    [
        ("3.15", "driftgrid", "git", "local"),
        pytest.param("3.13", "driftgrid[flink]", "wheel", "flink", marks=pytest.mark.flink),
    ],
)
def test_installed_demo_runs_read_only_and_without_a_home(
    urls, tmp_path, version, package, url_name, expected_engine
):
    python = tmp_path / "venv" / "bin" / "python"
    run_command(*UV, "venv", "--python", find_python(version), tmp_path / "venv")
    # Users on these versions need no compiler.
    options = ["--python", python, f"{package} @ {urls[url_name]}"]
    run_command(*UV, "pip", "install", *options, env={**ENVIRONMENT, "CC": "false"})
    (tmp_path / "tmp").mkdir()
    env = {key: value for key, value in ENVIRONMENT.items() if not key.startswith(OVERRIDES)}
    env |= {"HOME": os.devnull, "TMPDIR": str(tmp_path / "tmp")}
    with make_read_only(tmp_path / "venv") as prefix:
        command = [*prefix, python.with_name("driftgrid"), "demo", "--rows", 50_000]
        output = run_command(*command, cwd=tmp_path, env=env)
    assert [*tmp_path.glob("tmp/driftgrid-cache-*/numba/*/*.nbc")]
    assert "50,000 accepted" in output
    assert output.count("PyFlink is not installed") == (expected_engine == "local")
    assert read_job_metadata(RunDirectory(tmp_path / "driftgrid-demo")).engine == expected_engine
    assert (tmp_path / "driftgrid-demo" / "report.html").stat().st_size > 10_000


def test_install_script_names_all_that_is_missing_in_one_line(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    for name in (".python-version", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "bin").mkdir()
    for name in ("bash", "dirname", "sed"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    env = {"PATH": str(tmp_path / "bin"), "HOME": str(tmp_path)}
    script = tmp_path / "scripts" / "install"
    result = subprocess.run(script, env=env, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "Python 3.14" in line
    assert "a C compiler" in line
    assert not (tmp_path / ".venv").exists()
