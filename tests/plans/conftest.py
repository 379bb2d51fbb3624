import pytest

from pgconsole import Client
from tests.support import execute

SHOP = """
CREATE TABLE customers WITH (autovacuum_enabled = off)
AS SELECT g AS id, 'c' || g AS name FROM generate_series(1, 2000) g;
CREATE TABLE orders (
    id int PRIMARY KEY, customer int, shop int, email varchar(60), total numeric,
    placed timestamptz, tags jsonb, "Odd Name" text
) WITH (autovacuum_enabled = off);
INSERT INTO orders
SELECT g, g % 2000 + 1, g % 5, 'User' || g || '@example.com', g * 7919 % 10007,
    '2026-01-01'::timestamptz + g * interval '1 min', jsonb_build_object('n', g % 997), 'x) AND (' || g
FROM generate_series(1, 40000) g;
ALTER TABLE customers ADD PRIMARY KEY (id);
CREATE INDEX orders_shop ON orders (shop);
"""


@pytest.fixture(scope="package")
def shop_dsn(server):
    """A database of analyzed tables, which tests share and so leave as it is."""
    execute(server.dsn(), "CREATE DATABASE shop TEMPLATE installed OWNER owner")
    dsn = server.dsn("shop", "owner")
    execute(dsn, SHOP)
    execute(dsn, "VACUUM ANALYZE customers, orders")
    yield dsn
    execute(server.dsn(), "DROP DATABASE shop WITH (FORCE)")


@pytest.fixture
def explain(shop_dsn):
    """Explains in the shop, under the given server settings."""

    def run(sql, analyze=True, **settings):
        options = "%20".join(f"-c{name}%3D{value}" for name, value in settings.items())
        with Client(f"{shop_dsn}&options={options}", sweep=False) as pg:
            return pg.plans.explain(sql, analyze=analyze)

    return run
