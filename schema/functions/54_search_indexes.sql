-- Creating, rebuilding, listing and dropping indexes. Whatever needs a strong lock gives up after half a
-- second rather than make the application queue behind it; the clients try again.

-- A checked definition, not stored yet.
CREATE OR REPLACE FUNCTION pgconsole.search_define(name text, language text, fields jsonb)
RETURNS pgconsole.search_indexes LANGUAGE plpgsql STABLE AS $$
DECLARE
    idx pgconsole.search_indexes;
BEGIN
    IF (length(name) BETWEEN 1 AND 100) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'an index''s name must be 1 to 100 characters long';
    END IF;
    idx.name := name;
    idx.spare := false;
    SELECT c.oid::regconfig::text INTO idx.language FROM pg_ts_config c
    WHERE c.oid::regconfig::text = language OR c.cfgname = lower(language) ORDER BY c.oid LIMIT 1;
    IF NOT FOUND THEN
        RAISE invalid_parameter_value USING MESSAGE = format('there is no language %L', language),
            HINT = 'choose from ' || (SELECT string_agg(oid::regconfig::text, ', ' ORDER BY cfgname) FROM pg_ts_config);
    END IF;
    IF jsonb_typeof(fields) IS DISTINCT FROM 'object' OR fields = '{}'
        OR fields @? 'strict $.* ? (@.type() != "number" || @ < 0.01 || @ > 100)' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'fields must give each field a weight from 0.01 to 100',
            HINT = 'for example {"title": 2, "body": 1}';
    END IF;
    idx.fields := fields;
    idx.weights := ARRAY(SELECT DISTINCT value::real FROM jsonb_each(fields) ORDER BY 1);
    IF cardinality(idx.weights) > 4 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'fields may have at most four different weights';
    END IF;
    RETURN idx;
END $$;

-- Refuses unless both the caller and the schema's owner can read the whole of the table.
CREATE OR REPLACE FUNCTION pgconsole.search_require_source(idx pgconsole.search_indexes) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    fault text;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class WHERE oid = idx.source AND relkind IN ('r', 'p') AND relpersistence = 'p') THEN
        RAISE invalid_parameter_value USING MESSAGE = format('index %L needs an ordinary logged table, and %s is not one', idx.name, idx.source);
    END IF;
    IF EXISTS (SELECT FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhrelid
               WHERE idx.source IN (i.inhparent, i.inhrelid) AND NOT c.relispartition) THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s uses inheritance, which an index cannot follow', idx.source);
    END IF;
    SELECT wanted INTO fault FROM unnest(idx.columns) wanted
    WHERE NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = idx.source AND attname = wanted AND attnum > 0);
    IF FOUND THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s has no column %L', idx.source, fault),
            HINT = 'choose from ' || (SELECT string_agg(attname, ', ' ORDER BY attnum) FROM pg_attribute
                                      WHERE attrelid = idx.source AND attnum > 0 AND NOT attisdropped);
    END IF;
    IF cardinality(idx.columns) > 50 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'an index may copy at most 50 columns';
    END IF;
    IF NOT EXISTS (
        SELECT FROM pg_index i JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[0]
            JOIN pg_opclass o ON o.oid = i.indclass[0] AND o.opcnamespace = 'pg_catalog'::regnamespace AND o.opcname <> 'array_ops'
        WHERE i.indrelid = idx.source AND a.attname = idx.key AND a.attnotnull
            AND i.indisunique AND i.indimmediate AND i.indisvalid AND i.indnkeyatts = 1 AND i.indpred IS NULL
    ) THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%I does not identify the rows of %s', idx.key, idx.source),
            HINT = 'the key must be a NOT NULL column of a built-in type, with a unique index of its own that is not deferrable';
    END IF;
    fault := coalesce(pgconsole.search_refusal(idx, pgconsole.search_caller()), pgconsole.search_refusal(idx, current_user));
    IF fault IS NOT NULL THEN
        RAISE insufficient_privilege USING MESSAGE = fault,
            HINT = format('both you and the owner of pgconsole, %I, must be able to read every row', current_user);
    END IF;
    -- The backfill needs UPDATE to lock rows.
    IF NOT (has_table_privilege(idx.source, 'TRIGGER') AND has_any_column_privilege(idx.source, 'UPDATE')) THEN
        RAISE insufficient_privilege USING MESSAGE = format('the owner of pgconsole cannot follow %s', idx.source),
            HINT = format('GRANT SELECT, UPDATE, TRIGGER ON %s TO %I', idx.source, current_user);
    END IF;
END $$;

-- Stores a definition and makes its tables and triggers.
CREATE OR REPLACE FUNCTION pgconsole.search_build(idx pgconsole.search_indexes) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF idx.source IS NOT NULL THEN
        PERFORM pgconsole.search_require_source(idx);
    END IF;
    INSERT INTO pgconsole.search_indexes (name, spare, language, fields, weights, source, key, columns, filling)
    VALUES (idx.name, idx.spare, idx.language, idx.fields, idx.weights, idx.source, idx.key, idx.columns, idx.source IS NOT NULL)
    RETURNING * INTO idx;
    -- Documents stay uncompressed while they fit in a page, since ranking reads them by the thousand.
    EXECUTE format($sql$
        CREATE TABLE %1$s (LIKE pgconsole.search_documents INCLUDING ALL) WITH (toast_tuple_target = 8160);
        CREATE TABLE %2$s (LIKE pgconsole.search_tokens INCLUDING ALL) WITH (fillfactor = 80);
        CREATE TABLE %3$s (LIKE pgconsole.search_words INCLUDING ALL);
        CREATE TABLE %4$s (LIKE pgconsole.search_changes INCLUDING ALL);
        ALTER TABLE %1$s ALTER fields SET STATISTICS 0, ALTER vector SET STATISTICS 20, ALTER id SET STATISTICS 20,
            ALTER length SET STATISTICS 0, ALTER truncated SET STATISTICS 0;
        CREATE TRIGGER count_inserts AFTER INSERT ON %1$s REFERENCING NEW TABLE new_rows
            EXECUTE FUNCTION pgconsole.search_count_changes(%4$L);
        CREATE TRIGGER count_updates AFTER UPDATE ON %1$s REFERENCING OLD TABLE old_rows NEW TABLE new_rows
            EXECUTE FUNCTION pgconsole.search_count_changes(%4$L);
        CREATE TRIGGER count_deletes AFTER DELETE ON %1$s REFERENCING OLD TABLE old_rows
            EXECUTE FUNCTION pgconsole.search_count_changes(%4$L)
        $sql$, VARIADIC pgconsole.search_tables(idx));
    IF idx.source IS NOT NULL THEN
        PERFORM pgconsole.search_create_triggers(idx);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.search_demolish(idx pgconsole.search_indexes) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(pgconsole.search_lock_key(idx.name));
    -- The table first, as its writers do.
    IF has_table_privilege(idx.source, 'UPDATE') THEN
        EXECUTE format('LOCK TABLE %s', idx.source);
    END IF;
    EXECUTE format('DROP TABLE IF EXISTS %s CASCADE', array_to_string(pgconsole.search_tables(idx), ', '));
    DELETE FROM pgconsole.search_indexes WHERE id = idx.id;
END $$;

-- Whether an index of that name exists. If not, nobody else can make one until this transaction ends.
CREATE OR REPLACE FUNCTION pgconsole.search_exists(index text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pgconsole.search_indexes WHERE name = index) THEN
        PERFORM pg_advisory_xact_lock(hashtextextended('pgconsole.search_create ' || index, 0));
    END IF;
    RETURN EXISTS (SELECT FROM pgconsole.search_indexes WHERE name = index);
END $$;

-- An index for stored documents. False if it was there already.
CREATE OR REPLACE FUNCTION pgconsole.search_create(index text, language text DEFAULT NULL, fields jsonb DEFAULT NULL)
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted pgconsole.search_indexes :=
        pgconsole.search_define(index, coalesce(language, 'english'), coalesce(fields, '{"title": 2, "*": 1}'));
    idx pgconsole.search_indexes;
BEGIN
    IF NOT pgconsole.search_exists(index) THEN
        PERFORM pgconsole.search_build(wanted);
        RETURN true;
    END IF;
    idx := pgconsole.search_open_stored(index);
    IF language IS NOT NULL AND wanted.language <> idx.language OR fields <> idx.fields THEN
        RAISE invalid_parameter_value USING HINT = 'rebuild it to change them',
            MESSAGE = format('index %L exists with language %s and fields %s', index, idx.language, idx.fields);
    END IF;
    RETURN false;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.search_columns(key text, fields jsonb, filters text[]) RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(SELECT key UNION SELECT jsonb_object_keys(fields) UNION SELECT unnest(filters) ORDER BY 1)
$$;

-- An index that follows a table from now on; search_backfill adds the rows that are there. `key` defaults to
-- the primary key, and `filters` names further columns to filter by. False if the same index was there already.
CREATE OR REPLACE FUNCTION pgconsole.search_attach(
    index text, source regclass, fields jsonb, key text DEFAULT NULL, filters text[] DEFAULT NULL, language text DEFAULT NULL)
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '500ms' AS $$
DECLARE
    wanted pgconsole.search_indexes := pgconsole.search_define(index, coalesce(language, 'english'), fields);
    idx pgconsole.search_indexes;
BEGIN
    wanted.source := source;
    wanted.key := coalesce(key, (
        SELECT a.attname FROM pg_index i JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[0]
        WHERE i.indrelid = source AND i.indisprimary AND i.indnkeyatts = 1));
    IF wanted.key IS NULL OR source IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s is not a table with a primary key of one column', source),
            HINT = 'name a unique NOT NULL column as the key';
    END IF;
    wanted.columns := pgconsole.search_columns(wanted.key, fields, filters);
    IF NOT has_table_privilege(pgconsole.search_caller(), source, 'TRIGGER') THEN
        RAISE insufficient_privilege USING HINT = 'attach it as the table''s owner',
            MESSAGE = format('role %I may not put triggers on %s', pgconsole.search_caller(), source);
    END IF;
    IF NOT pgconsole.search_exists(index) THEN
        PERFORM pgconsole.search_build(wanted);
        RETURN true;
    END IF;
    idx := pgconsole.search_open(index);
    IF (idx.source, idx.key, idx.columns, idx.fields, idx.language)
        IS DISTINCT FROM (source, wanted.key, wanted.columns, fields, wanted.language) THEN
        RAISE invalid_parameter_value USING MESSAGE = format('index %L exists with another definition', index),
            HINT = 'rebuild it, drop it, or choose another name';
    END IF;
    RETURN false;
END $$;

-- Starts filling a replacement beside the index, with any changes given. Follow with search_backfill and
-- search_finish. An interrupted rebuild with the same definition goes on where it stopped.
CREATE OR REPLACE FUNCTION pgconsole.search_rebuild(
    index text, language text DEFAULT NULL, fields jsonb DEFAULT NULL, filters text[] DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '500ms' AS $$
DECLARE
    idx pgconsole.search_indexes := pgconsole.search_open(index);
    wanted pgconsole.search_indexes :=
        pgconsole.search_define(index, coalesce(language, idx.language), coalesce(fields, idx.fields));
    earlier pgconsole.search_indexes;
BEGIN
    wanted.spare := true;
    wanted.source := coalesce(idx.source, pgconsole.search_table(idx, 'documents')::regclass);
    wanted.key := coalesce(idx.key, 'id');
    IF idx.source IS NOT NULL THEN
        wanted.columns := pgconsole.search_columns(idx.key, wanted.fields,
            coalesce(filters, ARRAY(SELECT c FROM unnest(idx.columns) c WHERE NOT idx.fields ? c)));
    END IF;
    SELECT * INTO earlier FROM pgconsole.search_indexes i WHERE i.name = index AND i.spare;
    IF FOUND THEN
        IF (earlier.language, earlier.fields, earlier.columns) IS NOT DISTINCT FROM (wanted.language, wanted.fields, wanted.columns)
            AND pgconsole.search_counts(earlier, '{~missed}') = '{}' THEN
            RETURN;
        END IF;
        PERFORM pgconsole.search_demolish(earlier);
    END IF;
    PERFORM pgconsole.search_build(wanted);
END $$;

-- Folds the statistics of a backfill, apart from its batches so that no row of the table stays locked meanwhile.
CREATE OR REPLACE FUNCTION pgconsole.search_tidy(index text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgconsole.search_open(index);
    PERFORM pgconsole.search_settle(i, 1e12::bigint) FROM pgconsole.search_indexes i WHERE i.name = index;
END $$;

-- Puts a filled replacement in its index's place, if there is one. Returns the number of documents.
CREATE OR REPLACE FUNCTION pgconsole.search_finish(index text) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '500ms' AS $$
DECLARE
    idx pgconsole.search_indexes := pgconsole.search_open(index);
    replacement pgconsole.search_indexes;
BEGIN
    SELECT * INTO replacement FROM pgconsole.search_indexes i WHERE i.name = index AND i.spare AND NOT i.filling FOR UPDATE;
    IF FOUND THEN
        PERFORM pgconsole.search_demolish(idx);
        UPDATE pgconsole.search_indexes i SET spare = false, source = idx.source, key = idx.key WHERE i.id = replacement.id
        RETURNING * INTO idx;
    END IF;
    RETURN coalesce((pgconsole.search_counts(idx, '{~documents}') -> '~documents')::bigint, 0);
END $$;

-- Removes the index with its stored documents. A table that it followed is left as it was before.
CREATE OR REPLACE FUNCTION pgconsole.search_drop(index text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '500ms' AS $$
BEGIN
    -- The schema's owner may drop even an index that it can no longer read.
    IF NOT (pg_has_role(pgconsole.search_caller(), current_user, 'USAGE')
            AND EXISTS (SELECT FROM pgconsole.search_indexes WHERE name = index)) THEN
        PERFORM pgconsole.search_open(index);
    END IF;
    PERFORM pg_advisory_xact_lock(pgconsole.search_lock_key(index));
    PERFORM pgconsole.search_demolish(i) FROM (SELECT i FROM pgconsole.search_indexes i WHERE name = index ORDER BY spare DESC) s;
    DELETE FROM pgconsole.search_samples s WHERE s.index = search_drop.index;
END $$;

-- search_drop for an index that follows a table, so that a slip cannot delete stored documents.
CREATE OR REPLACE FUNCTION pgconsole.search_detach(index text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pgconsole.search_indexes WHERE name = index AND source IS NULL) THEN
        RAISE invalid_parameter_value USING MESSAGE = format('index %L stores its own documents and follows no table', index),
            HINT = 'drop it to delete them';
    END IF;
    PERFORM pgconsole.search_drop(index);
END $$;

-- `documents` is NULL for a caller who may not use the index, and while it is being truncated or replaced.
CREATE OR REPLACE FUNCTION pgconsole.search_list()
RETURNS TABLE (name text, language text, fields jsonb, source text, key text, filters text[], state text,
               documents bigint, bytes bigint, problem text)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    idx pgconsole.search_indexes;
    totals jsonb;
BEGIN
    FOR idx IN SELECT * FROM pgconsole.search_indexes i WHERE NOT i.spare ORDER BY i.name LOOP
        SELECT idx.name, idx.language, idx.fields,
            CASE WHEN idx.source::text = idx.source::oid::text THEN '(dropped)' ELSE idx.source::text END, idx.key,
            ARRAY(SELECT c FROM unnest(idx.columns) c WHERE NOT idx.fields ? c AND c <> idx.key),
            CASE WHEN EXISTS (SELECT FROM pgconsole.search_indexes i WHERE i.name = idx.name AND i.spare) THEN 'rebuilding'
                 WHEN idx.filling THEN 'filling' ELSE 'ready' END, NULL, NULL
        INTO name, language, fields, source, key, filters, state, documents, bytes;
        problem := pgconsole.search_obstacle(idx);
        IF pg_try_advisory_xact_lock_shared(pgconsole.search_lock_key(idx.name)) THEN
            CONTINUE WHEN to_regclass(pgconsole.search_table(idx, 'documents')) IS NULL;
            bytes := (SELECT sum(pg_total_relation_size(t::regclass)) FROM unnest(pgconsole.search_tables(idx)) t);
            totals := pgconsole.search_counts(idx, '{~documents,~missed}');
            IF pgconsole.search_refusal(idx, pgconsole.search_caller()) IS NULL THEN
                documents := coalesce((totals -> '~documents')::bigint, 0);
            END IF;
            problem := coalesce(problem, CASE WHEN totals ? '~missed' THEN 'it missed changes to its table; rebuild it' END);
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;
