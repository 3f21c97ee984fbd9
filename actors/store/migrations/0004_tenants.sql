-- Keeps teams apart in the history, and keeps more out of it.

-- As before, and also without a Secret's annotations, in which tools keep copies of it. Two of them name its account.
CREATE OR REPLACE FUNCTION troupe.redacted(api_group text, resource text, body text)
RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN resource = 'secrets' AND api_group = '' THEN '{"apiVersion":"v1","kind":"Secret",' || substr(jsonb_set_lax(
        troupe.to_jsonb(body) - ARRAY['sealed', 'apiVersion', 'kind'],
        '{metadata,annotations}',
        nullif(jsonb_strip_nulls(jsonb_build_object(
            'kubernetes.io/service-account.name',
            troupe.to_jsonb(body) #> '{metadata,annotations,kubernetes.io/service-account.name}',
            'kubernetes.io/service-account.uid',
            troupe.to_jsonb(body) #> '{metadata,annotations,kubernetes.io/service-account.uid}')), '{}'),
        true, 'delete_key')::text, 2)
    ELSE body
END;

UPDATE troupe.history SET body = troupe.redacted(api_group, resource, body)
WHERE resource = 'secrets' AND api_group = '' AND strpos(body, '"annotations"') > 0;

-- Each namespace's part of the history. When the whole is too large, the largest part loses its oldest changes.
-- Objects that have no namespace count as one more.
CREATE TABLE troupe.history_shares (
    namespace text COLLATE "C" PRIMARY KEY,
    bytes bigint NOT NULL,  -- The size of what lies after both this horizon and the whole history's.
    horizon bigint NOT NULL DEFAULT 0,
    horizon_at timestamptz
);
CREATE INDEX ON troupe.history (namespace, revision);

INSERT INTO troupe.history_shares (namespace, bytes)
SELECT namespace, sum(troupe.size(body)) FROM troupe.history
WHERE revision > (SELECT horizon FROM troupe.history_marks) GROUP BY namespace;
UPDATE troupe.history_marks SET bytes = (SELECT coalesce(sum(bytes), 0) FROM troupe.history_shares);

CREATE FUNCTION troupe.count_shares()
RETURNS trigger
LANGUAGE plpgsql
AS $$
BEGIN
    INSERT INTO troupe.history_shares AS s (namespace, bytes)
    SELECT namespace, sum(troupe.size(body)) FROM copied GROUP BY namespace
    ON CONFLICT (namespace) DO UPDATE SET bytes = s.bytes + excluded.bytes;
    RETURN NULL;
END $$;
CREATE TRIGGER count_shares AFTER INSERT ON troupe.history REFERENCING NEW TABLE AS copied
FOR EACH STATEMENT EXECUTE FUNCTION troupe.count_shares();

-- Moves the history's horizon past the changes that are older than `kept_for`. If there are none, and it is larger
-- than `most_bytes`, this moves the horizon of the largest share.
CREATE OR REPLACE FUNCTION troupe.prune(kept_for interval, most_bytes bigint, step bigint)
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
    largest troupe.history_shares;
    passed bigint[];
    passed_at timestamptz;
    spent bigint;
BEGIN
    SET LOCAL synchronous_commit = off;
    SELECT * INTO marks FROM troupe.history_marks FOR UPDATE;
    SELECT array_agg(revision ORDER BY revision), max(at), sum(effort) INTO passed, passed_at, spent
    FROM (
        SELECT revision, at, troupe.effort(body) AS effort,
            sum(troupe.effort(body)) OVER in_order - troupe.effort(body) AS before,
            max(at) OVER in_order AS latest
        FROM troupe.history WHERE revision > marks.horizon
        WINDOW in_order AS (ORDER BY revision ROWS UNBOUNDED PRECEDING)
        ORDER BY revision LIMIT step
    ) next
    WHERE before < step AND latest < now() - kept_for;

    IF passed IS NULL AND marks.bytes > most_bytes THEN
        SELECT * INTO largest FROM troupe.history_shares ORDER BY bytes DESC LIMIT 1;
        SELECT array_agg(revision ORDER BY revision), max(at), sum(effort) INTO passed, passed_at, spent
        FROM (
            SELECT revision, at, troupe.effort(body) AS effort,
                sum(troupe.effort(body)) OVER in_order - troupe.effort(body) AS before,
                sum(troupe.size(body)) OVER in_order - troupe.size(body) AS freed
            FROM troupe.history
            WHERE namespace = largest.namespace AND revision > greatest(marks.horizon, largest.horizon)
            WINDOW in_order AS (ORDER BY revision ROWS UNBOUNDED PRECEDING)
            ORDER BY revision LIMIT step
        ) next
        -- Half at most, since by then another share may be the largest.
        WHERE before < step AND marks.bytes - freed > most_bytes AND freed <= largest.bytes / 2;
    END IF;
    IF passed IS NULL THEN
        RETURN 0;
    END IF;

    WITH gone AS (
        SELECT revision, api_group, resource, namespace, name, verb, troupe.size(body) AS size
        FROM troupe.history WHERE revision = ANY (passed)
    ), removed AS (
        DELETE FROM troupe.history h
        USING (
            SELECT DISTINCT ON (name, namespace, resource, api_group) name, namespace, resource, api_group,
                CASE WHEN verb = 'deleted' THEN revision ELSE revision - 1 END AS last_removed
            FROM gone ORDER BY name, namespace, resource, api_group, revision DESC
        ) latest
        WHERE (h.name, h.namespace, h.resource, h.api_group)
                = (latest.name, latest.namespace, latest.resource, latest.api_group)
            AND h.revision <= latest.last_removed
    ), freed AS (
        SELECT namespace, sum(size) AS bytes FROM gone JOIN troupe.history_shares s USING (namespace)
        WHERE gone.revision > s.horizon GROUP BY namespace
    ), shrunk AS (
        UPDATE troupe.history_shares s SET bytes = s.bytes - freed.bytes FROM freed WHERE s.namespace = freed.namespace
    )
    UPDATE troupe.history_marks SET bytes = marks.bytes - (SELECT coalesce(sum(freed.bytes), 0) FROM freed)
    RETURNING * INTO marks;

    IF largest.namespace IS NULL THEN
        UPDATE troupe.history_marks SET horizon = passed[cardinality(passed)], horizon_at = passed_at;
        DELETE FROM troupe.history_shares WHERE bytes = 0 AND horizon <= passed[cardinality(passed)];
    ELSE
        UPDATE troupe.history_shares SET horizon = passed[cardinality(passed)], horizon_at = passed_at
        WHERE namespace = largest.namespace;
    END IF;
    -- A whole step says that there is more to do.
    RETURN CASE WHEN marks.bytes > most_bytes THEN step ELSE spent END;
END $$;

-- In the tables, the name of whoever acted as the author follows the author's, after a line break.
CREATE OR REPLACE VIEW k8s.history AS
SELECT revision, at AS changed_at, split_part(author, E'\n', 1) AS author, verb, cause, api_group, resource,
    troupe.api_version(body) AS api_version, troupe.kind(body) AS kind, nullif(namespace, '') AS namespace, name,
    troupe.with_revision(body, revision) AS body,
    CASE WHEN verb <> 'created' THEN (
        SELECT troupe.with_revision(earlier.body, earlier.revision) FROM troupe.history earlier
        WHERE (earlier.name, earlier.namespace, earlier.resource, earlier.api_group)
                = (h.name, h.namespace, h.resource, h.api_group)
            AND earlier.revision < h.revision
        ORDER BY earlier.revision DESC LIMIT 1)
    END AS previous_body,
    nullif(split_part(author, E'\n', 2), '') AS impersonator
FROM troupe.history h
UNION ALL
SELECT revision, at, split_part(author, E'\n', 1), verb, cause, api_group, resource,
    troupe.api_version(body), troupe.kind(body), nullif(namespace, ''), name,
    troupe.with_revision(body, revision), troupe.with_revision(previous_body, previous_revision),
    nullif(split_part(author, E'\n', 2), '')
FROM troupe.told_changes
WHERE revision > (SELECT archived FROM troupe.history_marks) AND NOT is_renewal;

-- Its cost has the planner try every other condition first, so a query that leaves this namespace out never calls it.
CREATE FUNCTION troupe.is_forgotten(namespace text, earliest timestamptz)
RETURNS text
LANGUAGE plpgsql STABLE COST 1000000
AS $$
BEGIN
    RAISE invalid_parameter_value USING MESSAGE = format('the history goes back only to %s for %s', earliest,
        coalesce('the namespace ' || nullif(namespace, ''), 'objects that have no namespace'));
END $$;

-- The readers of k8s.objects_at have rights to this schema's views alone.
CREATE VIEW k8s.history_horizons AS
SELECT nullif(namespace, '') AS namespace, horizon_at AS kept_since FROM troupe.history_shares
WHERE horizon_at IS NOT NULL;
COMMENT ON VIEW k8s.history_horizons IS 'The namespaces whose history has been cut for its size, and where.';

CREATE OR REPLACE FUNCTION k8s.objects_at(moment timestamptz)
RETURNS SETOF k8s.objects
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT latest.api_group, latest.resource, h.api_version, h.kind, latest.namespace, latest.name, latest.revision,
        h.body #>> '{metadata,uid}', coalesce(h.body #> '{metadata,labels}', '{}'),
        troupe.moment(h.body #>> '{metadata,creationTimestamp}'), h.body
    FROM (
        SELECT DISTINCT ON (name, namespace, resource, api_group) name, namespace, resource, api_group, revision, verb
        FROM k8s.history WHERE changed_at <= moment
        ORDER BY name, namespace, resource, api_group, revision DESC
    ) latest,
        LATERAL (SELECT api_version, kind, body FROM k8s.history WHERE revision = latest.revision OFFSET 0) h
    WHERE latest.verb <> 'deleted' AND troupe.is_remembered(moment)
    UNION ALL
    -- No row, but an error rather than a part of a namespace. Only a condition on `namespace` can spare a query that.
    SELECT e, e, e, e, namespace, e, e::bigint, e, e::jsonb, e::timestamptz, e::jsonb
    FROM (
        SELECT namespace, troupe.is_forgotten(namespace, kept_since) AS e
        FROM k8s.history_horizons WHERE moment < kept_since
    ) cut
    WHERE e IS NOT NULL;
END;

-- A reader that exists has been granted only the views that there were.
DO $$
DECLARE
    reader text;
BEGIN
    FOR reader IN SELECT role_name FROM troupe.reader JOIN pg_roles ON rolname = role_name LOOP
        EXECUTE format('GRANT SELECT ON k8s.history_horizons TO %I', reader);
    END LOOP;
END $$;
