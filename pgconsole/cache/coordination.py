"""`pg.lock`, `pg.publish` and `pg.subscribe`."""

from typing import overload

from pgconsole.cache.lock import Lock
from pgconsole.cache.subscription import AsyncSubscription, Subscription
from pgconsole.db.api import Api, R, operation
from pgconsole.db.async_runner import AsyncRunner
from pgconsole.db.runner import Runner
from pgconsole.db.work import Statement, nothing
from pgconsole.errors import InvalidInput
from pgconsole.units import Duration, to_seconds


class Coordination(Api[R]):
    def lock(self, name: str, timeout: Duration | None = 30) -> Lock[R]:
        """A mutex across every process that uses this database, for a `with` block.

        Entering raises `Timeout` if the lock stays taken for `timeout`; 0 tries once, and None waits for ever.
        Leaving raises `Unavailable` if the lock was lost on the way, with its connection.
        """
        return Lock(self.runner, name, None if timeout is None else to_seconds(timeout, "timeout"))

    @operation
    def publish(self, channel: str, payload: str = "", *, conn: object = None) -> Statement[None]:
        """Ring whoever subscribes to the channel right now; with `conn`, when its transaction commits."""
        if not isinstance(channel, str) or not isinstance(payload, str):
            raise InvalidInput("a channel and a payload are text")
        return Statement("SELECT pgconsole.publish($1::text, $2::text)", (channel, payload), nothing, conn)

    @overload
    def subscribe(self: "Coordination[Runner]", *channels: str) -> Subscription: ...
    @overload
    def subscribe(self: "Coordination[AsyncRunner]", *channels: str) -> AsyncSubscription: ...
    def subscribe(self, *channels: str) -> Subscription | AsyncSubscription:
        """Messages on these channels, on a connection of its own that comes back when it is lost."""
        kind = AsyncSubscription if isinstance(self.runner, AsyncRunner) else Subscription
        return kind(self.runner.database, channels)
