-- A missing extension goes where the application would have put it, and stays when pgconsole leaves.
DO $$
DECLARE
    extension text;
    home text := 'public';
BEGIN
    FOR extension IN SELECT unnest('{pg_trgm,unaccent}'::text[]) EXCEPT SELECT extname FROM pg_extension LOOP
        IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = home AND has_schema_privilege(oid, 'CREATE')) THEN
            home := 'extensions';
            CREATE SCHEMA IF NOT EXISTS extensions;
        END IF;
        EXECUTE format('CREATE EXTENSION %I SCHEMA %I', extension, home);
    END LOOP;
END $$;

CREATE TABLE pgconsole.search_indexes (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL,
    -- The replacement that a rebuild is filling. It takes over when it is complete.
    spare boolean NOT NULL DEFAULT false,
    -- A text search configuration, by name: pg_upgrade refuses a regconfig column.
    language text NOT NULL,
    -- Each field's weight. "*" stands for every field that is not named.
    fields jsonb NOT NULL,
    -- The distinct weights, lightest first. A vector labels their words D, C, B and A.
    weights real[] NOT NULL CHECK (cardinality(weights) BETWEEN 1 AND 4),
    -- The table that the index follows, and the columns that it copies. A spare for stored documents
    -- follows the serving index's own table, and has no `columns`.
    source regclass,
    key text,
    columns text[],
    -- How many of the table's partitions it has been following.
    partitions integer NOT NULL DEFAULT 0,
    -- The backfill has passed `filled_to`, except for the `skipped` keys, whose rows were locked.
    filling boolean NOT NULL DEFAULT false,
    filled_to text,
    skipped text[] NOT NULL DEFAULT '{}',
    UNIQUE (name, spare),
    CHECK ((source IS NULL) = (key IS NULL))
);

-- Each index has its own copy of the next four tables, named with its id. The originals stay empty.

CREATE TABLE pgconsole.search_documents (
    id text COLLATE "C" PRIMARY KEY,
    -- In words, each counted at its field's weight.
    length real NOT NULL,
    truncated boolean NOT NULL,
    -- Lexemes with their positions, then level tokens (`lexeme~3`) and filter tokens (`=4711`).
    vector tsvector NOT NULL,
    fields jsonb NOT NULL
);
ALTER TABLE pgconsole.search_documents ALTER vector SET STORAGE MAIN;
CREATE INDEX ON pgconsole.search_documents USING gin (vector);

-- How many documents hold each token. `~documents` and `~length` are the index's totals, and `~missed`
-- counts the writes that it could not follow.
CREATE TABLE pgconsole.search_tokens (
    token text COLLATE "C" PRIMARY KEY,
    count bigint NOT NULL
);

-- Words as they were written, for corrections, prefixes and substrings.
CREATE TABLE pgconsole.search_words (
    word text COLLATE "C" PRIMARY KEY,
    lexeme text COLLATE "C" NOT NULL
);
CREATE INDEX ON pgconsole.search_words (lexeme);
DO $$
BEGIN
    EXECUTE format('CREATE INDEX ON pgconsole.search_words USING gin (word %s.gin_trgm_ops)',
        (SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'pg_trgm'));
END $$;

-- What is still to be folded into the two tables above. Writers only append here, so they share no row.
CREATE TABLE pgconsole.search_changes (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    counts jsonb NOT NULL DEFAULT '{}',
    words text[] COLLATE "C" NOT NULL DEFAULT '{}'
);
ALTER TABLE pgconsole.search_changes ALTER counts SET STORAGE EXTERNAL, ALTER words SET STORAGE EXTERNAL;

-- A search lands in the slot that its text hashes to, which bounds the table.
CREATE UNLOGGED TABLE pgconsole.search_samples (
    index text NOT NULL,
    reason text NOT NULL CHECK (reason IN ('slow', 'empty')),
    slot integer NOT NULL CHECK (slot BETWEEN 0 AND 127),
    query text NOT NULL,
    options jsonb NOT NULL,
    seconds double precision NOT NULL,
    times bigint NOT NULL DEFAULT 1,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (index, reason, slot)
);

-- One word of a query, as it was written. An item is what stands between spaces or quotes, and items joined
-- by `or` share a clause.
CREATE TYPE pgconsole.search_piece AS (
    clause bigint,
    item bigint,
    quoted boolean,
    excluded boolean,
    -- The words of its item must stand together.
    joined boolean,
    -- Its item has the clause to itself.
    alone boolean,
    word text,
    -- For LIKE, if it has a wildcard or must be spelled just so.
    pattern text,
    -- Its pattern is looked up in the vocabulary. One an item is enough.
    expands boolean,
    -- What the index is asked for it. Empty for a stop word.
    match tsquery
);

-- One word of a query, as it is scored.
CREATE TYPE pgconsole.search_term AS (
    word text,
    -- word, phrase, corrected, prefix, substring, excluded, unknown or stop
    kind text,
    lexemes text[],
    -- The index's words that stand in for it.
    matched text[],
    documents bigint,
    -- Every hit holds it.
    required boolean,
    -- What it adds to a score at most. Zero for a term that is not scored.
    weight double precision
);

CREATE TYPE pgconsole.search_query AS (
    terms pgconsole.search_term[],
    -- A hit matches `wanted`, does not match `unwanted`, and contains `filter`.
    wanted tsquery,
    unwanted tsquery,
    -- SQL conditions on `vector` and `fields` for what the index cannot tell: the stop words of a phrase,
    -- and spelling within a word. A hit meets `demand` and not `veto`.
    demand text,
    veto text,
    filter jsonb,
    -- Holding any scored term is enough for `wanted`.
    plain boolean,
    corrected text,
    notes text[],
    -- False if part of the query, or of the index, had to be left out.
    complete boolean,
    documents bigint,
    average_length double precision,
    deadline timestamptz
);

INSERT INTO pgconsole.settings (name, value, kind, description) VALUES
    ('search_timeout', '00:00:05', 'duration', 'A search that takes longer is cancelled; 0 means never'),
    ('search_slow', '00:00:00.25', 'duration', 'A search that takes longer joins the sample of slow searches'),
    ('search_exhaustive', '2000', 'number', 'Up to this many matches are all scored; more for long queries');

INSERT INTO pgconsole.sweep_parts (name, every) VALUES ('search', '5 seconds');
