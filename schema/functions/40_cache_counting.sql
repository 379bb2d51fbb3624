-- How reads and writes reach the ledger.

-- The namespace that a key is counted under. The first 100 get their own name; the sweep makes room for
-- newcomers by retiring quiet ones.
CREATE OR REPLACE FUNCTION pgconsole.cache_namespace(key text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    colon integer := strpos(key, ':');
    name text COLLATE "C" := left(key, colon - 1);
BEGIN
    IF colon <= 1 THEN
        RETURN '(none)';
    ELSIF EXISTS (SELECT FROM pgconsole.cache_namespaces n WHERE n.namespace = name) THEN
        RETURN name;
    ELSIF length(name) > 200 OR pgconsole.cache_namespaces_full() THEN
        RETURN '(other)';
    END IF;
    INSERT INTO pgconsole.cache_namespaces (namespace) VALUES (name);
    RETURN name;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.cache_namespaces_full() RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT count(*) >= 100 FROM pgconsole.cache_namespaces);
END $$;

-- Without it a read succeeds and goes uncounted.
CREATE OR REPLACE FUNCTION pgconsole.cache_may_count() RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT current_setting('transaction_read_only') = 'off'
        AND has_table_privilege('pgconsole.cache_ledger'::regclass, 'INSERT')
$$;

-- Counts reads under the namespace of `key`, which it may keep as a sample of what was 'missed' or 'used'.
CREATE OR REPLACE FUNCTION pgconsole.cache_count_reads(key text, hits bigint, misses bigint, sample text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF pgconsole.cache_may_count() THEN
        INSERT INTO pgconsole.cache_ledger (namespace, hits, misses, missed_key, used_key)
        VALUES (pgconsole.cache_namespace(key), hits, misses,
            CASE sample WHEN 'missed' THEN key END, CASE sample WHEN 'used' THEN key END);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.cache_use_is_stale(used_at timestamptz) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT used_at < statement_timestamp() - interval '1 minute'
$$;

-- Moves keys that were read to the back of the line for eviction. It never waits, and it leaves alone a
-- transaction that an update could make fail.
CREATE OR REPLACE FUNCTION pgconsole.cache_mark_used(keys text[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    IF current_setting('transaction_isolation') = 'read committed' AND pgconsole.cache_may_count() THEN
        UPDATE pgconsole.cache_entries e SET used_at = clock_timestamp()
        WHERE e.key = ANY (ARRAY(
            SELECT l.key FROM pgconsole.cache_live l
            WHERE l.key = ANY (keys) AND pgconsole.cache_use_is_stale(l.used_at)
            FOR UPDATE SKIP LOCKED));
    END IF;
END $$;

-- Triggers keep the sizes, so that a hand-typed DELETE leaves them right.
CREATE OR REPLACE FUNCTION pgconsole.cache_count_writes() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_OP = 'INSERT' THEN
        IF EXISTS (SELECT FROM new_rows WHERE size IS NOT NULL) THEN
            INSERT INTO pgconsole.cache_ledger (namespace, sets, entries, bytes)
            SELECT namespace, count(*), count(*), sum(size) FROM new_rows WHERE size IS NOT NULL GROUP BY namespace;
        END IF;
    ELSIF TG_OP = 'UPDATE' THEN
        IF EXISTS (SELECT FROM new_rows) THEN
            INSERT INTO pgconsole.cache_ledger (namespace, sets, expiries, entries, bytes)
            SELECT namespace, greatest(sum(writes), 0), count(size) FILTER (WHERE expired), sum(sign(size)), sum(size)
            FROM (
                SELECT namespace, writes, size, false AS expired FROM new_rows
                UNION ALL
                SELECT namespace, -writes, -size, expires_at <= clock_timestamp() FROM old_rows
            ) change
            GROUP BY namespace HAVING count(size) > 0;
        END IF;
    ELSIF TG_OP = 'DELETE' THEN
        INSERT INTO pgconsole.cache_ledger (namespace, deletes, expiries, entries, bytes)
        SELECT namespace, count(*) FILTER (WHERE expired IS NOT TRUE), count(*) FILTER (WHERE expired),
            -count(*), -sum(size)
        FROM (SELECT namespace, size, expires_at <= clock_timestamp() AS expired FROM old_rows) gone
        WHERE size IS NOT NULL GROUP BY namespace;
    ELSE
        INSERT INTO pgconsole.cache_ledger (namespace, deletes, entries, bytes)
        SELECT namespace, entries, -entries, -bytes FROM pgconsole.cache_sizes WHERE entries <> 0;
    END IF;
    RETURN NULL;
END $$;

CALL pgconsole.ensure_trigger('pgconsole.cache_entries', 'count_inserts', $$
    CREATE TRIGGER count_inserts AFTER INSERT ON pgconsole.cache_entries
    REFERENCING NEW TABLE AS new_rows EXECUTE FUNCTION pgconsole.cache_count_writes() $$);
CALL pgconsole.ensure_trigger('pgconsole.cache_entries', 'count_updates', $$
    CREATE TRIGGER count_updates AFTER UPDATE ON pgconsole.cache_entries
    REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows EXECUTE FUNCTION pgconsole.cache_count_writes() $$);
CALL pgconsole.ensure_trigger('pgconsole.cache_entries', 'count_deletes', $$
    CREATE TRIGGER count_deletes AFTER DELETE ON pgconsole.cache_entries
    REFERENCING OLD TABLE AS old_rows EXECUTE FUNCTION pgconsole.cache_count_writes() $$);
CALL pgconsole.ensure_trigger('pgconsole.cache_entries', 'count_truncates', $$
    CREATE TRIGGER count_truncates AFTER TRUNCATE ON pgconsole.cache_entries
    EXECUTE FUNCTION pgconsole.cache_count_writes() $$);

-- Every thousandth row sums up the 999 before it, so that the ledger stays quick to read at any rate of
-- calls, and small while nobody sweeps. It leaves the sweep a sample of the used keys.
CREATE OR REPLACE FUNCTION pgconsole.cache_compact_ledger() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    IF current_setting('transaction_isolation') = 'read committed' THEN
        WITH taken AS (
            DELETE FROM pgconsole.cache_ledger WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM pgconsole.cache_ledger
                WHERE id > NEW.id - 1000 AND id < NEW.id AND (used_key IS NULL OR id % 47 <> 0)
                FOR UPDATE SKIP LOCKED))
            RETURNING *
        )
        INSERT INTO pgconsole.cache_ledger
        SELECT min(id), max(at), sum(hits), sum(misses), sum(sets), sum(deletes), sum(expiries), sum(evictions),
            sum(entries), sum(bytes), namespace, max(missed_key)
        FROM taken GROUP BY namespace, pgconsole.cache_bin(interval '10 seconds', at);
    END IF;
    RETURN NULL;
END $$;

CALL pgconsole.ensure_trigger('pgconsole.cache_ledger', 'compact', $$
    CREATE TRIGGER compact AFTER INSERT ON pgconsole.cache_ledger
    FOR EACH ROW WHEN (NEW.id % 1000 = 0) EXECUTE FUNCTION pgconsole.cache_compact_ledger() $$);
