"""A Redis of the benchmarks' own, as the peer of the limiter and the cache."""

import contextlib
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator

from pgconsole.db.server import free_port


@contextlib.contextmanager
def redis_server() -> Iterator[str]:
    """Gives the URL of a server on TCP loopback, with persistence off."""
    if not (program := shutil.which("redis-server")):
        raise SystemExit("this benchmark needs redis-server on PATH")
    port, password = free_port(), secrets.token_hex(16)
    options = ["--bind", "127.0.0.1", "--port", str(port), "--requirepass", password]
    options += ["--save", "", "--appendonly", "no"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([program, *options], cwd=folder, stdout=subprocess.DEVNULL) as process,
    ):
        try:
            while not _accepts(port):
                if process.poll() is not None:
                    raise SystemExit(f"redis-server exited with status {process.returncode}")
                time.sleep(0.02)
            yield f"redis://:{password}@127.0.0.1:{port}"
        finally:
            process.kill()


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
