"""A private PostgreSQL cluster for the demo, the tests and the benchmarks."""

import os
import pwd
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from pgconsole.errors import Error

_INSTALL_FOLDERS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
)
# Waits for its standard input to close, which happens however the owning process ends, even by SIGKILL.
_UNDERTAKER = 'trap "" INT HUP TERM; read -r _; "$0" stop -s -m immediate -D "$1/data"; rm -rf "$1"'


def find_binaries() -> Path:
    """The folder of `initdb`: PGCONSOLE_PG_BIN, else the one on PATH, else the newest installed."""
    if chosen := os.environ.get("PGCONSOLE_PG_BIN"):
        if not Path(chosen, "initdb").exists():
            raise Error(f"PGCONSOLE_PG_BIN is {chosen}, which holds no initdb")
        return Path(chosen).resolve()
    installed = [folder for pattern in _INSTALL_FOLDERS for folder in Path("/").glob(pattern)]
    installed.sort(
        key=lambda folder: [int(number) for number in re.findall(r"\d+", str(folder))], reverse=True
    )
    on_path = [Path(initdb).resolve().parent] if (initdb := shutil.which("initdb")) else []
    for folder in on_path + installed:
        if (folder / "postgres").exists():
            return folder
    raise Error("found no PostgreSQL server; install PostgreSQL 15 or newer, or set PGCONSOLE_PG_BIN")


def forget_environment() -> None:
    """Drop the variables that could steer this process, or its children, to another database."""
    for name in list(os.environ):
        if name.startswith("PG") and name != "PGCONSOLE_PG_BIN":
            del os.environ[name]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class PrivateServer:
    """Lives in a folder that only its owner can enter, and is gone when the `with` block or the process ends.

    It listens on a Unix socket only; with `tcp`, also on loopback, behind a random password.
    """

    def __init__(
        self, settings: Mapping[str, object] = {}, *, tcp: bool = False, environment: Mapping[str, str] = {}
    ) -> None:
        self.binaries = find_binaries()
        self.port = free_port() if tcp else 5432
        self._tcp = tcp
        self._password = secrets.token_hex(16)
        self._settings = settings
        self._environment = {
            name: value for name, value in os.environ.items() if not name.startswith("PG")
        } | dict(environment)

    def __enter__(self) -> Self:
        # A socket's path may be about 100 bytes long, which some TMPDIRs use up.
        short_enough = len(tempfile.gettempdir()) < 60 and os.geteuid() != 0
        self.folder = Path(tempfile.mkdtemp(prefix="pgconsole-", dir=None if short_enough else "/tmp"))
        self.data = self.folder / "data"
        self.process_options: dict[str, Any] = {
            "env": self._environment,
            "cwd": "/",
            "start_new_session": True,
        }
        """For `subprocess`, to run a program as the server's own user."""
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            account = _unprivileged_account()
            os.chown(self.folder, account.pw_uid, account.pw_gid)
            self.process_options |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        self._undertaker = subprocess.Popen(
            ["sh", "-c", _UNDERTAKER, self.binaries / "pg_ctl", self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            **self.process_options,
        )
        try:
            self.create_cluster()
            self._configure()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        # A line rather than end of file, since a forked child may hold the pipe open.
        self._undertaker.communicate(b"\n")

    def dsn(self, database: str = "postgres", user: str = "postgres") -> str:
        if self._tcp:
            return f"postgresql://{user}:{self._password}@127.0.0.1:{self.port}/{database}"
        return f"postgresql://{user}@/{database}?host={quote(str(self.folder))}"

    def create_cluster(self) -> None:
        password_file = self.folder / "password"
        password_file.write_text(self._password)
        password_file.chmod(0o644)  # For the server's user; the folder keeps others out.
        locale = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"
        self.run(
            "initdb",
            *("--pgdata", self.data, "--username=postgres", "--pwfile", password_file, "--no-sync"),
            *("--auth-local=trust", "--auth-host=scram-sha-256", "--encoding=UTF8", f"--locale={locale}"),
        )

    def _configure(self) -> None:
        settings = {
            "listen_addresses": "127.0.0.1" if self._tcp else "",
            "port": self.port,
            "unix_socket_directories": self.folder,
            **self._settings,
        }
        with open(self.data / "postgresql.conf", "a") as conf:
            conf.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    def start(self) -> None:
        self.run("pg_ctl", "start", "--wait", "--pgdata", self.data, "--log", self.folder / "log")

    def stop(self, *, crash: bool = False) -> None:
        """With `crash`, skip the shutdown checkpoint: the next start recovers, and empties unlogged tables."""
        self.run(
            "pg_ctl", "stop", "--wait", "--pgdata", self.data, "--mode", "immediate" if crash else "fast"
        )

    def run(self, program: str, *arguments: str | Path) -> None:
        """Run one of PostgreSQL's programs as the server's user."""
        try:
            done = subprocess.run(
                [self.binaries / program, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                **self.process_options,
            )
        except PermissionError:
            raise Error(f"the server's user may not run {self.binaries / program}") from None
        if done.returncode:
            log = self.folder / "log"
            lines = done.stderr.splitlines() + (log.read_text().splitlines()[-3:] if log.exists() else [])
            raise Error(f"{program} failed: {' '.join(lines)}")


def _unprivileged_account() -> pwd.struct_passwd:
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")
