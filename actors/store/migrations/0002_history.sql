-- The long history, and the steps that keep it and the log within their bounds.
--
-- Nothing here runs inside a commit: changes are copied from the log afterwards, many at a time.

-- Every change after the history's horizon except Lease renewals, and each object's last version before it.
-- That version is what lets a moment just after the horizon be rebuilt.
CREATE TABLE troupe.history (
    revision bigint PRIMARY KEY,
    at timestamptz NOT NULL,
    cause bigint,
    api_group text COLLATE "C" NOT NULL,
    resource text COLLATE "C" NOT NULL,
    namespace text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    verb text NOT NULL,
    author text NOT NULL,
    body text NOT NULL  -- For a deletion, the object's last state. A Secret has no values here, sealed or not.
);
-- The name leads because it tells rows apart soonest, and because people search by it alone.
CREATE INDEX ON troupe.history (name, namespace, resource, api_group, revision);
CREATE INDEX ON troupe.history (cause, revision) WHERE cause IS NOT NULL;
CREATE INDEX ON troupe.history (at);

ALTER TABLE troupe.history ALTER body SET STORAGE MAIN;
DO $$
BEGIN
    ALTER TABLE troupe.history ALTER body SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    NULL;
END $$;

CREATE TABLE troupe.history_marks (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    archived bigint NOT NULL DEFAULT 0,  -- The log has been copied up to this revision.
    horizon bigint NOT NULL DEFAULT 0,  -- The history is whole after this one,
    horizon_at timestamptz,  -- which was made at this time.
    bytes bigint NOT NULL DEFAULT 0  -- The size of what lies after the horizon.
);
INSERT INTO troupe.history_marks DEFAULT VALUES;

-- What a change counts towards the history's size: its text before compression, and its row and index entries.
CREATE FUNCTION troupe.size(body text)
RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(octet_length(body), 0) + 256;

-- What a change counts towards one step, so that a step of huge objects takes no longer than one of small ones.
CREATE FUNCTION troupe.effort(body text)
RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 1 + troupe.size(body) / 16384;

-- Stored text as jsonb. A NUL, which jsonb cannot hold, becomes U+FFFD. Escaped backslashes are first hidden.
CREATE FUNCTION troupe.to_jsonb(body text)
RETURNS jsonb
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN strpos(body, E'\\u0000') = 0 THEN body
    ELSE replace(replace(body, E'\\\\', E'\\u005c'), E'\\u0000', E'\\ufffd')
END::jsonb;

-- Stored text as the views, the history and the feed may show it: without a Secret's sealed values.
-- Like all stored text, it begins with its apiVersion and kind.
CREATE FUNCTION troupe.redacted(api_group text, resource text, body text)
RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN resource = 'secrets' AND api_group = '' THEN '{"apiVersion":"v1","kind":"Secret",'
        || substr((troupe.to_jsonb(body) - ARRAY['sealed', 'apiVersion', 'kind'])::text, 2)
    ELSE body
END;

-- The log as the history and the feed tell it.
CREATE VIEW troupe.told_changes AS
SELECT revision, at, cause, api_group, resource, namespace, name,
    CASE WHEN body IS NULL THEN 'deleted' WHEN previous_revision IS NULL THEN 'created' ELSE 'updated' END AS verb,
    author,
    troupe.redacted(api_group, resource, coalesce(body, previous_body)) AS body,
    previous_revision,
    troupe.redacted(api_group, resource, previous_body) AS previous_body,
    troupe.size(coalesce(body, previous_body)) AS size,
    troupe.effort(coalesce(body, previous_body)) AS effort,
    CASE WHEN resource = 'leases' AND api_group = 'coordination.k8s.io'
            AND body IS NOT NULL AND previous_body IS NOT NULL
        THEN split_part(split_part(body, '"holderIdentity":"', 2), '"', 1)
            = split_part(split_part(previous_body, '"holderIdentity":"', 2), '"', 1)
        ELSE false
    END AS is_renewal
FROM troupe.changes;

-- Each of the three steps below does at most about `step` of effort, and returns how much it did. They need not wait
-- for the disk: one that is lost in a crash is done again. As in troupe.commit_batch, the planner is kept to indexes.

-- Copies the next changes from the log.
CREATE FUNCTION troupe.archive(step bigint)
RETURNS bigint
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET jit = off
AS $$
DECLARE
    old_mark bigint;
    new_mark bigint;
    spent bigint;
BEGIN
    IF (SELECT m.archived >= h.revision FROM troupe.history_marks m, troupe.head h) THEN
        RETURN 0;
    END IF;
    SET LOCAL synchronous_commit = off;
    SELECT archived INTO old_mark FROM troupe.history_marks FOR UPDATE;
    SELECT max(revision), sum(effort) INTO new_mark, spent
    FROM (
        SELECT revision, effort, sum(effort) OVER (ORDER BY revision ROWS UNBOUNDED PRECEDING) - effort AS before
        FROM troupe.told_changes WHERE revision > old_mark ORDER BY revision LIMIT step
    ) next
    WHERE before < step;
    IF new_mark IS NULL THEN
        RETURN 0;
    END IF;
    WITH copied AS (
        INSERT INTO troupe.history
        SELECT revision, at, cause, api_group, resource, namespace, name, verb, author, body
        FROM troupe.told_changes WHERE revision > old_mark AND revision <= new_mark AND NOT is_renewal
        RETURNING troupe.size(body) AS size
    )
    UPDATE troupe.history_marks SET archived = new_mark, bytes = bytes + (SELECT coalesce(sum(size), 0) FROM copied);
    RETURN spent;
END $$;

-- Removes from the log the oldest changes that are older than `kept_for` or beyond the latest `most_kept`.
-- The change at the horizon stays, so that a feed which begins anew can always say where the cluster stands.
CREATE FUNCTION troupe.compact(kept_for interval, most_kept bigint, step bigint)
RETURNS bigint
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET jit = off
AS $$
DECLARE
    old_horizon bigint;
    new_horizon bigint;
    spent bigint;
BEGIN
    SET LOCAL synchronous_commit = off;
    SELECT revision INTO old_horizon FROM troupe.horizon;
    SELECT max(next.revision), sum(effort) INTO new_horizon, spent
    FROM (
        SELECT revision, at, effort, sum(effort) OVER (ORDER BY revision ROWS UNBOUNDED PRECEDING) - effort AS before
        FROM troupe.told_changes WHERE revision > old_horizon ORDER BY revision LIMIT step
    ) next
    WHERE before < step
        AND (at < now() - kept_for OR next.revision <= (SELECT h.revision FROM troupe.head h) - most_kept);
    IF new_horizon IS NULL THEN
        RETURN 0;
    END IF;
    WHILE (SELECT archived FROM troupe.history_marks) < new_horizon AND troupe.archive(step) > 0 LOOP END LOOP;
    UPDATE troupe.horizon SET revision = greatest(revision, new_horizon);
    DELETE FROM troupe.changes WHERE revision >= old_horizon AND revision < new_horizon;
    RETURN spent;
END $$;

-- Moves the history's horizon past the oldest changes that are older than `kept_for` or beyond `most_bytes`.
CREATE FUNCTION troupe.prune(kept_for interval, most_bytes bigint, step bigint)
RETURNS bigint
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET enable_hashjoin = off
SET enable_mergejoin = off
SET jit = off
AS $$
DECLARE
    marks troupe.history_marks;
    new_horizon bigint;
    spent bigint;
BEGIN
    SET LOCAL synchronous_commit = off;
    SELECT * INTO marks FROM troupe.history_marks FOR UPDATE;
    SELECT max(revision), sum(effort) INTO new_horizon, spent
    FROM (
        SELECT revision, at, troupe.effort(body) AS effort,
            sum(troupe.effort(body)) OVER in_order - troupe.effort(body) AS before,
            sum(troupe.size(body)) OVER in_order - troupe.size(body) AS freed
        FROM troupe.history WHERE revision > marks.horizon
        WINDOW in_order AS (ORDER BY revision ROWS UNBOUNDED PRECEDING)
        ORDER BY revision LIMIT step
    ) next
    WHERE before < step AND (at < now() - kept_for OR marks.bytes - freed > most_bytes);
    IF new_horizon IS NULL THEN
        RETURN 0;
    END IF;
    WITH passed AS (
        SELECT revision, at, api_group, resource, namespace, name, verb, troupe.size(body) AS size
        FROM troupe.history WHERE revision > marks.horizon AND revision <= new_horizon
    ), removed AS (
        DELETE FROM troupe.history h
        USING (
            SELECT DISTINCT ON (name, namespace, resource, api_group) name, namespace, resource, api_group,
                CASE WHEN verb = 'deleted' THEN revision ELSE revision - 1 END AS last_removed
            FROM passed ORDER BY name, namespace, resource, api_group, revision DESC
        ) latest
        WHERE (h.name, h.namespace, h.resource, h.api_group)
                = (latest.name, latest.namespace, latest.resource, latest.api_group)
            AND h.revision <= latest.last_removed
    )
    UPDATE troupe.history_marks
    SET (horizon, horizon_at, bytes) = (SELECT new_horizon, max(at), marks.bytes - sum(size) FROM passed);
    RETURN spent;
END $$;

-- The feed is on once this has its row.
CREATE TABLE troupe.feed (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    source uuid NOT NULL DEFAULT gen_random_uuid()  -- Tells this cluster's events from another's.
);

CREATE TABLE troupe.feed_logins (
    public_key text COLLATE "C" PRIMARY KEY,
    name text COLLATE "C" NOT NULL,
    issued_at timestamptz NOT NULL DEFAULT now(),
    revoked boolean NOT NULL DEFAULT false
);
