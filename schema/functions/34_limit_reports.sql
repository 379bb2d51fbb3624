-- Who is hitting the limiter. "The last five minutes" are this minute and the four before it.

-- `search` is a network, or text that the key or the policy holds.
CREATE OR REPLACE FUNCTION pgconsole.limit_matches(k pgconsole.limit_keys, policy text, search text, network inet)
RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT (policy IS NULL OR k.policy = policy) AND CASE
        WHEN search IS NULL THEN true
        WHEN network IS NOT NULL AND search ~ '[/:]' THEN k.address <<= network
        ELSE strpos(lower(k.key), lower(search COLLATE "C")) > 0 OR strpos(lower(k.policy), lower(search COLLATE "C")) > 0
    END
$$;

-- The busiest keys. The counts are exact. The ranking is too, unless over a thousand more keys than were
-- asked for were last seen in one minute, each with at least two thirds of the hits of the last row.
CREATE OR REPLACE FUNCTION pgconsole.limit_top(most integer DEFAULT 20, of_policy text DEFAULT NULL, search text DEFAULT NULL)
RETURNS TABLE (
    key text, policy text, hits bigint, denied bigint, remaining integer, capacity integer, quota integer,
    period float8, algorithm text, rule text, trend bigint[], id bigint
) LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    t float8 := pgconsole.limit_clock();
    this_minute integer := floor(t / 60);
    network inet := pgconsole.limit_network(search);
    k pgconsole.limit_keys;
BEGIN
    IF (most BETWEEN 0 AND 10000) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = format('limit must be from 0 to 10000, not %s', most);
    END IF;
    FOR k IN
        SELECT c.* FROM generate_series(this_minute - 4, this_minute + 1) m, LATERAL (
            SELECT * FROM pgconsole.limit_keys s
            WHERE s.minute = m AND pgconsole.limit_matches(s, of_policy, search, network)
            ORDER BY s.heat DESC LIMIT most + 1000
        ) c
        ORDER BY pgconsole.limit_recent(c.hits, c.past_hits, c.minute, this_minute) DESC, c.key, c.policy, c.period, c.quota
        LIMIT most
    LOOP
        hits := pgconsole.limit_recent(k.hits, k.past_hits, k.minute, this_minute);
        denied := pgconsole.limit_recent(k.denied, k.past_denied, k.minute, this_minute);
        trend := pgconsole.limit_by_minute(k.hits, k.past_hits, k.minute, this_minute);
        trend := ARRAY[trend[5], trend[4], trend[3], trend[2], trend[1]];
        k := pgconsole.limit_renewed(k, t, NULL);
        id := hashtextextended((k.key, k.policy, date_part('epoch', k.period), k.quota, k.burst, k.algorithm)::text, 0);
        key := k.key;
        policy := k.policy;
        remaining := pgconsole.limit_remaining(k);
        capacity := k.capacity;
        quota := k.allowance;
        period := k.span;
        algorithm := k.algorithm;
        rule := k.rule;
        RETURN NEXT;
    END LOOP;
END $$;

-- The busiest /24 and /48 networks. It reads every active key, since an attack may use each address only once.
CREATE OR REPLACE FUNCTION pgconsole.limit_top_subnets(
    most integer DEFAULT 20, of_policy text DEFAULT NULL, search text DEFAULT NULL
) RETURNS TABLE (subnet text, keys bigint, hits bigint, denied bigint, rule text)
LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan SET jit = off SET work_mem = '32MB' AS $$
DECLARE
    t float8 := pgconsole.limit_clock();
    this_minute integer := floor(t / 60);
    network inet := pgconsole.limit_network(search);
BEGIN
    RETURN QUERY
    SELECT b.subnet::text, b.keys, b.hits, b.denied, (
        SELECT r.action FROM pgconsole.limit_rules r
        WHERE r.network >>= b.subnet AND (r.expires_at IS NULL OR r.expires_at > to_timestamp(t))
            AND (r.policy IS NULL OR r.policy = of_policy)
        ORDER BY masklen(r.network) DESC, r.policy LIMIT 1
    )
    FROM (
        SELECT network(set_masklen(k.address, CASE family(k.address) WHEN 4 THEN 24 ELSE 48 END)) AS subnet,
            count(*) AS keys,
            sum(pgconsole.limit_recent(k.hits, k.past_hits, k.minute, this_minute))::bigint AS hits,
            sum(pgconsole.limit_recent(k.denied, k.past_denied, k.minute, this_minute))::bigint AS denied
        FROM pgconsole.limit_keys k
        WHERE k.minute > this_minute - 5 AND k.address IS NOT NULL AND pgconsole.limit_matches(k, of_policy, search, network)
        GROUP BY 1 ORDER BY 3 DESC, 1 LIMIT most
    ) b
    ORDER BY b.hits DESC, b.subnet;
END $$;

-- Policies whose traffic all comes from a few private addresses, as it does when the application is not told
-- to trust its proxy. `unix` is the middleware's key for a peer on a Unix socket.
CREATE OR REPLACE FUNCTION pgconsole.limit_proxy_suspects()
RETURNS TABLE (policy text, addresses text[], hits bigint, denied bigint) LANGUAGE sql AS $$
    SELECT t.policy, array_agg(DISTINCT t.key), sum(t.hits)::bigint, sum(t.denied)::bigint
    FROM pgconsole.limit_top(100) t, pgconsole.limit_network(t.key) address
    WHERE (address IS NOT NULL OR t.key = 'unix') AND t.rule IS DISTINCT FROM 'allow'
    GROUP BY t.policy
    HAVING sum(t.hits) >= 100 AND count(DISTINCT t.key) <= 4 AND bool_and(
        t.key = 'unix' OR address <<= ANY ('{10/8,172.16/12,192.168/16,127/8,100.64/10,::/64,fc00::/7,fe80::/10}'::cidr[])
    ) AND NOT EXISTS (SELECT FROM pgconsole.limit_top(5, t.policy) OFFSET 4)
    ORDER BY 3 DESC
$$;

-- One row for each finished minute that the sweep has rolled up, oldest first.
CREATE OR REPLACE FUNCTION pgconsole.limit_history(minutes integer DEFAULT 60)
RETURNS TABLE (minute timestamptz, hits bigint, denied bigint) LANGUAGE sql AS $$
    SELECT m.minute, coalesce(h.hits, 0), coalesce(h.denied, 0)
    FROM to_timestamp(floor(pgconsole.limit_clock() / 60) * 60) this_minute,
        generate_series(
            this_minute - least(minutes, 1440) * interval '1 minute',
            (SELECT max(l.minute) FROM pgconsole.limit_history l), interval '1 minute'
        ) m (minute)
    LEFT JOIN pgconsole.limit_history h ON h.minute = m.minute
    ORDER BY 1
$$;
