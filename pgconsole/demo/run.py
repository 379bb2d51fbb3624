"""Starts the demo's server and processes, and takes them away again."""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Iterator

import psycopg

from pgconsole.client import Client
from pgconsole.db.install import install
from pgconsole.db.server import PrivateServer, forget_environment
from pgconsole.demo.shop import TABLES
from pgconsole.jobs.worker.process import SUPERVISION

_WORKER = ("pgconsole", "worker", "pgconsole.demo.shop:pg", "--grace=2s", "--lease=15s")
_PROCESSES = (
    (*_WORKER, "-q", "mail,payments,export,default", "--concurrency=8"),
    (*_WORKER, "-q", "images", "--concurrency=4"),
    (*_WORKER, "-q", "images", "--concurrency=4"),
    ("pgconsole.demo.traffic",),
)
# Long enough to see a dead worker's jobs wait for their rescue.
_RESTART_SECONDS = 10


@contextlib.contextmanager
def running_demo() -> Iterator[str]:
    """Gives the DSN."""
    forget_environment()
    settings = {"fsync": "off", "shared_preload_libraries": "pg_stat_statements"}
    with PrivateServer(settings) as server:
        dsn = _create_shop(server)
        # Workers stop by themselves once the process named here is gone.
        environment = os.environ | {"PGCONSOLE_DSN": dsn, SUPERVISION: str(os.getpid())}
        keepers = [_Keeper(arguments, environment, server) for arguments in _PROCESSES]
        try:
            for keeper in keepers:
                keeper.start()
            yield dsn
        finally:
            for keeper in keepers:
                keeper.stop()


def _create_shop(server: PrivateServer) -> str:
    with psycopg.connect(server.dsn(), autocommit=True) as connection:
        connection.execute("CREATE DATABASE shop")
    dsn = server.dsn("shop")
    with psycopg.connect(dsn, autocommit=True) as connection:
        install(connection)
        connection.execute("CREATE EXTENSION pg_stat_statements;" + TABLES)
    with Client(dsn) as pg:
        pg.configure("slow_job_after", "5 seconds")
    return dsn


class _Keeper(threading.Thread):
    """Keeps one process running, as systemd would."""

    def __init__(
        self, arguments: tuple[str, ...], environment: dict[str, str], server: PrivateServer
    ) -> None:
        super().__init__(daemon=True)
        self._command = [sys.executable, "-m", *arguments]
        self._environment = environment
        self._folder = server.folder
        self._stopping = threading.Event()
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def run(self) -> None:
        while True:
            with self._lock, open(self._folder / "shop.log", "ab") as log:
                if self._stopping.is_set():
                    return
                self._process = subprocess.Popen(
                    self._command,
                    env=self._environment,
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            with self._process:
                self._process.wait()
            if self._stopping.wait(_RESTART_SECONDS):
                return

    def stop(self) -> None:
        with self._lock:
            self._stopping.set()
            if self._process:
                self._process.kill()
                self._process.wait()
