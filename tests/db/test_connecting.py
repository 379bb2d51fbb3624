import socket
import threading

import pytest

from pgconsole import AsyncClient, Client, Unavailable
from pgconsole.db.database import Database
from tests.support import eventually


def connecting():
    return {thread for thread in threading.enumerate() if thread.name == "pgconsole-connect"}


async def test_timeout_bounds_connecting_and_a_silent_server_costs_one_thread():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        dsn = f"host=127.0.0.1 port={silent.getsockname()[1]} connect_timeout=600"
        before = connecting()
        blocking, awaited = (
            Client(dsn, timeout=0.02, sweep=False),
            AsyncClient(dsn, timeout=0.02, sweep=False),
        )
        for _ in range(5):
            with pytest.raises(Unavailable, match=r"no answer within 0\.02 s"):
                blocking.settings()
            with pytest.raises(Unavailable, match=r"no answer within 0\.02 s"):
                await awaited.settings()
        assert len(connecting() - before) == 2


def test_a_connection_that_was_slow_to_open_serves_a_later_call(dsn, monkeypatch):
    gate, opened, open_link = threading.Event(), [], Database.open_link

    def slowly(database):
        gate.wait()
        opened.append(open_link(database))
        return opened[-1]

    monkeypatch.setattr(Database, "open_link", slowly)
    with Client(dsn, timeout=0.5, sweep=False) as pg:
        with pytest.raises(Unavailable):
            pg.settings()
        gate.set()
        assert eventually(pg.runner.pool.take_idle) is opened[0]
        opened[0].close()
