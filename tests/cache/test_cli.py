import json


def test_set_and_get(cli, pg):
    assert cli("cache", "set", "user:1", '{"name": "A"}', "--ttl", "5m").stdout == "set user:1 for 5m\n"
    assert json.loads(cli("cache", "get", "user:1").stdout) == {"name": "A"}
    cli("cache", "set", "user:1", "other", "--if-absent", status=1)
    cli("cache", "set", "text", "hello there")
    cli("cache", "set", "blob", "--file", "-", input="raw\n")
    assert cli("cache", "get", "blob").stdout == "raw\n"
    assert cli("cache", "incr", "n", "-3").stdout == "-3\n"
    cli("cache", "touch", "n", "--ttl", "0")
    assert pg.cache.get_many(["user:1", "text", "n"]) == {"user:1": {"name": "A"}, "text": "hello there"}
    assert "not valid JSON" in cli("cache", "set", "k", '{"name": ', status=1).stderr
    assert "has no value" in cli("cache", "get", "k", status=1).stderr


def test_figures(cli, pg):
    pg.cache.set("user:\x1b[31m", 1)
    pg.cache.get_many(["user:\x1b[31m", "user:2"])
    pg.close()
    [row] = json.loads(cli("cache", "stats", "--json").stdout)
    assert (row["namespace"], row["hits"], row["misses"], row["hit_ratio"]) == ("user", 1, 1, 0.5)
    assert "50%" in cli("cache", "stats", "--since", "1d").stdout
    assert "50%" in cli("cache", "history", "user").stdout
    assert "user:2" in cli("cache", "missed").stdout
    assert "user:␛[31m" in cli("cache", "keys", "user:").stdout


def test_delete_confirms_in_bulk_and_is_audited(cli, pg, conn):
    pg.cache.set_many({"a:1": "secret", "a:2": 2, "b:1": 3})
    assert "Delete 2 keys" in cli("cache", "delete", "--prefix", "a:", status=1).stderr
    cli("cache", "delete", "--prefix", "", "--yes", status=2)
    assert cli("cache", "delete", "--prefix", "a:", "--yes").stdout == "2 deleted\n"
    assert cli("cache", "delete", "a:1", "b:1").stdout == "1 deleted, 1 had no value\n"
    audit = conn.execute("SELECT action, count FROM pgconsole.audit_log ORDER BY id").fetchall()
    assert audit == [("delete cache prefix", 2), ("delete cache keys", 1)]
