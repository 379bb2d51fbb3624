-- What a key is, what the limiter accepts, and how a key's hits are counted.

-- Not now(), which stands still inside a transaction.
CREATE OR REPLACE FUNCTION pgconsole.limit_clock() RETURNS float8
LANGUAGE sql VOLATILE AS $$
    SELECT date_part('epoch', clock_timestamp())
$$;

-- The address or network that the text spells, as the limiter counts it, or NULL.
-- An IPv6 customer holds a whole /64, and an IPv4-mapped address is its IPv4 address.
CREATE OR REPLACE FUNCTION pgconsole.limit_network(written text) RETURNS inet
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    address inet;
BEGIN
    -- The usual case, spared the subtransaction.
    IF written ~ E'^(?:(?:25[0-5]|2[0-4][0-9]|1?[0-9]?[0-9])\\.){3}(?:25[0-5]|2[0-4][0-9]|1?[0-9]?[0-9])$' THEN
        RETURN written::inet;
    ELSIF written !~ E'^(?:[0-9]+(?:\\.[0-9]+){3}|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*(?:%[\\w.-]+)?)(?:/[0-9]+)?$' THEN
        RETURN NULL;
    END IF;
    BEGIN
        address := regexp_replace(written, '%[^/]*', '')::inet;
    EXCEPTION WHEN invalid_text_representation THEN
        RETURN NULL;
    END;
    IF family(address) = 4 THEN
        RETURN network(address);
    ELSIF address <<= '::ffff:0:0/96' THEN
        RETURN network(set_masklen(inet '0.0.0.0' + (address - inet '::ffff:0:0'), masklen(address) - 96));
    END IF;
    RETURN network(set_masklen(address, least(masklen(address), 64)));
END $$;

-- The one spelling under which a key is counted.
CREATE OR REPLACE FUNCTION pgconsole.limit_key(key text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN key LIKE '%:%:%' THEN coalesce(abbrev(pgconsole.limit_network(key)), key) ELSE key END
$$;

-- Each of these returns its first argument, once checked.
CREATE OR REPLACE FUNCTION pgconsole.limit_checked_name(name text, kind text, longest integer) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF octet_length(name) BETWEEN 1 AND longest THEN
        RETURN name;
    END IF;
    RAISE invalid_parameter_value USING
        MESSAGE = format('a %s takes 1 to %s bytes, not %s', kind, longest, coalesce(octet_length(name), 0));
END $$;

CREATE OR REPLACE FUNCTION pgconsole.limit_checked_quota(quota integer, period interval) RETURNS integer
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF quota BETWEEN 1 AND 1000000000 AND period BETWEEN '1 ms' AND '366 days' THEN
        RETURN quota;
    END IF;
    RAISE invalid_parameter_value USING
        MESSAGE = format('a rate allows 1 to 1,000,000,000 hits in 1 ms to 366 days, not %L in %L', quota, period);
END $$;

-- A row that holds nothing yet but the identity of a key under a limit.
CREATE OR REPLACE FUNCTION pgconsole.limit_identify(
    key text, quota integer, period interval, cost integer, policy text, algorithm text, burst integer
) RETURNS pgconsole.limit_keys
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    k pgconsole.limit_keys;
BEGIN
    k.key := pgconsole.limit_checked_name(key, 'key', 1000);
    k.key := pgconsole.limit_key(key);
    k.policy := pgconsole.limit_checked_name(policy, 'policy', 200);
    k.quota := pgconsole.limit_checked_quota(quota, period);
    k.period := period;
    k.burst := coalesce(burst, quota);
    k.algorithm := algorithm;
    IF (algorithm = ANY ('{token_bucket,fixed_window,sliding_window,sliding_counter}')) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = format('there is no algorithm %L', algorithm),
            HINT = 'choose from token_bucket, fixed_window, sliding_window, sliding_counter';
    ELSIF burst <> quota AND (burst NOT BETWEEN 1 AND 1000000000 OR algorithm <> 'token_bucket') THEN
        RAISE invalid_parameter_value USING MESSAGE = 'burst is from 1 to 1,000,000,000, and only for a token bucket';
    ELSIF cost BETWEEN 1 AND k.burst THEN
        RETURN k;
    ELSIF cost > k.burst THEN
        RAISE invalid_parameter_value USING MESSAGE = format('a cost of %s can never pass a limit of %s', cost, k.burst);
    END IF;
    RAISE invalid_parameter_value USING MESSAGE = 'cost must be at least 1', HINT = 'peek looks without counting';
END $$;

-- A row's counts for five minutes, latest first, as they look from `minute`.
CREATE OR REPLACE FUNCTION pgconsole.limit_by_minute(total bigint, past bigint[], counted_in integer, minute integer)
RETURNS bigint[] LANGUAGE sql IMMUTABLE AS $$
    SELECT (('{0,0,0,0,0}'::bigint[])[1 : minute - counted_in]
        || coalesce(total - (past[1] + past[2] + past[3] + past[4]), total) || coalesce(past, '{0,0,0,0}'))[1:5]
$$;

-- Their sum, without building them.
CREATE OR REPLACE FUNCTION pgconsole.limit_recent(total bigint, past bigint[], counted_in integer, minute integer)
RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN counted_in <= minute - 5 THEN 0
        WHEN counted_in >= minute OR past IS NULL THEN total
        WHEN counted_in = minute - 1 THEN total - past[4]
        WHEN counted_in = minute - 2 THEN total - past[4] - past[3]
        WHEN counted_in = minute - 3 THEN total - past[4] - past[3] - past[2]
        ELSE total - past[4] - past[3] - past[2] - past[1]
    END
$$;

CREATE OR REPLACE FUNCTION pgconsole.limit_turn_minute(k pgconsole.limit_keys, minute integer)
RETURNS pgconsole.limit_keys LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    was pgconsole.limit_keys := k;
BEGIN
    k.minute := minute;
    k.heat := 0;
    k.hits := 0;
    k.denied := 0;
    k.past_hits := NULL;
    k.past_denied := NULL;
    IF was.minute BETWEEN minute - 4 AND minute THEN
        k.hits := pgconsole.limit_recent(was.hits, was.past_hits, was.minute, minute);
        k.past_hits := (pgconsole.limit_by_minute(was.hits, was.past_hits, was.minute, minute))[2:];
        IF was.denied > 0 THEN
            k.denied := pgconsole.limit_recent(was.denied, was.past_denied, was.minute, minute);
            k.past_denied := (pgconsole.limit_by_minute(was.denied, was.past_denied, was.minute, minute))[2:];
        END IF;
    END IF;
    RETURN k;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.limit_heat(heat bigint, hits bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN hits <= heat THEN heat ELSE hits + hits / 2 END
$$;
