"""Real processes, for any DSN."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PGCONSOLE = (sys.executable, "-m", "pgconsole")


def run(*command, dsn="", status=0, cwd=ROOT, **environment):
    """What the program printed."""
    done = subprocess.run(
        list(map(str, command)),
        env=os.environ | {"PGCONSOLE_DSN": dsn} | environment,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert not (status and "Traceback" in done.stderr), done.stderr
    return done.stdout + (done.stderr if status else "")


@contextlib.contextmanager
def running(*command, dsn="", cwd=ROOT, **options):
    """In the background until the block ends. pytest shows its output if the test fails."""
    with subprocess.Popen(
        list(map(str, command)),
        env=os.environ | {"PGCONSOLE_DSN": dsn},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        process_group=0,
        **options,
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def worker(dsn, *options):
    return running(*PGCONSOLE, "worker", "tests.deploy.app:pg", *options, dsn=dsn)
