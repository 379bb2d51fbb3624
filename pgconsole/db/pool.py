"""Idle connections, kept for the next call.

psycopg's own pool would cost a quarter of a short call, and reports a refused connection only as a
timeout, long afterwards.
"""

import os
import weakref

from pgconsole.db.database import Database
from pgconsole.db.link import Link


class Pool:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._idle: list[Link] = []
        _pools.add(self)

    def take_idle(self) -> Link | None:
        """The most recently used connection that is still good."""
        try:
            while (link := self._idle.pop()).hung_up:
                link.close()
        except IndexError:
            return None
        return link

    def give_back(self, link: Link) -> None:
        if link.idle:
            self._idle.append(link)
        else:
            link.close()

    def close(self) -> None:
        while link := self.take_idle():
            link.close()


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()
_inherited: list[Link] = []


def _forget_parents_connections() -> None:
    """The sockets are the parent's: a child must neither use them nor say goodbye on them."""
    for pool in _pools:
        _inherited.extend(pool._idle)
        pool._idle.clear()


os.register_at_fork(after_in_child=_forget_parents_connections)
