"""Something to search in the demo: the server's descriptions of its own functions and settings."""

from psycopg.rows import dict_row

from pgconsole.client import Client

INDEX = "postgres"

QUERIES = (
    "autovacuum threshold",
    "replication slot",
    "advisory lock",
    "memory for sorting",
    "json array elements",
    "statement timeout",
    "log slow statements",
    "parallel workers",
    '"write ahead log"',
    "regular expression -split",
    "size of a table",
    "checkpoint or fsync",
    "current transaction id",
    "planner cost of a page",
    "terminate a server process",
    "time zone",
    "deadlo",
    # Misspelt.
    "autovacum workers",
    "replicaton timeout",
    "chekpoint",
    # Nothing answers these.
    "kubernetes",
    "mongodb sharding",
    '"vacuum the carpet"',
)

# Left out: what only PostgreSQL itself calls, such as the functions behind operators and types.
_DESCRIPTIONS = """
SELECT 'setting:' || name AS id, name AS title, concat_ws(' ', short_desc, extra_desc) AS body, 'setting' AS kind,
    category AS about
FROM pg_catalog.pg_settings
UNION ALL
SELECT 'function:' || p.proname, p.proname || '()', string_agg(DISTINCT d.description, '; '), 'function',
    min(format('%s(%s) returns %s', p.proname, pg_get_function_arguments(p.oid), pg_get_function_result(p.oid)))
FROM pg_catalog.pg_proc p
JOIN pg_catalog.pg_description d ON d.objoid = p.oid AND d.classoid = 'pg_catalog.pg_proc'::regclass
WHERE p.pronamespace = 'pg_catalog'::regnamespace
    AND 'internal'::regtype <> ALL (p.proargtypes::oid[] || p.prorettype)
    AND d.description !~ '^(I/O|implementation of|aggregate .*tion|less-equal-greater|hash$|\\(internal|deprecated)'
GROUP BY p.proname
"""


def load_corpus(pg: Client) -> None:
    with pg.database.connect() as connection:
        documents = connection.cursor(row_factory=dict_row).execute(_DESCRIPTIONS).fetchall()
    pg.search.add(INDEX, documents, create=True, fields={"title": 2, "body": 1})
