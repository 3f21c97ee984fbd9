-- A body is written once. The objects, the log and the history hold a reference in its place, which they copy as they
-- would the body. Short bodies, and those that were stored before, stay in their rows.

CREATE TABLE troupe.bodies (
    revision bigint PRIMARY KEY,
    body text NOT NULL
);
ALTER TABLE troupe.bodies ALTER body SET STORAGE MAIN;
DO $$
BEGIN
    ALTER TABLE troupe.bodies ALTER body SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    NULL;
END $$;

-- Below 1 KiB a row of its own costs more than the copies. The log tells a Lease's renewal from its text, and an index
-- of the history does so for an Event that is a warning.
CREATE FUNCTION troupe.is_kept_apart(resource text, body text)
RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN octet_length(body) > CASE resource WHEN 'events' THEN 32768 ELSE 1024 END AND resource <> 'leases';

-- `@REVISION:BYTES:`, and then enough for troupe.api_version and troupe.kind.
CREATE FUNCTION troupe.reference(revision bigint, body text)
RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN '@' || revision::text || ':' || octet_length(body)::text || ':{"apiVersion":"' || split_part(body, '"', 4)
    || '","kind":"' || split_part(body, '"', 8) || '"';

-- The length is known without reading the text, which may be compressed.
CREATE FUNCTION troupe.is_reference(body text)
RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN octet_length(body) < 512 AND starts_with(body, '@');

-- NULL for a body that is no reference.
CREATE FUNCTION troupe.referent(body text)
RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN troupe.is_reference(body) THEN substr(split_part(body, ':', 1), 2)::bigint END;

-- A reference always means the same text. SQL logins reach this through the views, and cannot name it.
CREATE FUNCTION troupe.look_up(reference text)
RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE SECURITY DEFINER
RETURN (SELECT body FROM troupe.bodies WHERE revision = troupe.referent(reference));

CREATE FUNCTION troupe.whole(body text)
RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN troupe.is_reference(body) THEN troupe.look_up(body) ELSE body END;

CREATE OR REPLACE FUNCTION troupe.size(body text)
RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 256 + CASE WHEN troupe.is_reference(body) THEN split_part(body, ':', 2)::bigint
    ELSE coalesce(octet_length(body), 0) END;

CREATE OR REPLACE FUNCTION troupe.to_jsonb(body text)
RETURNS jsonb
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN NOT troupe.is_reference(body) AND strpos(body, E'\\u0000') = 0 THEN body
    ELSE replace(replace(troupe.whole(body), E'\\\\', E'\\u005c'), E'\\u0000', E'\\ufffd')
END::jsonb;

CREATE OR REPLACE FUNCTION troupe.keep_secret()
RETURNS trigger
LANGUAGE plpgsql
AS $$
BEGIN
    INSERT INTO troupe.kept_secrets
    VALUES (NEW.previous_revision, NEW.namespace, NEW.name, NEW.at, troupe.size(NEW.previous_body),
        troupe.whole(NEW.previous_body))
    ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;

-- Removes those of the bodies `written` that nothing refers to any more. Each comes with the revision that replaced it.
--
-- The log's last reference is the previous value of that change. The history has one at the body's own revision, and
-- another if that change is a deletion.
CREATE FUNCTION troupe.release_bodies(written bigint[], replaced bigint[])
RETURNS void
LANGUAGE plpgsql STRICT
SET enable_seqscan = off
SET jit = off
AS $$
BEGIN
    -- Of two who let go at once, the second then sees that the first has.
    PERFORM FROM troupe.horizon FOR UPDATE;
    DELETE FROM troupe.bodies WHERE revision = ANY (ARRAY(
        SELECT own FROM unnest(written, replaced) AS released (own, next)
        WHERE coalesce(
            (SELECT true FROM troupe.history WHERE revision = own AND troupe.is_reference(body)),
            (SELECT true FROM troupe.history WHERE revision = next AND troupe.referent(body) = own),
            (SELECT true FROM troupe.changes WHERE revision = next AND troupe.referent(previous_body) = own)) IS NULL));
END $$;

CREATE FUNCTION troupe.release_from_log()
RETURNS trigger
LANGUAGE plpgsql
SET jit = off
AS $$
BEGIN
    PERFORM troupe.release_bodies(array_agg(troupe.referent(previous_body)), array_agg(revision))
    FROM gone WHERE troupe.is_reference(previous_body);
    RETURN NULL;
END $$;
CREATE TRIGGER release_deleted AFTER DELETE ON troupe.changes REFERENCING OLD TABLE AS gone
FOR EACH STATEMENT EXECUTE FUNCTION troupe.release_from_log();
CREATE TRIGGER release_updated AFTER UPDATE ON troupe.changes REFERENCING OLD TABLE AS gone
FOR EACH STATEMENT EXECUTE FUNCTION troupe.release_from_log();

-- A version whose next change the history has yet to get is left to the log.
CREATE FUNCTION troupe.release_from_history()
RETURNS trigger
LANGUAGE plpgsql
SET enable_seqscan = off
SET jit = off
AS $$
BEGIN
    PERFORM troupe.release_bodies(array_agg(own), array_agg(next))
    FROM (
        SELECT troupe.referent(body) AS own, CASE WHEN verb = 'deleted' THEN revision ELSE least(
            lead(revision) OVER (PARTITION BY name, namespace, resource, api_group ORDER BY revision),
            (SELECT h.revision FROM troupe.history h
                WHERE (h.name, h.namespace, h.resource, h.api_group) = (g.name, g.namespace, g.resource, g.api_group)
                    AND h.revision > g.revision
                ORDER BY h.name, h.namespace, h.resource, h.api_group, h.revision LIMIT 1))
        END AS next
        FROM gone g OFFSET 0
    ) versions
    WHERE own IS NOT NULL AND next IS NOT NULL;
    RETURN NULL;
END $$;
CREATE TRIGGER release_deleted AFTER DELETE ON troupe.history REFERENCING OLD TABLE AS gone
FOR EACH STATEMENT EXECUTE FUNCTION troupe.release_from_history();
CREATE TRIGGER release_updated AFTER UPDATE ON troupe.history REFERENCING OLD TABLE AS gone
FOR EACH STATEMENT EXECUTE FUNCTION troupe.release_from_history();

-- It takes and gives what it did before. Setting a statement up costs as much as several rows do, so a batch runs only
-- those that it needs. They read the arrays by subscript, since `unnest` would copy every body.
CREATE OR REPLACE FUNCTION troupe.commit_batch(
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
    latest bigint;
    -- For each key, the revision that writes it.
    revisions bigint[] := array_fill(NULL::bigint, ARRAY[cardinality(key_commits)]);
    -- The numbers of the keys that are written, and of those again by what becomes of them.
    written integer[] := '{}';
    created integer[] := '{}';
    updated integer[] := '{}';
    deleted integer[] := '{}';
    apart integer[] := '{}';
    -- For each key, its body or a reference to that.
    stored text[] := array_fill(NULL::text, ARRAY[cardinality(key_commits)]);
BEGIN
    SELECT revision INTO began_at FROM troupe.head WHERE only_row FOR UPDATE;
    committed_at := clock_timestamp();

    conflicted := ARRAY(
        SELECT key_commits[k] FROM generate_subscripts(key_commits, 1) k
        WHERE key_revisions[k] IS DISTINCT FROM (
            SELECT revision FROM troupe.objects
            WHERE (api_group, resource, namespace, name)
                = (key_groups[k], key_resources[k], key_namespaces[k], key_names[k])));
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

    latest := began_at;
    FOR k IN 1..cardinality(key_commits) LOOP
        CONTINUE WHEN NOT key_written[k] OR outcomes[key_commits[k]] IS NOT NULL;
        latest := latest + 1;
        revisions[k] := latest;
        written := written || k;
        IF key_bodies[k] IS NULL THEN
            deleted := deleted || k;
        ELSIF key_revisions[k] IS NULL THEN
            created := created || k;
        ELSE
            updated := updated || k;
        END IF;
        IF troupe.is_kept_apart(key_resources[k], key_bodies[k]) THEN
            apart := apart || k;
            stored[k] := troupe.reference(latest, key_bodies[k]);
        ELSE
            stored[k] := key_bodies[k];
        END IF;
    END LOOP;
    IF latest = began_at THEN
        RETURN;
    END IF;

    IF cardinality(apart) > 0 THEN
        INSERT INTO troupe.bodies SELECT revisions[k], key_bodies[k] FROM unnest(apart) k;
    END IF;
    INSERT INTO troupe.changes
    SELECT revisions[k], key_groups[k], key_resources[k], key_namespaces[k], key_names[k], stored[k],
        key_revisions[k],
        CASE WHEN key_revisions[k] IS NOT NULL THEN (
            SELECT body FROM troupe.objects
            WHERE (api_group, resource, namespace, name)
                = (key_groups[k], key_resources[k], key_namespaces[k], key_names[k]))
        END,
        key_authors[k], committed_at, key_causes[k],
        -- A commit's writes come before its guards.
        CASE WHEN key_commits[k] IS DISTINCT FROM key_commits[k - 1] THEN commit_ids[key_commits[k]] END
    FROM unnest(written) k;

    IF cardinality(created) > 0 THEN
        INSERT INTO troupe.objects
        SELECT key_groups[k], key_resources[k], key_namespaces[k], key_names[k], revisions[k], stored[k]
        FROM unnest(created) k;
    END IF;
    IF cardinality(updated) > 0 THEN
        UPDATE troupe.objects SET revision = revisions[k], body = stored[k] FROM unnest(updated) k
        WHERE (api_group, resource, namespace, name) = (key_groups[k], key_resources[k], key_namespaces[k], key_names[k]);
    END IF;
    IF cardinality(deleted) > 0 THEN
        DELETE FROM troupe.objects USING unnest(deleted) k
        WHERE (api_group, resource, namespace, name) = (key_groups[k], key_resources[k], key_namespaces[k], key_names[k]);
    END IF;

    IF cardinality(claim_names) > 0 THEN
        WITH accepted AS (
            SELECT * FROM unnest(claim_commits, claim_names, claim_taken) AS c (commit, name, taken)
            WHERE outcomes[c.commit] IS NULL
        ), released AS (
            DELETE FROM troupe.claims c USING accepted a WHERE c.name = a.name AND NOT a.taken
        )
        INSERT INTO troupe.claims SELECT name FROM accepted WHERE taken;
    END IF;

    UPDATE troupe.head SET revision = latest WHERE only_row;
END $$;
