-- `troupe forget` reaches the log too, from which a watch could otherwise read the old values again.

-- True where only what troupe.without_values leaves is there, and otherwise NULL.
ALTER TABLE troupe.changes ADD body_forgotten boolean, ADD previous_forgotten boolean;

CREATE FUNCTION troupe.without_values(body text)
RETURNS text
LANGUAGE sql STABLE STRICT
RETURN (
    SELECT format('{"apiVersion":"%s","kind":"%s","metadata":%s,"forgotten":true}',
        troupe.api_version(body), troupe.kind(body), jsonb_strip_nulls(jsonb_build_object(
            'name', metadata -> 'name', 'namespace', metadata -> 'namespace', 'uid', metadata -> 'uid',
            'deletionTimestamp', metadata -> 'deletionTimestamp')))
    FROM (SELECT troupe.to_jsonb(body) -> 'metadata' AS metadata OFFSET 0) parsed);

-- Erases the values of the past versions of one object, or with a NULL `of_name` of all in a namespace, from `since` on
-- and for about `step` of effort. Who changed it and when stays on record.
--
-- `erased` counts the history's versions. `reached` is the last revision looked at, or NULL if there was none.
DROP FUNCTION troupe.forget;
CREATE FUNCTION troupe.forget(
    of_group text, of_resource text, of_namespace text, of_name text, since bigint, step bigint,
    OUT erased bigint, OUT reached bigint
)
LANGUAGE plpgsql
SET plan_cache_mode = force_custom_plan
SET jit = off
AS $$
DECLARE
    marks troupe.history_marks;
    chosen bigint[];
    freed bigint;
BEGIN
    -- Compaction takes these in the same order, so neither can hold a row that the other waits for.
    SELECT * INTO marks FROM troupe.history_marks FOR UPDATE;
    PERFORM FROM troupe.horizon FOR UPDATE;
    DELETE FROM troupe.kept_secrets
    WHERE namespace = of_namespace AND revision >= since
        AND (of_name IS NULL OR (of_group, of_resource, of_name) = ('', 'secrets', name));

    -- The log has what the history has not: Secrets' values, renewals of Leases, and what has been pruned.
    SELECT array_agg(revision), max(revision) INTO chosen, reached
    FROM (
        SELECT revision, sum(effort) OVER (ORDER BY revision ROWS UNBOUNDED PRECEDING) - effort AS before
        FROM (
            (SELECT revision, troupe.effort(body) AS effort FROM troupe.history
            WHERE namespace = of_namespace AND revision >= since
                AND (of_name IS NULL OR (name, resource, api_group) = (of_name, of_resource, of_group))
            ORDER BY revision LIMIT step)
            UNION ALL
            (SELECT revision, troupe.effort(body) + troupe.effort(previous_body) FROM troupe.changes
            WHERE namespace = of_namespace AND revision >= since
                AND (of_name IS NULL OR (name, resource, api_group) = (of_name, of_resource, of_group))
            ORDER BY revision LIMIT step)
        ) wanted
    ) next
    WHERE before < step;

    -- The previous values go last, since a body goes with the last reference to it.
    UPDATE troupe.changes SET body = troupe.without_values(body), body_forgotten = true
    WHERE revision = ANY (ARRAY(SELECT previous_revision FROM troupe.changes WHERE revision = ANY (chosen)))
        AND body_forgotten IS NULL;

    WITH past AS (
        SELECT revision, troupe.size(body) AS size FROM troupe.history h
        WHERE revision = ANY (chosen)
            AND (troupe.size(body) > 2048 OR troupe.to_jsonb(body) -> 'forgotten' IS DISTINCT FROM 'true'
                OR troupe.to_jsonb(body) - ARRAY['apiVersion', 'kind', 'metadata', 'forgotten'] <> '{}')
            AND NOT EXISTS (
                SELECT FROM troupe.objects o
                WHERE (o.api_group, o.resource, o.namespace, o.name, o.revision)
                    = (h.api_group, h.resource, h.namespace, h.name, h.revision))
    ), blanked AS (
        UPDATE troupe.history h SET body = troupe.without_values(body) FROM past WHERE h.revision = past.revision
        RETURNING h.revision, past.size - troupe.size(h.body) AS bytes
    )
    SELECT count(*), coalesce(sum(bytes) FILTER (WHERE revision > greatest(
        marks.horizon, (SELECT horizon FROM troupe.history_shares WHERE namespace = of_namespace))), 0)
    INTO erased, freed FROM blanked;
    UPDATE troupe.history_shares SET bytes = bytes - freed WHERE namespace = of_namespace;
    UPDATE troupe.history_marks SET bytes = bytes - freed;

    UPDATE troupe.changes SET previous_body = troupe.without_values(previous_body), previous_forgotten = true
    WHERE revision = ANY (chosen) AND previous_body IS NOT NULL AND previous_forgotten IS NULL;
END $$;
