"""A real PgBouncer in transaction mode, in front of a private server."""

import contextlib
import os
import shutil
import subprocess

import psycopg
from psycopg.conninfo import make_conninfo

from tests.support import eventually

_PORT = 6432


@contextlib.contextmanager
def pgbouncer(server, *, users=("owner", "postgres"), pool_size=5):
    """Gives `pooled(dsn)`, the same database and user through the pooler.

    It listens only on a Unix socket in the server's own folder.
    """
    program = shutil.which("pgbouncer", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
    assert program, "these tests need PgBouncer; install your system's pgbouncer package"
    accounts, settings = server.folder / "pgbouncer.users", server.folder / "pgbouncer.ini"
    accounts.write_text("".join(f'"{user}" ""\n' for user in users))
    settings.write_text(f"""
[databases]
* = host={server.folder} port={server.port}
[pgbouncer]
listen_addr =
listen_port = {_PORT}
unix_socket_dir = {server.folder}
auth_type = trust
auth_file = {accounts}
pool_mode = transaction
default_pool_size = {pool_size}
max_client_conn = 200
server_round_robin = 1
""")
    for file in (accounts, settings):
        file.chmod(0o644)

    def pooled(dsn):
        return make_conninfo(dsn, port=_PORT)

    def accepts():
        assert process.poll() is None, "PgBouncer did not start"
        with (
            contextlib.suppress(psycopg.OperationalError),
            psycopg.connect(pooled(server.dsn(user=users[0]))),
        ):
            return True

    with subprocess.Popen([program, "--quiet", settings], **server.process_options) as process:
        try:
            eventually(accepts)
            yield pooled
        finally:
            process.kill()
