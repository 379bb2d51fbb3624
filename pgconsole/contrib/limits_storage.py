"""A storage for the `limits` package, and so for Flask-Limiter and slowapi.

Importing this module registers `pgconsole://user@host/dbname` and `async+pgconsole://user@host/dbname`.
With nothing after the scheme, the database is PGCONSOLE_DSN.
"""

import limits.aio.storage as aio
from limits import storage

from pgconsole.client import AsyncClient, Client
from pgconsole.contrib.gate import FAILURES
from pgconsole.contrib.limits_counters import Counters


def _dsn(uri: str | None) -> str | None:
    place = (uri or "").partition("://")[2]
    return f"postgresql://{place}" if place else None


class Storage(storage.Storage, storage.MovingWindowSupport, storage.SlidingWindowCounterSupport):
    STORAGE_SCHEME = ["pgconsole"]  # noqa: RUF012 (the base class's type)

    def __init__(
        self, uri: str | None = None, wrap_exceptions: bool = False, timeout: float = 5, pool_size: int = 10
    ) -> None:
        super().__init__(uri, wrap_exceptions)
        self.pg = Client(_dsn(uri), timeout=timeout, pool_size=pool_size)
        self._counters = Counters(self.pg.runner)

    @property
    def base_exceptions(self) -> tuple[type[Exception], ...]:
        return FAILURES

    def incr(self, key: str, expiry: int, amount: int = 1) -> int:
        return self._counters.incr(key, amount)

    def get(self, key: str) -> int:
        return self._counters.get(key)

    def get_expiry(self, key: str) -> float:
        return self._counters.get_expiry(key)

    def check(self) -> bool:
        return self._counters.check()

    def reset(self) -> int:
        return self._counters.reset()

    def clear(self, key: str) -> None:
        self._counters.clear(key)

    def acquire_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        return self._counters.acquire(key, amount, "sliding_window")

    def get_moving_window(self, key: str, limit: int, expiry: int) -> tuple[float, int]:
        return self._counters.moving_window(key)

    def acquire_sliding_window_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        return self._counters.acquire(key, amount, "sliding_counter")

    def get_sliding_window(self, key: str, expiry: int) -> tuple[int, float, int, float]:
        return self._counters.sliding_window(key)

    def clear_sliding_window(self, key: str, expiry: int) -> None:
        self._counters.clear(key)


class AsyncStorage(aio.Storage, aio.MovingWindowSupport, aio.SlidingWindowCounterSupport):
    STORAGE_SCHEME = ["async+pgconsole"]  # noqa: RUF012 (the base class's type)

    def __init__(
        self, uri: str | None = None, wrap_exceptions: bool = False, timeout: float = 5, pool_size: int = 10
    ) -> None:
        super().__init__(uri, wrap_exceptions)
        self.pg = AsyncClient(_dsn(uri), timeout=timeout, pool_size=pool_size)
        self._counters = Counters(self.pg.runner)

    @property
    def base_exceptions(self) -> tuple[type[Exception], ...]:
        return FAILURES

    async def incr(self, key: str, expiry: int, amount: int = 1) -> int:
        return await self._counters.incr(key, amount)

    async def get(self, key: str) -> int:
        return await self._counters.get(key)

    async def get_expiry(self, key: str) -> float:
        return await self._counters.get_expiry(key)

    async def check(self) -> bool:
        return await self._counters.check()

    async def reset(self) -> int:
        return await self._counters.reset()

    async def clear(self, key: str) -> None:
        await self._counters.clear(key)

    async def acquire_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        return await self._counters.acquire(key, amount, "sliding_window")

    async def get_moving_window(self, key: str, limit: int, expiry: int) -> tuple[float, int]:
        return await self._counters.moving_window(key)

    async def acquire_sliding_window_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        return await self._counters.acquire(key, amount, "sliding_counter")

    async def get_sliding_window(self, key: str, expiry: int) -> tuple[int, float, int, float]:
        return await self._counters.sliding_window(key)

    async def clear_sliding_window(self, key: str, expiry: int) -> None:
        await self._counters.clear(key)
