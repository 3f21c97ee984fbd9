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
CREATE TRIGGER note_replacement AFTER INSERT ON troupe.changes
FOR EACH ROW WHEN (troupe.is_reference(NEW.previous_body)) EXECUTE FUNCTION troupe.note_replacement();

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

-- As before, but for the steps `large` and `accepted`.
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

    WITH numbered AS (
        SELECT k.*, began_at + row_number() OVER in_order AS revision,
            k.commit IS DISTINCT FROM lag(k.commit) OVER in_order AS leads
        FROM unnest(key_commits, key_groups, key_resources, key_namespaces, key_names, key_written, key_bodies,
                key_authors, key_causes)
            WITH ORDINALITY AS k (commit, api_group, resource, namespace, name, is_written, body, author, cause, number)
        WHERE k.is_written AND outcomes[k.commit] IS NULL
        WINDOW in_order AS (ORDER BY k.number)
    ), large AS (
        INSERT INTO troupe.large_bodies (revision, body)
        SELECT revision, body FROM numbered WHERE troupe.is_large(resource, body)
    ), accepted AS (
        SELECT commit, leads, revision, api_group, resource, namespace, name, author, cause,
            CASE WHEN troupe.is_large(resource, body) THEN troupe.reference(revision, body) ELSE body END AS body
        FROM numbered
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
