-- What `troupe rewind` needs beside the history, and how `troupe forget` erases both.

-- The versions of Secrets that were replaced or deleted within the undo window, sealed as they were stored.
CREATE TABLE troupe.kept_secrets (
    revision bigint PRIMARY KEY,
    namespace text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    replaced_at timestamptz NOT NULL,
    size bigint NOT NULL,
    body text NOT NULL
);
CREATE INDEX ON troupe.kept_secrets (replaced_at);
CREATE INDEX ON troupe.kept_secrets (namespace, revision) INCLUDE (size);

CREATE FUNCTION troupe.keep_secret()
RETURNS trigger
LANGUAGE plpgsql
AS $$
BEGIN
    INSERT INTO troupe.kept_secrets
    VALUES (NEW.previous_revision, NEW.namespace, NEW.name, NEW.at, troupe.size(NEW.previous_body), NEW.previous_body)
    ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
-- The API server writes a Secret only to seal it anew, and then the earlier form is just what must not stay.
CREATE TRIGGER keep_secret AFTER INSERT ON troupe.changes
FOR EACH ROW WHEN (NEW.resource = 'secrets' AND NEW.api_group = '' AND NEW.previous_body IS NOT NULL
    AND NEW.author <> 'system:troupe:api')
EXECUTE FUNCTION troupe.keep_secret();

-- A key is replaced because it may be known, so nothing is kept that it opens.
CREATE FUNCTION troupe.drop_kept_secrets()
RETURNS trigger
LANGUAGE plpgsql
AS $$
BEGIN
    DELETE FROM troupe.kept_secrets;
    RETURN NULL;
END $$;
CREATE TRIGGER drop_kept_secrets AFTER INSERT ON troupe.keys
FOR EACH ROW WHEN (NEW.name LIKE 'secrets/%') EXECUTE FUNCTION troupe.drop_kept_secrets();

-- Removes what is older than `kept_for`. While the rest is larger than `most_bytes`, the namespace that has the most
-- loses its oldest. Like the other steps, it returns `step` if there may be more to do.
CREATE FUNCTION troupe.prune_secrets(kept_for interval, most_bytes bigint, step bigint)
RETURNS bigint
LANGUAGE plpgsql
SET jit = off
AS $$
DECLARE
    removed bigint;
    largest record;
BEGIN
    DELETE FROM troupe.kept_secrets WHERE revision = ANY (ARRAY(
        SELECT revision FROM troupe.kept_secrets WHERE replaced_at <= now() - kept_for LIMIT step));
    GET DIAGNOSTICS removed = ROW_COUNT;
    SELECT namespace, sum(size) AS bytes, sum(sum(size)) OVER () - most_bytes AS excess INTO largest
    FROM troupe.kept_secrets GROUP BY namespace ORDER BY bytes DESC LIMIT 1;
    IF removed >= step OR NOT FOUND OR largest.excess <= 0 THEN
        RETURN removed;
    END IF;
    DELETE FROM troupe.kept_secrets WHERE revision = ANY (ARRAY(
        SELECT revision FROM (
            SELECT revision, sum(size) OVER (ORDER BY revision ROWS UNBOUNDED PRECEDING) - size AS freed
            FROM troupe.kept_secrets WHERE namespace = largest.namespace ORDER BY revision LIMIT step
        ) oldest WHERE freed < least(largest.excess, largest.bytes / 2)));
    RETURN step;
END $$;

-- Erases the values of some past versions of one object, or with a NULL `of_name` of all in a namespace, and says how
-- many. Who changed it and when stays on record.
CREATE FUNCTION troupe.forget(of_group text, of_resource text, of_namespace text, of_name text, since bigint, step bigint)
RETURNS bigint
LANGUAGE plpgsql
SET plan_cache_mode = force_custom_plan
SET jit = off
AS $$
DECLARE
    marks troupe.history_marks;
    erased bigint;
    freed bigint;
BEGIN
    SELECT * INTO marks FROM troupe.history_marks FOR UPDATE;
    DELETE FROM troupe.kept_secrets
    WHERE namespace = of_namespace AND revision >= since
        AND (of_name IS NULL OR (of_group, of_resource, of_name) = ('', 'secrets', name));

    WITH chosen AS (
        SELECT revision, troupe.size(body) AS size FROM troupe.history h
        WHERE namespace = of_namespace AND revision >= since
            AND (of_name IS NULL OR (name, resource, api_group) = (of_name, of_resource, of_group))
            AND (octet_length(body) > 2048 OR troupe.to_jsonb(body) -> 'forgotten' IS DISTINCT FROM 'true'
                OR troupe.to_jsonb(body) - ARRAY['apiVersion', 'kind', 'metadata', 'forgotten'] <> '{}')
            AND NOT EXISTS (
                SELECT FROM troupe.objects o
                WHERE (o.api_group, o.resource, o.namespace, o.name, o.revision)
                    = (h.api_group, h.resource, h.namespace, h.name, h.revision))
        LIMIT step
    ), blanked AS (
        UPDATE troupe.history h
        SET body = format('{"apiVersion":"%s","kind":"%s","metadata":%s,"forgotten":true}',
            troupe.api_version(body), troupe.kind(body), jsonb_strip_nulls(jsonb_build_object(
                'name', name, 'namespace', nullif(namespace, ''), 'uid', troupe.to_jsonb(body) #> '{metadata,uid}',
                'deletionTimestamp', troupe.to_jsonb(body) #> '{metadata,deletionTimestamp}')))
        FROM chosen WHERE h.revision = chosen.revision
        RETURNING h.revision, chosen.size - troupe.size(h.body) AS bytes
    )
    SELECT count(*), coalesce(sum(bytes) FILTER (WHERE revision > greatest(
        marks.horizon, (SELECT horizon FROM troupe.history_shares WHERE namespace = of_namespace))), 0)
    INTO erased, freed FROM blanked;

    UPDATE troupe.history_shares SET bytes = bytes - freed WHERE namespace = of_namespace;
    UPDATE troupe.history_marks SET bytes = bytes - freed;
    RETURN erased;
END $$;
