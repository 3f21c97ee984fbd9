-- What `troupe why` finds unwell, and views for more kinds.

-- The diagnosis is Rust, so an API server works it out and stores it here.
CREATE TABLE troupe.problems (
    namespace text COLLATE "C" NOT NULL,
    problem jsonb NOT NULL,
    namespace_uid text
);

CREATE VIEW k8s.problems AS
SELECT nullif(namespace, '') AS namespace,
    problem #>> '{object,kind}' AS kind,
    problem #>> '{object,name}' AS name,
    problem ->> 'reason' AS reason,
    problem ->> 'message' AS message,
    problem #>> '{root,kind}' AS root_kind,
    problem #>> '{root,name}' AS root_name,
    ARRAY(SELECT jsonb_array_elements_text(problem -> 'evidence')) AS evidence,
    nullif(problem ->> 'advice', '') AS advice,
    troupe.moment(problem ->> 'since') AS since,
    problem #>> '{object,uid}' AS uid
FROM troupe.problems p
-- The rows lag, and must not pass to a later namespace of the same name.
WHERE namespace = '' OR EXISTS (
    SELECT FROM troupe.objects o
    WHERE (o.api_group, o.resource, o.namespace, o.name) = ('', 'namespaces', '', p.namespace)
        AND troupe.to_jsonb(o.body) #>> '{metadata,uid}' = p.namespace_uid);
COMMENT ON VIEW k8s.problems IS 'What troupe why -A lists, some seconds behind the cluster.';

CREATE FUNCTION troupe.images(template jsonb)
RETURNS text[]
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ARRAY(SELECT container ->> 'image' FROM jsonb_array_elements(template #> '{spec,containers}') AS container);

CREATE VIEW k8s.statefulsets AS
SELECT namespace, name,
    (body #> '{spec,replicas}')::integer AS replicas,
    coalesce((body #> '{status,readyReplicas}')::integer, 0) AS ready_replicas,
    coalesce((body #> '{status,updatedReplicas}')::integer, 0) AS updated_replicas,
    coalesce((body #> '{status,availableReplicas}')::integer, 0) AS available_replicas,
    troupe.images(body #> '{spec,template}') AS images,
    body #> '{spec,selector}' AS selector,
    revision, uid, labels, created_at, body
FROM troupe.parsed_objects WHERE api_group = 'apps' AND resource = 'statefulsets';
COMMENT ON VIEW k8s.statefulsets IS 'StatefulSets.';

CREATE VIEW k8s.daemonsets AS
SELECT namespace, name,
    coalesce((body #> '{status,desiredNumberScheduled}')::integer, 0) AS desired,
    coalesce((body #> '{status,numberReady}')::integer, 0) AS ready,
    coalesce((body #> '{status,updatedNumberScheduled}')::integer, 0) AS updated,
    coalesce((body #> '{status,numberAvailable}')::integer, 0) AS available,
    troupe.images(body #> '{spec,template}') AS images,
    body #> '{spec,selector}' AS selector,
    revision, uid, labels, created_at, body
FROM troupe.parsed_objects WHERE api_group = 'apps' AND resource = 'daemonsets';
COMMENT ON VIEW k8s.daemonsets IS 'DaemonSets. The numbers count nodes.';

CREATE VIEW k8s.jobs AS
SELECT namespace, name,
    CASE
        WHEN troupe.has_condition(body, 'Complete') THEN 'Complete'
        WHEN troupe.has_condition(body, 'Failed') THEN 'Failed'
        WHEN troupe.has_condition(body, 'Suspended') THEN 'Suspended'
        ELSE 'Running'
    END AS state,
    (body #> '{spec,completions}')::integer AS completions,
    coalesce((body #> '{status,active}')::integer, 0) AS active,
    coalesce((body #> '{status,succeeded}')::integer, 0) AS succeeded,
    coalesce((body #> '{status,failed}')::integer, 0) AS failed,
    troupe.moment(body #>> '{status,startTime}') AS started_at,
    troupe.moment(body #>> '{status,completionTime}') AS completed_at,
    controller ->> 'name' AS owner,
    troupe.images(body #> '{spec,template}') AS images,
    revision, uid, labels, created_at, body
FROM troupe.parsed_objects WHERE api_group = 'batch' AND resource = 'jobs';
COMMENT ON VIEW k8s.jobs IS 'Jobs.';

CREATE VIEW k8s.cronjobs AS
SELECT namespace, name,
    body #>> '{spec,schedule}' AS schedule,
    coalesce((body #> '{spec,suspend}')::boolean, false) AS suspended,
    coalesce(jsonb_array_length(body #> '{status,active}'), 0) AS active,
    troupe.moment(body #>> '{status,lastScheduleTime}') AS last_scheduled_at,
    troupe.moment(body #>> '{status,lastSuccessfulTime}') AS last_succeeded_at,
    troupe.images(body #> '{spec,jobTemplate,spec,template}') AS images,
    revision, uid, labels, created_at, body
FROM troupe.parsed_objects WHERE api_group = 'batch' AND resource = 'cronjobs';
COMMENT ON VIEW k8s.cronjobs IS 'CronJobs.';

CREATE VIEW k8s.persistentvolumeclaims AS
SELECT namespace, name,
    body #>> '{status,phase}' AS phase,
    body #>> '{spec,storageClassName}' AS storage_class,
    body #>> '{spec,volumeName}' AS volume,
    k8s.quantity(body #>> '{spec,resources,requests,storage}') AS requested,
    k8s.quantity(body #>> '{status,capacity,storage}') AS capacity,
    ARRAY(SELECT jsonb_array_elements_text(body #> '{spec,accessModes}')) AS access_modes,
    revision, uid, labels, created_at, body
FROM troupe.parsed_objects WHERE api_group = '' AND resource = 'persistentvolumeclaims';
COMMENT ON VIEW k8s.persistentvolumeclaims IS 'PersistentVolumeClaims. Sizes are in bytes.';

SELECT troupe.confine_views(), troupe.grant_views();
