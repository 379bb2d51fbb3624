"""Follows the queue's events for as long as the console is open."""

from pgconsole.client import AsyncClient
from pgconsole.db.listen import Listener

_KEPT = 300


class Feed:
    def __init__(self, pg: AsyncClient) -> None:
        self._pg = pg
        self._listener = Listener(pg.database, ["pgconsole_events"])

    @property
    def obstacle(self) -> str | None:
        """Why events come by polling, or None while the database announces them."""
        return self._listener.obstacle

    async def follow(self) -> None:
        try:
            while True:
                await self._listener.wait_async(1)
        finally:
            self._listener.close()
