-- Keeping an index in step with a table: triggers for what changes, a backfill for what was there.

-- SQL for the document that the row `r` makes.
CREATE OR REPLACE FUNCTION pgconsole.search_document_sql(idx pgconsole.search_indexes) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((
        SELECT 'jsonb_build_object(' || string_agg(format(
            CASE WHEN a.atttypid IN ('text'::regtype, 'varchar'::regtype) THEN '%1$L, left(r.%1$I, %2$s)' ELSE '%1$L, r.%1$I' END,
            a.attname, pgconsole.search_most_characters() + 1), ', ') || ')'
        FROM pg_attribute a WHERE a.attrelid = idx.source AND a.attname = ANY (idx.columns::name[])
    ), 'r.fields');
END $$;

CREATE OR REPLACE FUNCTION pgconsole.search_key_type(idx pgconsole.search_indexes) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = idx.source AND attname = idx.key::name);
END $$;

-- Makes the index agree with the table about these keys, whose rows the transaction has locked. It reads
-- the table rather than a trigger's rows, which another trigger may have changed again since.
CREATE OR REPLACE FUNCTION pgconsole.search_refresh(idx pgconsole.search_indexes, keys text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    batch record;
    present text[] := '{}';
    absent text[];
BEGIN
    FOR batch IN EXECUTE format($sql$
        SELECT array_agg(id) AS ids, array_agg(document) AS documents FROM (
            SELECT *, sum(pg_column_size(document)) OVER (ROWS UNBOUNDED PRECEDING) / 8000000 AS part
            FROM (SELECT r.%1$I::text AS id, %2$s AS document FROM %3$s r WHERE r.%1$I = ANY ($1::%4$s[]) OFFSET 0) r
        ) r GROUP BY part$sql$, idx.key, pgconsole.search_document_sql(idx), idx.source, pgconsole.search_key_type(idx))
        USING keys
    LOOP
        PERFORM pgconsole.search_write(idx, batch.ids, batch.documents);
        present := present || batch.ids;
    END LOOP;
    absent := ARRAY(SELECT unnest(keys) EXCEPT SELECT unnest(present));
    IF absent <> '{}' THEN
        -- An older snapshot cannot see, or delete, what a backfill has added since. Writing over it fails
        -- with a serialization error, where deleting would leave it behind.
        IF current_setting('transaction_isolation') <> 'read committed' THEN
            PERFORM pgconsole.search_write(idx, absent, array_fill('{}'::jsonb, ARRAY[cardinality(absent)]));
        END IF;
        PERFORM pgconsole.search_erase(idx, absent);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.search_note_miss(idx pgconsole.search_indexes) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('INSERT INTO %s (counts) VALUES ($1)', pgconsole.search_table(idx, 'changes')) USING '{"~missed": 1}'::jsonb;
END $$;

-- The argument describes the index, whose row a transaction with an older snapshot could not read.
CREATE OR REPLACE FUNCTION pgconsole.search_follow() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' SET datestyle = 'ISO' SET bytea_output = 'hex' SET jit = off AS $$
DECLARE
    idx pgconsole.search_indexes := jsonb_populate_record(NULL::pgconsole.search_indexes, TG_ARGV[0]::jsonb);
    changed text;
    keys text[];
    written bigint := 0;
BEGIN
    -- A partition's trigger is a copy of the one on the table that was attached.
    SELECT t.tgrelid INTO idx.source FROM pg_trigger t
    WHERE t.tgrelid = ANY (TG_RELID || ARRAY(SELECT relid::oid FROM pg_partition_ancestors(TG_RELID)))
        AND t.tgname = ('pgconsole_search_' || idx.id || '_insert')::name AND t.tgparentid = 0;
    IF NOT FOUND THEN
        IF EXISTS (SELECT FROM pgconsole.search_indexes WHERE id = idx.id) THEN
            RETURN NULL;  -- It is a partition no longer.
        END IF;
        -- The index is newer than this transaction's snapshot.
        idx.source := coalesce(pg_partition_root(TG_RELID), TG_RELID);
    END IF;
    IF TG_OP = 'TRUNCATE' AND TG_RELID = idx.source THEN
        PERFORM pg_advisory_xact_lock(pgconsole.search_lock_key(idx.name));
        EXECUTE 'TRUNCATE ' || array_to_string(pgconsole.search_tables(idx), ', ');
        RETURN NULL;
    END IF;
    -- The application's write goes ahead whatever has become of the index.
    IF pgconsole.search_obstacle(idx) IS NOT NULL THEN
        PERFORM pgconsole.search_note_miss(idx);
        RETURN NULL;
    END IF;
    changed := CASE
        WHEN TG_OP = 'TRUNCATE' THEN format(
            'SELECT id FROM %s d WHERE NOT EXISTS (SELECT FROM %s r WHERE r.%I = d.id::%s)',
            pgconsole.search_table(idx, 'documents'), idx.source, idx.key, pgconsole.search_key_type(idx))
        WHEN TG_LEVEL = 'ROW' THEN format('SELECT ($1).%1$I::text UNION SELECT ($2).%1$I::text', idx.key)
        WHEN TG_OP = 'INSERT' THEN format('SELECT %I::text FROM new_rows', idx.key)
        WHEN TG_OP = 'DELETE' THEN format('SELECT %I::text FROM old_rows', idx.key)
        ELSE format(
            'SELECT DISTINCT r.%1$I::text FROM (TABLE old_rows UNION ALL TABLE new_rows) r
             GROUP BY r.%1$I::text, (%2$s)::text COLLATE "C" HAVING count(*) = 1', idx.key, pgconsole.search_document_sql(idx))
    END;
    FOR keys IN EXECUTE format(
        'SELECT array_agg(key) FROM (SELECT key, row_number() OVER () / 2000 AS part FROM (%s) c (key) WHERE key IS NOT NULL) c
         GROUP BY part', changed) USING OLD, NEW
    LOOP
        PERFORM pgconsole.search_refresh(idx, keys);
        written := written + cardinality(keys);
    END LOOP;
    PERFORM pgconsole.search_settle(idx, written);
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.search_create_trigger(idx pgconsole.search_indexes, target regclass, event text, scope text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- The condition makes the trigger depend on the index's table, and go when that is dropped.
    EXECUTE format(
        'CREATE OR REPLACE TRIGGER %I AFTER %s ON %s %s WHEN (%L::regclass IS NOT NULL) EXECUTE FUNCTION pgconsole.search_follow(%L)',
        format('pgconsole_search_%s_%s', idx.id, event), event, target, scope, pgconsole.search_table(idx, 'documents'),
        jsonb_strip_nulls(to_jsonb(idx) - '{source,spare,partitions,filling,filled_to,skipped}'::text[]));
END $$;

-- The partitions of the index's table, read from the catalog without locking them.
CREATE OR REPLACE FUNCTION pgconsole.search_partitions(idx pgconsole.search_indexes)
RETURNS TABLE (partition regclass, watched boolean) LANGUAGE sql STABLE AS $$
    WITH RECURSIVE below (relid) AS (
        SELECT inhrelid FROM pg_inherits WHERE inhparent = idx.source
        UNION ALL SELECT inhrelid FROM pg_inherits JOIN below ON inhparent = relid
    )
    SELECT relid, EXISTS (SELECT FROM pg_trigger WHERE tgrelid = relid AND tgname = ('pgconsole_search_' || idx.id || '_truncate')::name)
    FROM below JOIN pg_class c ON c.oid = relid WHERE c.relkind = 'r'
$$;

CREATE OR REPLACE FUNCTION pgconsole.search_create_triggers(idx pgconsole.search_indexes) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- A statement trigger fires only on the table that the statement names; a row trigger, on any partition.
    by_row boolean := (SELECT relkind = 'p' OR relispartition FROM pg_class WHERE oid = idx.source);
BEGIN
    PERFORM pgconsole.search_create_trigger(idx, idx.source, event,
        CASE WHEN by_row THEN 'FOR EACH ROW' ELSE 'REFERENCING ' || rows END)
    FROM (VALUES ('insert', 'NEW TABLE new_rows'), ('update', 'OLD TABLE old_rows NEW TABLE new_rows'),
                 ('delete', 'OLD TABLE old_rows')) e (event, rows);
    PERFORM pgconsole.search_create_trigger(idx, target, 'truncate', '')
    FROM unnest(idx.source || ARRAY(SELECT partition FROM pgconsole.search_partitions(idx))) target;
    UPDATE pgconsole.search_indexes SET partitions = (SELECT count(*) FROM pgconsole.search_partitions(idx)) WHERE id = idx.id;
END $$;

-- No trigger fires when a partition comes or goes, so the sweep looks. It follows a new one's truncation from
-- now on, and marks the index if rows came or went unseen.
CREATE OR REPLACE FUNCTION pgconsole.search_watch_partitions(idx pgconsole.search_indexes) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '50ms' SET timezone = 'UTC' SET datestyle = 'ISO' SET bytea_output = 'hex' AS $$
DECLARE
    still_there integer;
    newcomers regclass[];
    newcomer regclass;
    unseen boolean;
BEGIN
    SELECT count(*) FILTER (WHERE watched), coalesce(array_agg(partition) FILTER (WHERE NOT watched), '{}')
    INTO still_there, newcomers FROM pgconsole.search_partitions(idx);
    IF still_there = idx.partitions AND newcomers = '{}' OR idx.filling OR pgconsole.search_obstacle(idx) IS NOT NULL THEN
        RETURN;
    END IF;
    unseen := still_there <> idx.partitions;
    FOREACH newcomer IN ARRAY newcomers LOOP
        EXECUTE format('SELECT $1 OR EXISTS (SELECT FROM (SELECT %I::text AS key FROM %s LIMIT 1) r WHERE NOT EXISTS (SELECT FROM %s WHERE id = r.key COLLATE "C"))',
            idx.key, newcomer, pgconsole.search_table(idx, 'documents')) INTO unseen USING unseen;
        PERFORM pgconsole.search_create_trigger(idx, newcomer, 'truncate', '');
    END LOOP;
    IF unseen THEN
        PERFORM pgconsole.search_note_miss(idx);
    END IF;
    UPDATE pgconsole.search_indexes SET partitions = still_there + cardinality(newcomers) WHERE id = idx.id;
EXCEPTION WHEN lock_not_available OR insufficient_privilege THEN
    RETURN;  -- The next sweep tries again.
END $$;

-- One batch of an attach or a rebuild. Call it, a transaction each time, until there is no `more`.
-- It passes over locked rows and comes back to them, so it can be no part of a deadlock.
CREATE OR REPLACE FUNCTION pgconsole.search_backfill(
    index text, batch integer DEFAULT 1000, OUT indexed bigint, OUT estimated_total bigint, OUT more boolean)
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' SET datestyle = 'ISO' SET bytea_output = 'hex' SET jit = off
SET lock_timeout = '500ms' AS $$
DECLARE
    idx pgconsole.search_indexes := pgconsole.search_open(index);
    keys text[];
    locked text[];
    passed_over text[];
BEGIN
    IF (batch > 0) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'batch must be at least 1';
    END IF;
    SELECT * INTO idx FROM pgconsole.search_indexes i WHERE i.name = index AND i.filling ORDER BY i.spare DESC LIMIT 1 FOR UPDATE;
    indexed := 0;
    more := FOUND;
    IF NOT more THEN
        RETURN;
    END IF;
    PERFORM pgconsole.search_require_source(idx);
    -- Before any row is locked.
    IF pgconsole.search_backlog(idx) > 40 THEN
        PERFORM pgconsole.search_fold_changes(idx, NULL);
    END IF;
    EXECUTE format('SELECT ARRAY(SELECT r.%1$I::text FROM %2$s r WHERE $1 IS NULL OR r.%1$I > $1::%3$s ORDER BY r.%1$I LIMIT $2)',
        idx.key, idx.source, pgconsole.search_key_type(idx)) INTO keys USING idx.filled_to, batch;
    idx.filled_to := coalesce(keys[cardinality(keys)], idx.filled_to);
    more := cardinality(keys) = batch;
    IF NOT more THEN
        keys := keys || idx.skipped[:batch];
        idx.skipped := idx.skipped[batch + 1:];
    END IF;
    EXECUTE format($sql$
        WITH locked AS MATERIALIZED (SELECT %1$I::text FROM %2$s WHERE %1$I = ANY ($1::%3$s[]) FOR SHARE SKIP LOCKED)
        SELECT ARRAY(TABLE locked), ARRAY(SELECT %1$I::text FROM %2$s WHERE %1$I = ANY ($1::%3$s[]) EXCEPT TABLE locked)
        $sql$, idx.key, idx.source, pgconsole.search_key_type(idx)) INTO locked, passed_over USING keys;
    PERFORM pgconsole.search_refresh(idx, locked);
    indexed := cardinality(locked);
    idx.skipped := idx.skipped || passed_over;
    more := more OR idx.skipped <> '{}';
    UPDATE pgconsole.search_indexes i SET filling = more, filled_to = idx.filled_to, skipped = idx.skipped WHERE i.id = idx.id;
    SELECT sum(c.reltuples) INTO estimated_total FROM pg_class c
    WHERE c.oid IN (SELECT idx.source UNION SELECT partition FROM pgconsole.search_partitions(idx)) AND c.relkind = 'r' AND c.reltuples > 0;
END $$;
