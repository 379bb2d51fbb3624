import asyncio
import datetime
import pickle

import pytest
from django.conf import settings
from django.test import override_settings

from pgconsole.contrib import django_cache


@pytest.fixture
def cache(dsn):
    if not settings.configured:
        settings.configure(SECRET_KEY="unused")
    with override_settings(SECRET_KEY="first"):
        yield django_cache.Cache(dsn, {"TIMEOUT": 60, "OPTIONS": {"namespace": "site", "sweep": False}})
    django_cache._shared_client(dsn, frozenset({("sweep", False)})).close()


def test_any_object_comes_back_and_json_stays_readable(cache, pg):
    values = {"json": {"a": [1]}, "none": None, "tuple": (1, 2), "bytes": b"\0", "date": datetime.date.min}
    cache.set_many(values)
    assert cache.get_many([*values, "absent"]) == values
    assert cache.get_or_set("new", lambda: {1}) == cache.get("new") == {1}
    entry = pg.cache.inspect("site::1:json")
    assert entry.value == {"a": [1]} and 0 < entry.expires_in <= 60


def test_clear_spares_other_namespaces(cache, pg):
    pg.cache.set("user:1", 1)
    assert cache.add("k", 1, timeout=None) and not cache.add("k", 2)
    cache.clear()
    assert not cache.touch("k")
    assert pg.cache.get("user:1") == 1


def test_only_signed_pickles_are_loaded(cache, pg):
    pg.cache.set("site::1:planted", bytes(32) + pickle.dumps("planted"))
    assert cache.get_or_set("planted", "computed") == "computed"
    cache.set("k", (1,))
    with override_settings(SECRET_KEY="second", SECRET_KEY_FALLBACKS=["first"]):
        assert cache.get("k") == (1,)
    with override_settings(SECRET_KEY="second"):
        assert cache.get("k", "miss") == "miss"
        assert cache.add("k", (2,))


async def test_increments_are_atomic_and_need_the_key(cache):
    with pytest.raises(ValueError, match="not found"):
        await cache.aincr("n")
    await cache.aset("n", None)
    with pytest.raises(TypeError):
        await cache.aincr("n")
    await cache.aset("n", 0)
    await asyncio.gather(*(cache.aincr("n") for _ in range(20)))
    assert await cache.adecr("n", 5) == 15
