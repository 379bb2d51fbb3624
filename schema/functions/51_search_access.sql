-- Finding an index, deciding who may use it, and reading its statistics.
--
-- An index holds a copy of its table's text, so no role is granted its tables. The entry points run as the
-- schema's owner and check the caller here.

CREATE OR REPLACE FUNCTION pgconsole.search_table(idx pgconsole.search_indexes, kind text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT 'pgconsole.search_' || kind || '_' || idx.id::text
$$;

CREATE OR REPLACE FUNCTION pgconsole.search_tables(idx pgconsole.search_indexes) RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT array_agg(pgconsole.search_table(idx, kind)) FROM unnest('{documents,tokens,words,changes}'::text[]) kind
$$;

-- Held shared by whoever uses the index's tables, and exclusively to drop or replace them.
CREATE OR REPLACE FUNCTION pgconsole.search_lock_key(name text) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT hashtextextended('pgconsole.search ' || name, 0)
$$;

-- current_user would name the schema's owner.
CREATE OR REPLACE FUNCTION pgconsole.search_caller() RETURNS name
LANGUAGE sql STABLE AS $$
    SELECT coalesce(nullif(current_setting('role'), 'none')::name, session_user)
$$;

-- Why the role may not see everything that the index holds, or NULL if it may.
CREATE OR REPLACE FUNCTION pgconsole.search_refusal(idx pgconsole.search_indexes, reader name) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF idx.columns IS NULL THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT CASE
            WHEN NOT has_schema_privilege(reader, c.relnamespace, 'USAGE')
                OR NOT has_table_privilege(reader, c.oid, 'SELECT') AND cardinality(idx.columns) > (
                    SELECT count(*) FROM pg_attribute a
                    WHERE a.attrelid = c.oid AND a.attname = ANY (idx.columns::name[])
                        AND has_column_privilege(reader, c.oid, a.attnum, 'SELECT'))
            THEN format('role %I may not read the indexed columns of %s (%s)',
                reader, idx.source, array_to_string(idx.columns, ', '))
            WHEN c.relrowsecurity AND NOT (r.rolsuper OR r.rolbypassrls)
                AND (c.relforcerowsecurity OR NOT pg_has_role(reader, c.relowner, 'USAGE'))
            THEN format('row-level security restricts role %I on %s', reader, idx.source)
        END
        FROM pg_class c, pg_roles r WHERE c.oid = idx.source AND r.rolname = reader);
END $$;

-- Why the index cannot follow its table at present, or NULL if it can.
CREATE OR REPLACE FUNCTION pgconsole.search_obstacle(idx pgconsole.search_indexes) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF idx.columns IS NULL THEN
        RETURN NULL;
    END IF;
    RETURN coalesce(
        (SELECT 'its table was dropped, or lost its triggers' FROM pgconsole.search_indexes WHERE id = idx.id AND NOT EXISTS (
            SELECT FROM pg_trigger WHERE tgrelid = idx.source AND tgname = ('pgconsole_search_' || idx.id || '_insert')::name)),
        (SELECT format('%s has no column %I any more', idx.source, wanted) FROM unnest(idx.columns) wanted
         WHERE NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = idx.source AND attname = wanted::name) LIMIT 1),
        pgconsole.search_refusal(idx, current_user));
END $$;

-- The serving index of that name, for a caller who may read it. It stays until the transaction ends.
CREATE OR REPLACE FUNCTION pgconsole.search_open(name text) RETURNS pgconsole.search_indexes
LANGUAGE plpgsql AS $$
DECLARE
    idx pgconsole.search_indexes;
    refusal text;
BEGIN
    PERFORM pg_advisory_xact_lock_shared(pgconsole.search_lock_key(name));
    SELECT * INTO idx FROM pgconsole.search_indexes i WHERE i.name = search_open.name AND NOT i.spare;
    IF NOT FOUND THEN
        RAISE no_data_found USING MESSAGE = format('there is no search index %L', name), HINT = coalesce(
            'choose from ' || (SELECT string_agg(i.name, ', ' ORDER BY i.name) FROM pgconsole.search_indexes i WHERE NOT i.spare),
            'make one with `pgconsole search load` or `pgconsole search attach`');
    END IF;
    IF to_regclass(pgconsole.search_table(idx, 'documents')) IS NULL THEN
        RAISE serialization_failure USING
            MESSAGE = format('search index %L was rebuilt or dropped after this transaction began', name);
    END IF;
    refusal := pgconsole.search_refusal(idx, pgconsole.search_caller());
    IF refusal IS NOT NULL THEN
        RAISE insufficient_privilege USING MESSAGE = refusal,
            HINT = format('index %L reveals every row, so only a role that may read them all can use it', name);
    END IF;
    RETURN idx;
END $$;

-- Every statement that a search runs on an index's tables goes through here and answers with one value.
-- search_explain collects their plans in a setting.
CREATE OR REPLACE FUNCTION pgconsole.search_run(purpose text, statement text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    plans text := current_setting('pgconsole.search_plans', true);
    plan json;
    answer jsonb;
BEGIN
    IF plans <> '' THEN
        EXECUTE 'EXPLAIN (ANALYZE, BUFFERS, VERBOSE, FORMAT JSON) ' || statement INTO plan;
        PERFORM set_config('pgconsole.search_plans', (plans::jsonb
            || jsonb_build_object('purpose', purpose, 'sql', statement, 'plan', plan::text))::text, true);
    END IF;
    EXECUTE statement INTO answer;
    RETURN answer;
END $$;

-- {token: count} for those of the tokens that occur, counting the changes that are not folded yet.
CREATE OR REPLACE FUNCTION pgconsole.search_counts(idx pgconsole.search_indexes, tokens text[]) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    RETURN pgconsole.search_run('count the documents that hold each word', format(
$sql$SELECT coalesce(jsonb_object_agg(token, count), '{}')
FROM (
    SELECT token, sum(count) AS count
    FROM (
        SELECT token, count FROM %1$s WHERE token = ANY (%3$L::text[])
        UNION ALL
        SELECT token, (counts -> token)::bigint
        FROM (SELECT counts || '{}' AS counts FROM %2$s WHERE id > 0 AND counts ?| %3$L::text[] OFFSET 0) unfolded,
            unnest(%3$L::text[]) token
    ) parts
    GROUP BY token HAVING sum(count) > 0
) totals$sql$,
        pgconsole.search_table(idx, 'tokens'), pgconsole.search_table(idx, 'changes'),
        ARRAY(SELECT DISTINCT unnest(tokens))));
END $$;
