"""A Django cache backend.

    CACHES = {"default": {"BACKEND": "pgconsole.contrib.django_cache.Cache", "LOCATION": "postgresql://…"}}

Django caches arbitrary objects, so what JSON cannot hold is pickled here. Each pickle is signed with
SECRET_KEY: being able to write to the cache must not mean being able to run code in the application.
"""

import functools
import hmac
import pickle
from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import Any

from asgiref.sync import sync_to_async
from django.conf import settings
from django.core.cache.backends.base import DEFAULT_TIMEOUT, BaseCache
from django.utils.crypto import salted_hmac

from pgconsole.cache.encoding import encode
from pgconsole.client import Client
from pgconsole.errors import InvalidInput, NotFound

_ABSENT = object()
_SIGNATURE_LENGTH = 32


@functools.cache
def _shared_client(dsn: str, options: frozenset[tuple[str, Any]]) -> Client:
    """Django makes a backend for each thread and each async request."""
    return Client(dsn or None, **dict(options))


def _signature(key: str, pickled: bytes, secret: str) -> bytes:
    signed = key.encode() + b"\0" + pickled
    return bytes(salted_hmac(__name__, signed, secret, algorithm="sha256").digest())


def _pack(key: str, value: object) -> object:
    if type(value) is not bytes:
        try:
            encode(value)
        except InvalidInput:
            pass
        else:
            return value
    pickled = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    return _signature(key, pickled, settings.SECRET_KEY) + pickled


def _awaited(name: str) -> Callable[..., Coroutine[Any, Any, Any]]:
    """Django's own async forms go key by key, and its `aincr` is not atomic."""

    async def call(self: "Cache", *args: Any, **kwargs: Any) -> Any:
        return await sync_to_async(getattr(self, name))(*args, **kwargs)

    return call


class Cache(BaseCache):  # type: ignore[misc]
    """OPTIONS are `namespace` ("django" by default), and the arguments of `pgconsole.Client`."""

    def __init__(self, location: str, params: Mapping[str, Any]) -> None:
        super().__init__(params)
        options = dict(params.get("OPTIONS", {}))
        self._prefix = f"{options.pop('namespace', 'django')}:"
        self._cache = _shared_client(location, frozenset(options.items())).cache

    def _key(self, key: str, version: int | None) -> str:
        return f"{self._prefix}{self.make_and_validate_key(key, version)}"

    def _ttl(self, timeout: Any) -> float | None:
        seconds = self.default_timeout if timeout is DEFAULT_TIMEOUT else timeout
        return None if seconds is None else max(seconds, 0)

    def _unpack(self, key: str, stored: object) -> object:
        if not isinstance(stored, bytes):
            return stored
        signature, pickled = stored[:_SIGNATURE_LENGTH], stored[_SIGNATURE_LENGTH:]
        for secret in (settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS):
            if hmac.compare_digest(signature, _signature(key, pickled, secret)):
                return pickle.loads(pickled)
        self._cache.delete(key)  # Else `add` could not replace what `get` says is not there.
        return _ABSENT

    def get(self, key: str, default: Any = None, version: int | None = None) -> Any:
        key = self._key(key, version)
        value = self._unpack(key, self._cache.get(key, _ABSENT))
        return default if value is _ABSENT else value

    def get_many(self, keys: Iterable[str], version: int | None = None) -> dict[str, Any]:
        names = {self._key(key, version): key for key in keys}
        values = ((key, self._unpack(key, stored)) for key, stored in self._cache.get_many(names).items())
        return {names[key]: value for key, value in values if value is not _ABSENT}

    def get_or_set(
        self, key: str, default: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> Any:
        """Unlike Django's own backends, calls `default` once across all processes."""
        key = self._key(key, version)

        def compute() -> object:
            return _pack(key, default() if callable(default) else default)

        while True:
            value = self._unpack(key, self._cache.get_or_set(key, compute, self._ttl(timeout), jitter=0))
            if value is not _ABSENT:
                return value

    def set(self, key: str, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> None:
        key = self._key(key, version)
        self._cache.set(key, _pack(key, value), self._ttl(timeout))

    def set_many(
        self, data: Mapping[str, Any], timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> list[str]:
        values = {self._key(key, version): value for key, value in data.items()}
        self._cache.set_many({key: _pack(key, value) for key, value in values.items()}, self._ttl(timeout))
        return []

    def add(self, key: str, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> bool:
        key = self._key(key, version)
        return self._cache.add(key, _pack(key, value), self._ttl(timeout))

    def touch(self, key: str, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> bool:
        return self._cache.touch(self._key(key, version), self._ttl(timeout))

    def incr(self, key: str, delta: int = 1, version: int | None = None) -> int:
        try:
            return self._cache.incr(self._key(key, version), delta, create=False)
        except NotFound:
            raise ValueError(f"Key '{key}' not found") from None
        except InvalidInput as error:  # It is a ValueError, which callers take for a missing key.
            raise TypeError(str(error)) from None

    def delete(self, key: str, version: int | None = None) -> bool:
        return self._cache.delete(self._key(key, version))

    def delete_many(self, keys: Iterable[str], version: int | None = None) -> None:
        self._cache.delete_many([self._key(key, version) for key in keys])

    def clear(self) -> None:
        """Deletes this backend's namespace, and leaves the rest of the cache alone."""
        self._cache.delete_prefix(self._prefix)

    aget_many = _awaited("get_many")
    aget_or_set = _awaited("get_or_set")
    aset_many = _awaited("set_many")
    aincr = _awaited("incr")
    adelete_many = _awaited("delete_many")
