-- The schema `k8s`: a public contract. Columns and functions may be added; none is renamed, retyped or removed.
--
-- Its users have no right to the schema `troupe`. They reach the helpers there only through definitions that were
-- parsed when they were made, which is why no function that calls one has a quoted body.
CREATE SCHEMA k8s;
COMMENT ON SCHEMA k8s IS 'The cluster, live and as it was. Version 1.';

CREATE FUNCTION k8s.quantity(quantity text)
RETURNS numeric
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE
AS $$
DECLARE
    digits text := rtrim(quantity, 'numkKMGTPEi');
    factor numeric := CASE substr(quantity, length(digits) + 1)
        WHEN '' THEN 1 WHEN 'm' THEN 1e-3 WHEN 'u' THEN 1e-6 WHEN 'n' THEN 1e-9
        WHEN 'Ki' THEN 1024 WHEN 'Mi' THEN 1::bigint << 20 WHEN 'Gi' THEN 1::bigint << 30
        WHEN 'Ti' THEN 1::bigint << 40 WHEN 'Pi' THEN 1::bigint << 50 WHEN 'Ei' THEN 1::bigint << 60
        WHEN 'k' THEN 1e3 WHEN 'M' THEN 1e6 WHEN 'G' THEN 1e9 WHEN 'T' THEN 1e12 WHEN 'P' THEN 1e15 WHEN 'E' THEN 1e18
    END;
BEGIN
    IF length(digits) < 100 AND digits ~ '^[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][+-]?[0-9]{1,3})?$'
        AND (digits = quantity OR digits !~ '[eE]')
    THEN
        RETURN trim_scale(digits::numeric * factor);
    END IF;
    RETURN NULL;
END $$;
COMMENT ON FUNCTION k8s.quantity IS 'A quantity as a number: 250m is 0.25 and 1Ki is 1024. NULL for other text.';

CREATE FUNCTION k8s.selector(selector text)
RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE
AS $$
DECLARE
    term text;
    parts text[];
    expressions jsonb := '[]';
BEGIN
    FOR term IN SELECT regexp_split_to_table(nullif(btrim(selector), ''), ',(?![^()]*[)])') LOOP
        parts := regexp_match(term, '(?x) ^\s* (?: !\s*([\w./-]+) | ([\w./-]+)
            (?: \s*(==|=|!=)\s*([\w.-]*) | \s+(in|notin)\s*[(]([\w.,\s-]*)[)] )? ) \s*$');
        IF parts IS NULL THEN
            RAISE invalid_parameter_value USING MESSAGE = format('%L is not part of a label selector', term),
                HINT = 'Write such as app=web,tier!=cache,zone in (a,b),!legacy';
        END IF;
        expressions := expressions || jsonb_strip_nulls(jsonb_build_object(
            'key', coalesce(parts[1], parts[2]),
            'operator', CASE
                WHEN parts[1] IS NOT NULL THEN 'DoesNotExist'
                WHEN parts[3] = '!=' OR parts[5] = 'notin' THEN 'NotIn'
                WHEN coalesce(parts[3], parts[5]) IS NOT NULL THEN 'In'
                ELSE 'Exists'
            END,
            'values', regexp_split_to_array(btrim(coalesce(parts[4], parts[6])), '\s*,\s*')));
    END LOOP;
    RETURN jsonb_build_object('matchExpressions', expressions);
END $$;
COMMENT ON FUNCTION k8s.selector IS 'A selector as kubectl takes it, turned into a LabelSelector.';

CREATE FUNCTION k8s.matches(labels jsonb, selector jsonb)
RETURNS boolean
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE
AS $$
BEGIN
    labels := coalesce(labels, '{}');
    IF jsonb_typeof(selector) IS DISTINCT FROM 'object' THEN
        RETURN false;
    ELSIF jsonb_typeof(selector -> 'matchLabels') = 'object'
        OR jsonb_typeof(selector -> 'matchExpressions') = 'array'
    THEN
        RETURN labels @> coalesce(selector -> 'matchLabels', '{}') AND NOT EXISTS (
            SELECT FROM jsonb_to_recordset(selector -> 'matchExpressions')
                AS e (key text, operator text, "values" jsonb)
            WHERE CASE operator
                WHEN 'In' THEN "values" ? (labels ->> key)
                WHEN 'NotIn' THEN ("values" ? (labels ->> key)) IS NOT TRUE
                WHEN 'Exists' THEN labels ? key
                WHEN 'DoesNotExist' THEN NOT labels ? key
            END IS NOT TRUE);
    END IF;
    RETURN labels @> selector;
END $$;
COMMENT ON FUNCTION k8s.matches(jsonb, jsonb)
    IS 'Whether labels match a LabelSelector, or a plain map such as a Service has. NULL selects nothing.';

CREATE FUNCTION k8s.matches(labels jsonb, selector text)
RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN k8s.matches(labels, k8s.selector(selector));
COMMENT ON FUNCTION k8s.matches(jsonb, text) IS 'Whether labels match a selector such as app=web,tier in (a,b).';

CREATE FUNCTION troupe.with_revision(body text, revision bigint)
RETURNS jsonb
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN jsonb_set(troupe.to_jsonb(body), '{metadata,resourceVersion}', ('"' || revision::text || '"')::jsonb);

-- Stored text begins {"apiVersion":"…","kind":"…", so neither needs a parse.
CREATE FUNCTION troupe.api_version(body text)
RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN split_part(substr(body, 1, 512), '"', 4);

CREATE FUNCTION troupe.kind(body text)
RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN split_part(substr(body, 1, 512), '"', 8);

-- One object with a time that Postgres refuses, such as year 0, must not fail a whole view.
CREATE FUNCTION troupe.moment(moment text)
RETURNS timestamptz
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN moment ~ '^[1-9][0-9]{3}-' THEN moment::timestamptz END;

CREATE FUNCTION troupe.named(list jsonb, field text, name text)
RETURNS jsonb
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (SELECT item FROM jsonb_array_elements(list) AS item WHERE item ->> field = name LIMIT 1);

CREATE FUNCTION troupe.has_condition(body jsonb, type text)
RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN (body #> '{status,conditions}' @> jsonb_build_array(jsonb_build_object('type', type, 'status', 'True'))) IS TRUE;

-- A pod's `requests` or `limits` as the scheduler counts them. Sidecars run beside all that start after them.
CREATE FUNCTION troupe.pod_total(spec jsonb, bound text, resource text)
RETURNS numeric
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(
    k8s.quantity(spec #>> ARRAY['resources', bound, resource]),
    (
        WITH init AS (
            SELECT place, container ->> 'restartPolicy' = 'Always' AS is_sidecar,
                k8s.quantity(container #>> ARRAY['resources', bound, resource]) AS amount
            FROM jsonb_array_elements(spec -> 'initContainers') WITH ORDINALITY AS i (container, place)
        )
        SELECT greatest(
            (SELECT sum(amount) FROM (
                SELECT k8s.quantity(container #>> ARRAY['resources', bound, resource])
                FROM jsonb_array_elements(spec -> 'containers') AS container
                UNION ALL SELECT amount FROM init WHERE is_sidecar) AS running (amount)),
            (SELECT max(amount + (
                    SELECT coalesce(sum(s.amount), 0) FROM init s WHERE s.is_sidecar AND s.place < i.place))
                FROM init i))
    ),
    CASE WHEN bound = 'requests' THEN 0 END
) + coalesce(k8s.quantity(spec #>> ARRAY['overhead', resource]), 0);

-- OFFSET 0 keeps the subquery apart, so a body is parsed once for all columns, and not at all if none needs it.
CREATE VIEW troupe.parsed_objects AS
SELECT api_group, resource, namespace, name, revision,
    troupe.api_version(o.body) AS api_version,
    troupe.kind(o.body) AS kind,
    (parsed.body #>> '{metadata,uid}') AS uid,
    coalesce(parsed.body #> '{metadata,labels}', '{}') AS labels,
    troupe.moment(parsed.body #>> '{metadata,creationTimestamp}') AS created_at,
    troupe.named(parsed.body #> '{metadata,ownerReferences}', 'controller', 'true') AS controller,
    parsed.body
FROM troupe.objects o,
    LATERAL (
        SELECT troupe.with_revision(troupe.redacted(api_group, resource, o.body), revision) AS body OFFSET 0
    ) parsed;

CREATE VIEW k8s.objects AS
SELECT api_group, resource, api_version, kind, nullif(namespace, '') AS namespace, name, revision, uid, labels,
    created_at, body
FROM troupe.parsed_objects;
COMMENT ON VIEW k8s.objects IS 'Every live object, custom resources too. Secrets appear without their values.';

CREATE VIEW k8s.pods AS
SELECT namespace, name,
    body #>> '{spec,nodeName}' AS node_name,
    body #>> '{status,phase}' AS phase,
    troupe.has_condition(body, 'Ready') AS ready,
    body -> 'metadata' ? 'deletionTimestamp' AS terminating,
    controller ->> 'kind' AS owner_kind,
    controller ->> 'name' AS owner,
    (SELECT coalesce(sum(restarts::integer), 0)
        FROM jsonb_path_query(body, 'lax $.status.*[*].restartCount') AS restarts) AS restarts,
    troupe.pod_total(body -> 'spec', 'requests', 'cpu') AS cpu_request,
    troupe.pod_total(body -> 'spec', 'requests', 'memory') AS memory_request,
    troupe.pod_total(body -> 'spec', 'limits', 'cpu') AS cpu_limit,
    troupe.pod_total(body -> 'spec', 'limits', 'memory') AS memory_limit,
    body #>> '{status,qosClass}' AS qos_class,
    body #>> '{status,podIP}' AS pod_ip,
    body #>> '{spec,serviceAccountName}' AS service_account,
    revision, uid, labels, created_at, body
FROM troupe.parsed_objects WHERE api_group = '' AND resource = 'pods';
COMMENT ON VIEW k8s.pods IS 'Pods. CPU is in cores and memory in bytes, counted as the scheduler counts them.';

CREATE VIEW k8s.containers AS
SELECT namespace, name AS pod_name,
    spec ->> 'name' AS name,
    CASE WHEN list.type = 'init' AND spec ->> 'restartPolicy' = 'Always' THEN 'sidecar' ELSE list.type END AS type,
    body #>> '{spec,nodeName}' AS node_name,
    spec ->> 'image' AS image,
    (SELECT min(state) FROM jsonb_object_keys(status -> 'state') AS state) AS state,
    coalesce(status #>> '{state,waiting,reason}', status #>> '{state,terminated,reason}') AS reason,
    coalesce((status -> 'ready')::boolean, false) AS ready,
    coalesce((status -> 'restartCount')::integer, 0) AS restarts,
    coalesce(status #> '{state,terminated}', status #> '{lastState,terminated}') ->> 'reason' AS last_exit_reason,
    (coalesce(status #> '{state,terminated}', status #> '{lastState,terminated}') -> 'exitCode')::integer
        AS last_exit_code,
    coalesce(k8s.quantity(spec #>> '{resources,requests,cpu}'), 0) AS cpu_request,
    coalesce(k8s.quantity(spec #>> '{resources,requests,memory}'), 0) AS memory_request,
    k8s.quantity(spec #>> '{resources,limits,cpu}') AS cpu_limit,
    k8s.quantity(spec #>> '{resources,limits,memory}') AS memory_limit,
    spec, status
FROM troupe.parsed_objects,
    (VALUES
        ('init', 'initContainers', 'initContainerStatuses'),
        ('app', 'containers', 'containerStatuses'),
        ('ephemeral', 'ephemeralContainers', 'ephemeralContainerStatuses')) AS list (type, specs, statuses),
    jsonb_array_elements(body -> 'spec' -> list.specs) AS spec,
    troupe.named(body -> 'status' -> list.statuses, 'name', spec ->> 'name') AS status
WHERE api_group = '' AND resource = 'pods';
COMMENT ON VIEW k8s.containers IS 'Each container of each pod, with its status.';

CREATE VIEW k8s.nodes AS
SELECT name,
    troupe.has_condition(body, 'Ready') AS ready,
    coalesce((body #> '{spec,unschedulable}')::boolean, false) AS unschedulable,
    troupe.named(body #> '{status,addresses}', 'type', 'InternalIP') ->> 'address' AS internal_ip,
    body #>> '{spec,podCIDR}' AS pod_cidr,
    (SELECT coalesce(jsonb_object_agg(key, k8s.quantity(value)), '{}')
        FROM jsonb_each_text(body #> '{status,allocatable}')) AS allocatable,
    k8s.quantity(body #>> '{status,allocatable,cpu}') AS allocatable_cpu,
    k8s.quantity(body #>> '{status,allocatable,memory}') AS allocatable_memory,
    k8s.quantity(body #>> '{status,allocatable,pods}') AS allocatable_pods,
    coalesce(body #> '{spec,taints}', '[]') AS taints,
    body #>> '{status,nodeInfo,kubeletVersion}' AS kubelet_version,
    revision, uid, labels, created_at, body
FROM troupe.parsed_objects WHERE api_group = '' AND resource = 'nodes';
COMMENT ON VIEW k8s.nodes IS 'Nodes. allocatable maps every resource to a number.';

CREATE VIEW k8s.deployments AS
SELECT namespace, name,
    (body #> '{spec,replicas}')::integer AS replicas,
    coalesce((body #> '{status,readyReplicas}')::integer, 0) AS ready_replicas,
    coalesce((body #> '{status,updatedReplicas}')::integer, 0) AS updated_replicas,
    coalesce((body #> '{status,availableReplicas}')::integer, 0) AS available_replicas,
    coalesce((body #> '{spec,paused}')::boolean, false) AS paused,
    ARRAY(SELECT container ->> 'image'
        FROM jsonb_array_elements(body #> '{spec,template,spec,containers}') AS container) AS images,
    body #> '{spec,selector}' AS selector,
    revision, uid, labels, created_at, body
FROM troupe.parsed_objects WHERE api_group = 'apps' AND resource = 'deployments';
COMMENT ON VIEW k8s.deployments IS 'Deployments.';

CREATE VIEW k8s.services AS
SELECT namespace, name,
    body #>> '{spec,type}' AS type,
    body #>> '{spec,clusterIP}' AS cluster_ip,
    coalesce(body #> '{spec,ports}', '[]') AS ports,
    nullif(body #> '{spec,selector}', '{}') AS selector,
    revision, uid, labels, created_at, body
FROM troupe.parsed_objects WHERE api_group = '' AND resource = 'services';
COMMENT ON VIEW k8s.services IS 'Services.';

CREATE VIEW k8s.events AS
SELECT namespace, name,
    body ->> 'type' AS type,
    body ->> 'reason' AS reason,
    body ->> 'message' AS message,
    body #>> '{involvedObject,kind}' AS object_kind,
    body #>> '{involvedObject,name}' AS object_name,
    body #>> '{involvedObject,uid}' AS object_uid,
    coalesce(nullif(body ->> 'reportingComponent', ''), body #>> '{source,component}') AS source,
    coalesce((body #> '{series,count}')::integer, (body -> 'count')::integer, 1) AS count,
    coalesce(troupe.moment(coalesce(body ->> 'firstTimestamp', body ->> 'eventTime')), created_at) AS first_seen,
    coalesce(
        troupe.moment(coalesce(body #>> '{series,lastObservedTime}', body ->> 'lastTimestamp', body ->> 'eventTime')),
        created_at) AS last_seen,
    revision, uid, labels, created_at, body
FROM troupe.parsed_objects WHERE api_group = '' AND resource = 'events';
COMMENT ON VIEW k8s.events IS 'Events that have not yet expired. Older ones are in k8s.history.';

-- What has yet to be copied from the log is shown too, so a query sees every change that has been answered.
CREATE VIEW k8s.history AS
SELECT revision, at AS changed_at, author, verb, cause, api_group, resource,
    troupe.api_version(body) AS api_version, troupe.kind(body) AS kind, nullif(namespace, '') AS namespace, name,
    troupe.with_revision(body, revision) AS body,
    CASE WHEN verb <> 'created' THEN (
        SELECT troupe.with_revision(earlier.body, earlier.revision) FROM troupe.history earlier
        WHERE (earlier.name, earlier.namespace, earlier.resource, earlier.api_group)
                = (h.name, h.namespace, h.resource, h.api_group)
            AND earlier.revision < h.revision
        ORDER BY earlier.revision DESC LIMIT 1)
    END AS previous_body
FROM troupe.history h
UNION ALL
SELECT revision, at, author, verb, cause, api_group, resource,
    troupe.api_version(body), troupe.kind(body), nullif(namespace, ''), name,
    troupe.with_revision(body, revision), troupe.with_revision(previous_body, previous_revision)
FROM troupe.told_changes
WHERE revision > (SELECT archived FROM troupe.history_marks) AND NOT is_renewal;
COMMENT ON VIEW k8s.history
    IS 'Each change that is kept, except Lease renewals. A deletion has the last state as its body.';

CREATE FUNCTION troupe.is_remembered(moment timestamptz)
RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    earliest timestamptz := (SELECT horizon_at FROM troupe.history_marks);
BEGIN
    IF moment < earliest THEN
        RAISE invalid_parameter_value USING MESSAGE = format('the history goes back only to %s', earliest);
    END IF;
    RETURN true;
END $$;

CREATE FUNCTION k8s.objects_at(moment timestamptz)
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
    WHERE latest.verb <> 'deleted' AND troupe.is_remembered(moment);
END;
COMMENT ON FUNCTION k8s.objects_at IS 'k8s.objects as it was at a moment within the history.';

-- The login for the schema `k8s`. It is made on first use, because that takes the right to create roles.
CREATE TABLE troupe.reader (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    role_name text NOT NULL,
    password text NOT NULL
);

-- Makes the role, or puts it back as it should be: a role may change its own password and defaults.
CREATE FUNCTION troupe.admit_reader(longest interval, most_connections integer, new_password boolean)
RETURNS troupe.reader
LANGUAGE plpgsql
AS $$
DECLARE
    reader troupe.reader;
    milliseconds bigint := ceil(extract(epoch FROM longest) * 1000);
    writer regprocedure;
BEGIN
    -- Roles belong to the whole server, which may hold the databases of several clusters.
    INSERT INTO troupe.reader AS r (role_name, password)
    SELECT 'troupe_reader_' || oid, replace(gen_random_uuid()::text, '-', '')
    FROM pg_database WHERE datname = current_database()
    ON CONFLICT (only_row) DO UPDATE SET password = CASE WHEN new_password THEN excluded.password ELSE r.password END
    RETURNING * INTO reader;

    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = reader.role_name) THEN
        -- Membership is what lets an owner who is no superuser end the role's sessions.
        EXECUTE format('CREATE ROLE %I ROLE CURRENT_USER', reader.role_name);
        EXECUTE format('REVOKE TEMPORARY ON DATABASE %I FROM PUBLIC', current_database());
        -- The ways in which a role that owns nothing can still write to the disk. Only a superuser can close them.
        FOR writer IN
            SELECT oid FROM pg_proc
            WHERE proname IN ('lo_creat', 'lo_create', 'lo_from_bytea', 'pg_logical_emit_message', 'pg_notify')
                AND current_setting('is_superuser')::boolean
        LOOP
            EXECUTE format('REVOKE EXECUTE ON FUNCTION %s FROM PUBLIC', writer);
        END LOOP;
    END IF;
    BEGIN
        EXECUTE format('ALTER ROLE %I LOGIN PASSWORD %L CONNECTION LIMIT %s',
            reader.role_name, reader.password, most_connections);
    EXCEPTION WHEN OTHERS THEN
        -- Raised anew, so that the server's log does not get the statement with the password in it.
        RAISE USING ERRCODE = SQLSTATE, MESSAGE = SQLERRM;
    END;
    EXECUTE format($grants$
        ALTER ROLE %1$I SET search_path = k8s;
        ALTER ROLE %1$I SET default_transaction_read_only = on;
        ALTER ROLE %1$I SET statement_timeout = %2$s;
        ALTER ROLE %1$I SET idle_in_transaction_session_timeout = %2$s;
        GRANT CONNECT ON DATABASE %3$I TO %1$I;
        GRANT USAGE ON SCHEMA k8s TO %1$I;
        GRANT SELECT ON ALL TABLES IN SCHEMA k8s TO %1$I;
    $grants$, reader.role_name, milliseconds, current_database());
    IF current_setting('is_superuser')::boolean THEN
        EXECUTE format('ALTER ROLE %I SET temp_file_limit = %L', reader.role_name, '1GB');
    END IF;
    IF new_password THEN
        PERFORM pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = reader.role_name;
    END IF;
    RETURN reader;
END $$;

-- Ends the reader's sessions that stand in the cluster's way, and counts them. The role's timeouts are only defaults,
-- which a session can lift. NULL if there is no reader.
CREATE FUNCTION troupe.dismiss_readers(longest interval)
RETURNS bigint
LANGUAGE sql
BEGIN ATOMIC
    SELECT (
        SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
        WHERE usename = role_name AND (
            -- An old snapshot keeps vacuum from reclaiming what compaction has removed.
            xact_start < clock_timestamp() - longest
            -- Other databases, such as template1, are open to every role and have none of the limits set here.
            OR datname <> current_database()
            -- Migrations wait for an advisory lock.
            OR pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory')))
    FROM troupe.reader;
END;
