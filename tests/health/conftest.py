import contextlib
import threading

import psycopg
import pytest

from pgconsole.db.server import PrivateServer
from tests.support import QUICK, create_installed_database, eventually, execute


@pytest.fixture(scope="session")
def server():
    """In place of the shared one: these checks look at a whole server, and some need settings of their own."""
    settings = QUICK | {
        "max_connections": 40,
        "max_prepared_transactions": 2,
        "shared_preload_libraries": "pg_stat_statements",
        "autovacuum_naptime": "1h",
    }
    with PrivateServer(settings) as server:
        create_installed_database(server, "installed")
        yield server


class Sessions:
    """Connections that a test leaves in the state that it wants to diagnose."""

    def __init__(self, dsn):
        self._dsn = dsn
        self.opened = []
        self.threads = []
        self.errors = {}

    def open(self, *statements, dsn=None):
        connection = psycopg.connect(dsn or self._dsn, autocommit=True, application_name="shop")
        self.opened.append(connection)
        for statement in statements:
            connection.execute(statement)
        return connection

    def start(self, statement, dsn=None):
        """The pid of a session that is now waiting inside `statement`."""
        connection = self.open(dsn=dsn)
        pid = connection.info.backend_pid

        def run():
            try:
                connection.execute(statement)
            except psycopg.Error as error:
                self.errors[pid] = error

        self.threads.append(threading.Thread(target=run))
        self.threads[-1].start()
        waiting = "SELECT 1 FROM pg_stat_activity WHERE pid = %s AND wait_event_type IN ('Lock', 'Timeout')"
        eventually(lambda: execute(dsn or self._dsn, waiting, [pid]))
        return pid


@pytest.fixture
def sessions(dsn, superuser_dsn):
    sessions = Sessions(dsn)
    yield sessions
    execute(
        superuser_dsn,
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
        "WHERE application_name = 'shop' AND state = 'active'",
    )
    for thread in sessions.threads:
        thread.join()
    for connection in sessions.opened:
        connection.close()


@pytest.fixture
def new_role(server, database):
    """Makes a role that may log in and has no other privilege. Gives its name and DSN."""
    with contextlib.ExitStack() as cleanup:

        def create(purpose):
            name = f"{database}_{purpose}"
            execute(server.dsn(), f"CREATE ROLE {name} LOGIN")
            cleanup.callback(execute, server.dsn(database), f"DROP OWNED BY {name}; DROP ROLE {name}")
            return name, server.dsn(database, name)

        yield create
