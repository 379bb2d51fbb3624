"""The package as a user gets it: built into a wheel, and run outside the checkout."""

import shutil
import signal
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from pgconsole import Client
from tests.deploy.programs import ROOT, run, running
from tests.support import eventually

SOURCES = {"pgconsole": "pgconsole", "schema": "pgconsole/schema"}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """From a copy, since a build leaves files in its source folder and picks up those of an earlier one."""
    copy = tmp_path_factory.mktemp("source")
    for folder in SOURCES:
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, copy)
    run(sys.executable, "-c", "from setuptools.build_meta import build_wheel; build_wheel('dist')", cwd=copy)
    return next(copy.glob("dist/*.whl"))


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """The bin folder of a new environment. It borrows the dependencies of this one, but not its checkout."""
    home = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", "--without-pip", home)
    run(sys.executable, "-m", "pip", "--python", home, "install", "--no-deps", "--no-index", wheel, cwd=home)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert str(packages) in run(home / "bin/python", "-c", "import pgconsole; print(pgconsole)", cwd=home)
    return home / "bin"


def test_the_wheel_holds_every_file(wheel):
    wanted = {
        f"{packaged}/{file.relative_to(ROOT / folder)}"
        for folder, packaged in SOURCES.items()
        for file in (ROOT / folder).rglob("*")
        if file.suffix in (".py", ".sql", ".tcss", ".typed")
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == wanted


def test_init_and_a_worker_run(installed, server, empty_database, tmp_path):
    def pgconsole(*arguments):
        return run(installed / "pgconsole", *arguments, dsn=server.dsn(empty_database, "owner"), cwd=tmp_path)

    shutil.copy(ROOT / "tests/deploy/app.py", tmp_path / "myapp.py")
    assert "installed" in pgconsole("init")
    pgconsole("jobs", "enqueue", "echo")
    pgconsole("worker", "myapp:pg", "--burst")
    assert "succeeded" in pgconsole("jobs", "list")


def test_the_demo_runs_and_leaves_nothing(installed, tmp_path):
    with running(installed / "pgconsole", "demo", "--headless", cwd=tmp_path, stdout=subprocess.PIPE) as demo:
        with Client(demo.stdout.readline().decode().strip(), sweep=False) as pg:
            eventually(lambda: (status := pg.status()).workers and status.hot_keys and status.cache)
            with pg.database.connect() as connection:
                folder = Path(connection.info.host)
        demo.send_signal(signal.SIGTERM)
        assert demo.wait() == 0
    assert not folder.exists()


def test_version_and_shell_completion(wheel, installed, tmp_path):
    def complete(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return run(
            installed / "pgconsole", cwd=tmp_path, _PGCONSOLE_COMPLETE="complete_bash", **words
        ).split()

    assert run(installed / "pgconsole", "--version", cwd=tmp_path).split() == wheel.name.split("-")[:2]
    assert complete("pgconsole jobs ret") == ["retry"]
    assert complete("pgconsole worker --bu") == ["--burst"]


def test_a_program_is_type_checked(installed, tmp_path):
    program = shutil.copy(ROOT / "tests/deploy/typed_program.py", tmp_path)
    run(installed / "python", "-m", "mypy", "--strict", program, cwd=tmp_path)
