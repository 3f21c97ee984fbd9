-- A large body is written once. The objects, the log and the history hold a reference in its place, which they copy as
-- they would the body. Bodies that were stored before stay where they are.

CREATE TABLE troupe.large_bodies (
    revision bigint PRIMARY KEY,
    replaced_at bigint,  -- The revision of the object's next change.
    body text NOT NULL
);
DO $$
BEGIN
    ALTER TABLE troupe.large_bodies ALTER body SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    NULL;
END $$;

-- The log tells a Lease's renewal from its text.
CREATE FUNCTION troupe.is_large(resource text, body text)
RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN octet_length(body) > 32768 AND resource <> 'leases';

-- `@REVISION:BYTES:`, and then enough for troupe.api_version and troupe.kind.
CREATE FUNCTION troupe.reference(revision bigint, body text)
RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN '@' || revision::text || ':' || octet_length(body)::text || ':{"apiVersion":"' || troupe.api_version(body)
    || '","kind":"' || troupe.kind(body) || '"';

-- The length is known without reading the text, which may be compressed.
CREATE FUNCTION troupe.is_reference(body text)
RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN octet_length(body) < 512 AND starts_with(body, '@');

CREATE FUNCTION troupe.referent(reference text)
RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN substr(split_part(reference, ':', 1), 2)::bigint;

-- A reference always means the same text. SQL logins reach this through the views, and cannot name it.
CREATE FUNCTION troupe.large_body(reference text)
RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE SECURITY DEFINER
RETURN (SELECT body FROM troupe.large_bodies WHERE revision = troupe.referent(reference));

CREATE FUNCTION troupe.whole(body text)
RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN troupe.is_reference(body) THEN troupe.large_body(body) ELSE body END;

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

CREATE FUNCTION troupe.note_replacement()
RETURNS trigger
LANGUAGE plpgsql
AS $$
BEGIN
    UPDATE troupe.large_bodies SET replaced_at = NEW.revision WHERE revision = troupe.referent(NEW.previous_body);
    RETURN NULL;
END $$;
-- The condition is troupe.is_reference, spelt out: Postgres would read that function anew for each batch.
CREATE TRIGGER note_replacement AFTER INSERT ON troupe.changes
FOR EACH ROW WHEN (octet_length(NEW.previous_body) < 512 AND starts_with(NEW.previous_body, '@'))
EXECUTE FUNCTION troupe.note_replacement();

-- The history has a version at its own revision, and again at that of the object's deletion.
CREATE FUNCTION troupe.is_in_history(written_at bigint, replaced_at bigint)
RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (
    SELECT FROM troupe.history h WHERE h.revision IN (written_at, replaced_at)
        AND CASE WHEN troupe.is_reference(h.body) THEN troupe.referent(h.body) = written_at END);

-- Removes a body that has been replaced, once the log and the history have both let go of it.
CREATE FUNCTION troupe.release_body()
RETURNS trigger
LANGUAGE plpgsql
AS $$
DECLARE
    released bigint;
BEGIN
    IF TG_TABLE_NAME = 'changes' THEN
        released := troupe.referent(OLD.previous_body);
    ELSE
        released := troupe.referent(OLD.body);
    END IF;
    -- Of two who let go at once, the second then sees that the first has.
    PERFORM FROM troupe.large_bodies WHERE revision = released FOR UPDATE;
    DELETE FROM troupe.large_bodies b
    WHERE revision = released AND replaced_at IS NOT NULL AND NOT troupe.is_in_history(revision, replaced_at)
        AND NOT EXISTS (SELECT FROM troupe.changes c WHERE c.revision = b.replaced_at);
    RETURN NULL;
END $$;
CREATE TRIGGER release_body AFTER DELETE ON troupe.changes
FOR EACH ROW WHEN (troupe.is_reference(OLD.previous_body)) EXECUTE FUNCTION troupe.release_body();
CREATE TRIGGER release_body AFTER DELETE OR UPDATE ON troupe.history
FOR EACH ROW WHEN (troupe.is_reference(OLD.body)) EXECUTE FUNCTION troupe.release_body();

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
        IF troupe.is_large(key_resources[k], key_bodies[k]) THEN
            INSERT INTO troupe.large_bodies (revision, body) VALUES (latest, key_bodies[k]);
            key_bodies[k] := troupe.reference(latest, key_bodies[k]);
        END IF;
    END LOOP;
    IF latest = began_at THEN
        RETURN;
    END IF;

    INSERT INTO troupe.changes
    SELECT revisions[k], key_groups[k], key_resources[k], key_namespaces[k], key_names[k], key_bodies[k],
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
        SELECT key_groups[k], key_resources[k], key_namespaces[k], key_names[k], revisions[k], key_bodies[k]
        FROM unnest(created) k;
    END IF;
    IF cardinality(updated) > 0 THEN
        UPDATE troupe.objects SET revision = revisions[k], body = key_bodies[k] FROM unnest(updated) k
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
