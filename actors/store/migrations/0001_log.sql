-- The cluster's state and its log. The schema `troupe` is private; users read the views in `k8s`.
CREATE SCHEMA troupe;

-- The latest revision. Every commit holds this row's lock, so revisions are gapless and in commit order.
CREATE TABLE troupe.head (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    revision bigint NOT NULL
);
INSERT INTO troupe.head (revision) VALUES (0);

-- The last revision that compaction has removed. It stands apart so that compaction never waits for a commit.
CREATE TABLE troupe.horizon (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    revision bigint NOT NULL
);
INSERT INTO troupe.horizon (revision) VALUES (0);

-- Bodies are JSON as text: jsonb refuses \u0000, rewrites numbers, and would cost a parse for each write.
-- Rows that fit in a page are left uncompressed.
CREATE TABLE troupe.objects (
    api_group text COLLATE "C" NOT NULL,
    resource text COLLATE "C" NOT NULL,
    namespace text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    revision bigint NOT NULL,
    body text NOT NULL,
    PRIMARY KEY (api_group, resource, namespace, name)
) WITH (toast_tuple_target = 8160);

-- Every change after the horizon: the log that watches resume from, and the relay's outbox.
CREATE TABLE troupe.changes (
    revision bigint PRIMARY KEY,
    api_group text COLLATE "C" NOT NULL,
    resource text COLLATE "C" NOT NULL,
    namespace text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    body text,  -- NULL for a deletion
    previous_revision bigint,  -- NULL for a creation
    previous_body text,
    author text NOT NULL,
    at timestamptz NOT NULL,
    cause bigint,
    commit_id uuid  -- on the first change of each commit
) WITH (toast_tuple_target = 8160);
CREATE INDEX ON troupe.changes (commit_id) WHERE commit_id IS NOT NULL;

DO $$
BEGIN
    ALTER TABLE troupe.objects ALTER body SET COMPRESSION lz4;
    ALTER TABLE troupe.changes ALTER body SET COMPRESSION lz4, ALTER previous_body SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    NULL;  -- This Postgres was built without lz4, and its own compression will do.
END $$;

-- Values that only one object may hold, such as a ClusterIP.
CREATE TABLE troupe.claims (
    name text COLLATE "C" PRIMARY KEY
);

CREATE TABLE troupe.leases (
    name text COLLATE "C" PRIMARY KEY,
    holder text,
    epoch bigint NOT NULL,
    since bigint NOT NULL,  -- the head when this epoch began
    expires_at timestamptz NOT NULL
);

-- The authority's key and the like, sealed under a root key that the database never sees.
CREATE TABLE troupe.keys (
    name text COLLATE "C" PRIMARY KEY,
    sealed text NOT NULL
);

-- Carries out a batch of commits, of which none touches a key or claim that another writes.
-- They are thus independent, and each step can treat them all as one set.
--
-- `outcomes` has an entry for each commit: NULL if it was written now (its writes take the next revisions after
-- `began_at`, in the order given), its first revision if it had been written before, 0 for a conflict, -1 if fenced.
--
-- The steps are separate statements because each must see what committed while the lock was awaited. The planner is
-- kept to index lookups, because a plan made while the tables were empty is kept for the life of the connection.
CREATE FUNCTION troupe.commit_batch(
    -- One entry for each commit.
    commit_ids uuid[], fence_leases text[], fence_epochs bigint[],
    -- One entry for each key that is written or guarded. `key_commits` counts commits from 1.
    key_commits integer[], key_groups text[], key_resources text[], key_namespaces text[], key_names text[],
    key_revisions bigint[], key_written boolean[], key_bodies text[], key_authors text[], key_causes bigint[],
    -- One entry for each claim that is taken or released.
    claim_commits integer[], claim_names text[], claim_taken boolean[],
    OUT began_at bigint, OUT committed_at timestamptz, OUT outcomes bigint[]
)
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET enable_hashjoin = off
SET enable_mergejoin = off
SET jit = off
AS $$
DECLARE
    conflicted integer[];
    written bigint;
BEGIN
    SELECT revision INTO began_at FROM troupe.head WHERE only_row FOR UPDATE;
    committed_at := clock_timestamp();

    conflicted := ARRAY(
        SELECT k.commit
        FROM unnest(key_commits, key_groups, key_resources, key_namespaces, key_names, key_revisions)
            AS k (commit, api_group, resource, namespace, name, revision)
        LEFT JOIN troupe.objects o USING (api_group, resource, namespace, name)
        WHERE o.revision IS DISTINCT FROM k.revision);
    IF cardinality(claim_names) > 0 THEN
        conflicted := conflicted || ARRAY(
            SELECT c.commit
            FROM unnest(claim_commits, claim_names, claim_taken) AS c (commit, name, taken)
            JOIN troupe.claims USING (name)
            WHERE c.taken);
    END IF;

    outcomes := ARRAY(
        SELECT coalesce(
            (SELECT earlier.revision FROM troupe.changes earlier WHERE earlier.commit_id = c.id),
            CASE
                WHEN c.lease IS NOT NULL
                    AND c.epoch IS DISTINCT FROM (SELECT l.epoch FROM troupe.leases l WHERE l.name = c.lease) THEN -1
                WHEN c.number = ANY (conflicted) THEN 0
            END)
        FROM unnest(commit_ids, fence_leases, fence_epochs) WITH ORDINALITY AS c (id, lease, epoch, number)
        ORDER BY c.number);

    WITH accepted AS (
        SELECT k.*, began_at + row_number() OVER in_order AS revision,
            k.commit IS DISTINCT FROM lag(k.commit) OVER in_order AS leads
        FROM unnest(key_commits, key_groups, key_resources, key_namespaces, key_names, key_written, key_bodies,
                key_authors, key_causes)
            WITH ORDINALITY AS k (commit, api_group, resource, namespace, name, is_written, body, author, cause, number)
        WHERE k.is_written AND outcomes[k.commit] IS NULL
        WINDOW in_order AS (ORDER BY k.number)
    ), stored AS (
        INSERT INTO troupe.objects
        SELECT api_group, resource, namespace, name, revision, body FROM accepted WHERE body IS NOT NULL
        ON CONFLICT (api_group, resource, namespace, name)
        DO UPDATE SET revision = excluded.revision, body = excluded.body
    ), deleted AS (
        DELETE FROM troupe.objects o USING accepted a
        WHERE a.body IS NULL
            AND (o.api_group, o.resource, o.namespace, o.name) = (a.api_group, a.resource, a.namespace, a.name)
    )
    INSERT INTO troupe.changes
    SELECT a.revision, a.api_group, a.resource, a.namespace, a.name, a.body, o.revision, o.body,
        a.author, committed_at, a.cause, CASE WHEN a.leads THEN commit_ids[a.commit] END
    FROM accepted a LEFT JOIN troupe.objects o USING (api_group, resource, namespace, name);
    GET DIAGNOSTICS written = ROW_COUNT;

    IF cardinality(claim_names) > 0 THEN
        WITH accepted AS (
            SELECT * FROM unnest(claim_commits, claim_names, claim_taken) AS c (commit, name, taken)
            WHERE outcomes[c.commit] IS NULL
        ), released AS (
            DELETE FROM troupe.claims c USING accepted a WHERE c.name = a.name AND NOT a.taken
        )
        INSERT INTO troupe.claims SELECT name FROM accepted WHERE taken;
    END IF;

    IF written > 0 THEN
        UPDATE troupe.head SET revision = began_at + written WHERE only_row;
    END IF;
END $$;

-- Keeps the `wanted` leases that `asker` holds, gives up its others, and takes those that have run out.
CREATE FUNCTION troupe.renew_leases(asker text, wanted text[], lasting interval)
RETURNS SETOF troupe.leases
LANGUAGE plpgsql
AS $$
DECLARE
    head bigint;
BEGIN
    IF EXISTS (
        SELECT FROM unnest(wanted) AS w (name) LEFT JOIN troupe.leases l USING (name)
        WHERE l.holder IS NULL OR (l.holder <> asker AND l.expires_at < clock_timestamp())
    ) THEN
        -- Under the commits' lock, so that no write of the old holder can land after `since`.
        SELECT revision INTO head FROM troupe.head FOR UPDATE;
        INSERT INTO troupe.leases AS l
        SELECT name, asker, 1, head, clock_timestamp() + lasting FROM unnest(wanted) AS w (name)
        ON CONFLICT (name) DO UPDATE SET holder = asker, epoch = l.epoch + 1, since = head
        WHERE l.holder IS NULL OR (l.holder <> asker AND l.expires_at < clock_timestamp());
    ELSE
        -- A renewal that is lost in a crash only lets the lease run out sooner, so it need not wait for the disk.
        SET LOCAL synchronous_commit = off;
    END IF;

    UPDATE troupe.leases
    SET holder = CASE WHEN name = ANY (wanted) THEN asker END, expires_at = clock_timestamp() + lasting
    WHERE holder = asker;
    RETURN QUERY SELECT * FROM troupe.leases WHERE holder = asker ORDER BY name;
END $$;
