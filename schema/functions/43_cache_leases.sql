-- Computing a value once. The caller that gets a key's lease computes, and the others wait for the value.
--
-- A lease that runs out passes on unchanged, so that whichever of the two callers finishes first may fill
-- the key. Only a new value or a delete ends it.
--
-- Neither claiming nor filling waits long for a transaction that is changing the key. It may be the
-- caller's own, and what is computed meanwhile is out of date when it commits.

-- outcome is 'hit' (with the value), 'compute' (with the lease), 'wait' (somebody else is computing) or
-- 'changing' (an open transaction holds the key: compute, and store nothing).
CREATE OR REPLACE FUNCTION pgconsole.cache_claim(
    key text, duration interval DEFAULT '30 seconds',
    OUT outcome text, OUT lease uuid, OUT document json, OUT bytes bytea
) LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '500ms' AS $$
DECLARE
    entry pgconsole.cache_entries;
BEGIN
    PERFORM pgconsole.cache_hold(ARRAY[key]);
    SELECT * INTO entry FROM pgconsole.cache_entries e WHERE e.key = cache_claim.key;
    IF pgconsole.cache_is_live(entry.size, entry.expires_at) THEN
        SELECT 'hit', entry.document, entry.bytes INTO outcome, document, bytes;
    ELSIF entry.leased_until > clock_timestamp() THEN
        outcome := 'wait';
    ELSE
        SELECT 'compute', coalesce(entry.lease, gen_random_uuid()) INTO outcome, lease;
        UPDATE pgconsole.cache_entries e
        SET document = NULL, bytes = NULL, lease = cache_claim.lease, leased_until = pgconsole.cache_expiry(duration),
            expires_at = pgconsole.cache_lease_forgotten(duration)
        WHERE e.key = cache_claim.key;
    END IF;
EXCEPTION WHEN lock_not_available THEN
    outcome := 'changing';
END $$;

-- When the sweep may delete the placeholder of a lease that lasts this much longer.
CREATE OR REPLACE FUNCTION pgconsole.cache_lease_forgotten(duration interval) RETURNS timestamptz
LANGUAGE sql AS $$
    SELECT pgconsole.cache_expiry(duration) + interval '10 minutes'
$$;

-- Makes a lease last for `duration` from now; 0 hands it to the next caller.
CREATE OR REPLACE FUNCTION pgconsole.cache_renew(key text, lease uuid, duration interval) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '100ms' AS $$
BEGIN
    UPDATE pgconsole.cache_entries e
    SET leased_until = pgconsole.cache_expiry(duration), expires_at = pgconsole.cache_lease_forgotten(duration)
    WHERE e.key = cache_renew.key AND e.lease = cache_renew.lease;
    RETURN FOUND;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;

-- Stores a computed value, unless the key was set or deleted since the claim.
CREATE OR REPLACE FUNCTION pgconsole.cache_fill(key text, lease uuid, document json, bytes bytea, ttl interval)
RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '500ms' AS $$
BEGIN
    PERFORM FROM pgconsole.cache_entries e WHERE e.key = cache_fill.key AND e.lease = cache_fill.lease FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM pgconsole.cache_store(ARRAY[key], ARRAY[document], ARRAY[bytes], ARRAY[ttl]);
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;
