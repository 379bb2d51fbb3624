-- CREATE OR REPLACE TRIGGER would block the table's writers on every init.
CREATE OR REPLACE PROCEDURE pgconsole.ensure_trigger(target regclass, name text, definition text)
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid = target AND tgname = name) THEN
        EXECUTE definition;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.setting(name text) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT s.value FROM pgconsole.settings s WHERE s.name = setting.name
$$;

-- Returns the value as stored.
CREATE OR REPLACE FUNCTION pgconsole.configure(name text, value text) RETURNS text
LANGUAGE plpgsql SET intervalstyle = postgres AS $$
DECLARE
    kind text := (SELECT s.kind FROM pgconsole.settings s WHERE s.name = configure.name);
    valid boolean;
BEGIN
    IF kind IS NULL THEN
        RAISE no_data_found USING MESSAGE = format('there is no setting %L', name),
            HINT = 'choose from ' || (SELECT string_agg(s.name, ', ' ORDER BY s.name) FROM pgconsole.settings s);
    END IF;
    BEGIN
        valid := CASE kind
            -- PostgreSQL would read a bare 30 as seconds, and a retention of that length deletes history.
            WHEN 'duration' THEN value::interval BETWEEN interval '0' AND interval '100 years'
                AND (value ~ '[[:alpha:]:]' OR value::interval = interval '0')
            WHEN 'size' THEN pg_size_bytes(value) >= 0
            WHEN 'number' THEN value::bigint >= 0
        END;
    EXCEPTION WHEN data_exception THEN
        valid := false;
    END;
    IF valid IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s takes a %s such as %s, not %L', name, kind,
            CASE kind WHEN 'duration' THEN '7 days' WHEN 'size' THEN '256MB' ELSE '1000' END, value);
    END IF;
    UPDATE pgconsole.settings s
    SET value = CASE s.kind WHEN 'duration' THEN configure.value::interval::text ELSE trim(configure.value) END
    WHERE s.name = configure.name
    RETURNING s.value INTO value;
    RETURN value;
END $$;

-- Adds an entry and returns its id. Given the id of the caller's own unfinished entry, updates that one.
CREATE OR REPLACE FUNCTION pgconsole.record_action(
    actor text, action text, arguments jsonb, count bigint, finished boolean, INOUT entry bigint
) LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE pgconsole.audit_log a SET count = record_action.count, finished = record_action.finished
    WHERE a.id = entry AND NOT a.finished AND a.role = session_user;
    IF NOT FOUND THEN
        INSERT INTO pgconsole.audit_log (actor, action, arguments, count, finished)
        VALUES (actor, action, arguments, count, finished) RETURNING id INTO entry;
    END IF;
END $$;

-- One batch of every part, or of the named one. `more` asks for another call.
-- With if_due, it passes over a part that was swept lately or is being swept now, so that any number of
-- processes may call it on a timer.
CREATE OR REPLACE FUNCTION pgconsole.sweep(part text DEFAULT NULL, if_due boolean DEFAULT false)
RETURNS TABLE (action text, count bigint, more boolean)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    chosen text;
    left_over boolean;
BEGIN
    -- After an outage, a sweep on a timer gives silent workers a last chance; one that was asked for does not.
    PERFORM set_config('pgconsole.background_sweep', if_due::text, true);
    FOR chosen IN SELECT p.name FROM pgconsole.sweep_parts p WHERE part IS NULL OR p.name = part ORDER BY 1 LOOP
        IF if_due THEN
            PERFORM FROM pgconsole.sweep_parts p
            WHERE p.name = chosen AND (p.unfinished OR p.swept_at + p.every <= clock_timestamp())
            FOR UPDATE SKIP LOCKED;
        ELSE
            PERFORM FROM pgconsole.sweep_parts p WHERE p.name = chosen FOR UPDATE;
        END IF;
        CONTINUE WHEN NOT FOUND;
        left_over := false;
        FOR action, count, more IN EXECUTE format('SELECT * FROM pgconsole.%I()', 'sweep_' || chosen) LOOP
            left_over := left_over OR more;
            RETURN NEXT;
        END LOOP;
        UPDATE pgconsole.sweep_parts p SET swept_at = clock_timestamp(), unfinished = left_over WHERE p.name = chosen;
    END LOOP;
END $$;
