-- Everything in SQL text that could be a name, and whether it could be a call: f(x), or x.f. Strings and comments
-- count too, since a function's body may EXECUTE a string, and no way of quoting can then hide a name.
CREATE OR REPLACE FUNCTION pgconsole.names_in(source text) RETURNS TABLE (word name, called boolean)
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT lower(m[2] COLLATE "C")::name, m[1] IS NOT NULL OR m[3] IS NOT NULL OR (SELECT source ~ E'\\.\\s*(/\\*|--)')
    FROM regexp_matches(source, E'(\\.\\s*)?((?:[\\w$]|[^\\x01-\\x7f])+)(\\s*(?:\\(|/\\*|--))?', 'g') m
    UNION
    SELECT replace(quoted, E'\x01', '"')::name, true
    FROM string_to_table(replace(source, '""', E'\x01'), '"') quoted
    WHERE strpos(source, '"') > 0
$$;

-- The definitions that SQL text may bring into play, other than functions' bodies, as more SQL text.
CREATE OR REPLACE FUNCTION pgconsole.definitions_behind(source text, names name[], functions oid[]) RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    -- Objects numbered below 16384 came with PostgreSQL.
    SELECT pg_get_viewdef(c.oid) FROM pg_class c WHERE c.relname = ANY (names) AND c.relkind = 'v' AND c.oid >= 16384
    UNION
    SELECT pg_get_expr(y.polqual, y.polrelid) FROM pg_class c JOIN pg_policy y ON y.polrelid = c.oid
    WHERE c.relname = ANY (names) AND c.relrowsecurity
    UNION
    SELECT pg_get_expr(p.proargdefaults, 0) FROM pg_proc p WHERE p.oid = ANY (functions) AND p.oid >= 16384
    UNION
    SELECT concat_ws('() ', a.aggtransfn, a.aggfinalfn, a.aggcombinefn, a.aggmtransfn, a.aggminvtransfn, a.aggmfinalfn, '')
    FROM pg_proc p JOIN pg_aggregate a ON a.aggfnoid = p.oid WHERE p.oid = ANY (functions) AND p.oid >= 16384
    UNION
    SELECT o.oprcode || '()' FROM pg_operator o WHERE o.oid >= 16384 AND strpos(source, o.oprname) > 0
    UNION
    SELECT k.castfunc::regproc || '()' FROM pg_cast k JOIN pg_type t ON t.oid IN (k.castsource, k.casttarget)
    WHERE t.typname = ANY (names) AND t.oid >= 16384
    UNION
    SELECT concat(t.typbasetype::regtype, ' ', pg_get_constraintdef(k.oid))
    FROM pg_type t LEFT JOIN pg_constraint k ON k.contypid = t.oid WHERE t.typname = ANY (names) AND t.typtype = 'd'
$$;

-- The volatile functions that a statement may call. A read-only transaction does not stop those that act outside the
-- tables, such as pg_terminate_backend, and a plan does not print every expression. So this follows names through
-- the catalog, and errs towards finding too much.
-- The planner itself runs functions that are declared STABLE or IMMUTABLE. Where one of them leads to a function that
-- acts on the server, `hidden_in` names it.
CREATE OR REPLACE FUNCTION pgconsole.side_effects(statement text, schemas name[] DEFAULT current_schemas(true))
RETURNS TABLE (function text, hidden_in text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    -- Volatile only in that their answer varies, or their effect ends with the connection.
    harmless CONSTANT text := '^(random(_normal)?|setseed|array_(sample|shuffle)|gen_random_(uuid|bytes)|uuidv[47]|'
        'uuid_generate_v(1|1mc|4)|clock_timestamp|timeofday|current_query|set_config|system|bernoulli|'
        'pg_sleep(_for|_until)?|pg_(relation|total_relation|table|indexes|database|tablespace)_size|'
        'pg_(lock_status|blocking_pids|is_in_recovery|prepared_xact|sequence_last_value|notification_queue_usage|'
        'partition_(tree|ancestors)|current_wal_(insert_|flush_)?lsn|last_wal_(receive|replay)_lsn|'
        'last_xact_replay_timestamp|stat_get_[[:word:]]+|stat_statements(_info)?))$';
    acts_on_server CONSTANT text := '^(dblink[[:word:]]*|lo_(export|import|create|creat|unlink|put|from_bytea)|'
        'pg_((terminate|cancel)_backend|reload_conf|rotate_logfile|promote|switch_wal|stat_[[:word:]]*reset[[:word:]]*|file_[[:word:]]+|'
        '(create|drop|copy|backup|logical|replication|wal_replay)_[[:word:]]+))$';
    sources text[] := ARRAY[statement];
    wrappers text[] := ARRAY[NULL];
    seen text[] := '{}';
    done integer := 0;
    names name[];
    calls name[];
    functions oid[];
    next record;
BEGIN
    WHILE done < cardinality(sources) LOOP
        done := done + 1;
        SELECT array_agg(n.word), array_agg(n.word) FILTER (WHERE n.called) INTO names, calls
        FROM pgconsole.names_in(sources[done]) n;

        -- A function counts once its schema is on the search path or has been named, so that a column may share its name.
        schemas := ARRAY(SELECT n.nspname FROM pg_namespace n WHERE n.nspname = ANY (schemas || names));
        functions := ARRAY(
            SELECT p.oid FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
            WHERE p.proname = ANY (calls) AND n.nspname = ANY (schemas));

        RETURN QUERY
        SELECT DISTINCT p.proname::text, CASE WHEN p.proname ~ acts_on_server THEN wrappers[done] END
        FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
        WHERE p.oid = ANY (functions) AND p.provolatile = 'v'
            AND NOT (p.proname ~ harmless AND (p.oid < 16384 OR l.lanname = 'c'));

        FOR next IN
            SELECT concat_ws(' ', p.proconfig, pg_get_function_sqlbody(p.oid), p.prosrc) AS source,
                coalesce(wrappers[done], CASE WHEN p.provolatile <> 'v' THEN p.proname::text END) AS wrapper
            FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
            WHERE p.oid = ANY (functions) AND p.oid >= 16384 AND l.lanname <> 'c'
            UNION ALL
            SELECT d, wrappers[done] FROM pgconsole.definitions_behind(sources[done], names, functions) d WHERE d IS NOT NULL
        LOOP
            CONTINUE WHEN concat(next.wrapper IS NULL, next.source) = ANY (seen);
            seen := seen || concat(next.wrapper IS NULL, next.source);
            sources := sources || next.source;
            wrappers := wrappers || next.wrapper;
        END LOOP;
    END LOOP;
END $$;
