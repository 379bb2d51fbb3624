-- Takes the named lock until the transaction ends; false if it stayed taken for `timeout`. NULL waits for ever.
-- A transaction's lock, unlike a session's, means the same behind a pooler.
CREATE OR REPLACE FUNCTION pgconsole.lock(name text, timeout interval DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = 0 AS $$
DECLARE
    id bigint := hashtextextended('pgconsole.lock:' || name, 0);
BEGIN
    IF coalesce(octet_length(name), 0) NOT BETWEEN 1 AND 1024 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a lock''s name is 1 to 1,024 bytes long';
    END IF;
    IF timeout < interval '1 millisecond' THEN
        RETURN pg_try_advisory_xact_lock(id);
    END IF;
    PERFORM set_config('lock_timeout',
        least(coalesce(date_part('epoch', timeout) * 1000, 0), 2147483647)::integer::text, true);
    PERFORM pg_advisory_xact_lock(id);
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.publish(channel text, payload text DEFAULT '') RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF coalesce(octet_length(channel), 0) NOT BETWEEN 1 AND 63 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a channel''s name is 1 to 63 bytes long';
    ELSIF octet_length(payload) > 7999 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('the payload is %s bytes, and the limit is 7,999', octet_length(payload)),
            HINT = 'keep the data in a table and publish its id';
    END IF;
    PERFORM pg_notify(channel, payload);
END $$;
