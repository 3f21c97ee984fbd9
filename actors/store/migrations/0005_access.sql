-- Who has looked at what, and the logins with which teams can look.

-- Reads of Secrets, and ways into containers. An empty name or namespace stands for all of them.
CREATE TABLE troupe.accesses (
    at timestamptz NOT NULL,
    revision bigint NOT NULL,  -- The head at the time.
    author text COLLATE "C" NOT NULL,
    impersonator text COLLATE "C",
    verb text NOT NULL,
    api_group text COLLATE "C" NOT NULL,
    resource text COLLATE "C" NOT NULL,
    namespace text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    detail text NOT NULL
);
CREATE INDEX ON troupe.accesses (name, namespace, at);
CREATE INDEX ON troupe.accesses (at);

CREATE VIEW k8s.accesses AS
SELECT at AS accessed_at, author, impersonator, verb, api_group, resource, nullif(namespace, '') AS namespace,
    nullif(name, '') AS name, detail, revision
FROM troupe.accesses;
COMMENT ON VIEW k8s.accesses IS 'Reads of Secrets by people, and each exec, attach and port-forward.';

-- Removes the records that are older than `kept_for`. Beyond `most_kept`, whoever has the most loses their oldest, so
-- that nobody can push out another's. Gives how many went, which is at most `step`.
CREATE FUNCTION troupe.prune_accesses(kept_for interval, most_kept bigint, step bigint)
RETURNS bigint
LANGUAGE plpgsql
AS $$
DECLARE
    removed bigint;
    excess bigint;
    busiest record;
BEGIN
    DELETE FROM troupe.accesses
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM troupe.accesses WHERE at < now() - kept_for LIMIT step));
    GET DIAGNOSTICS removed = ROW_COUNT;
    excess := (SELECT count(*) FROM troupe.accesses) - most_kept;
    IF removed = 0 AND excess > 0 THEN
        SELECT coalesce(impersonator, author) AS person, count(*) AS records INTO busiest
        FROM troupe.accesses GROUP BY 1 ORDER BY 2 DESC LIMIT 1;
        -- Half at most, since by then another may have the most.
        DELETE FROM troupe.accesses WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM troupe.accesses WHERE coalesce(impersonator, author) = busiest.person
            ORDER BY at LIMIT least(step, excess, (busiest.records + 1) / 2)));
        GET DIAGNOSTICS removed = ROW_COUNT;
    END IF;
    RETURN removed;
END $$;

-- Named logins. One that is revoked keeps its row, so that no restore brings it back.
CREATE TABLE troupe.logins (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),  -- It names the role, or the NATS account.
    service text NOT NULL CHECK (service IN ('sql', 'feed')),
    name text COLLATE "C" NOT NULL,
    issued_at timestamptz NOT NULL DEFAULT now(),
    revoked boolean NOT NULL DEFAULT false,
    is_confined boolean NOT NULL DEFAULT false,
    verifier text,  -- For SQL: what Postgres checks a password against.
    issuer text,  -- For the feed: the bus key, with which the login ends.
    public_key text  -- For a login of format 1, which is one user in the account that `troupe feed tail` uses.
);
INSERT INTO troupe.logins (id, service, name, issued_at, revoked, public_key)
SELECT md5(public_key)::uuid, 'feed', name, issued_at, revoked, public_key FROM troupe.feed_logins;
DROP TABLE troupe.feed_logins;

-- Whether that account has a stream.
ALTER TABLE troupe.feed ADD is_tailed boolean NOT NULL DEFAULT true;
ALTER TABLE troupe.reader ADD verifier text;

-- What a confined login sees: one life of a namespace, and neither an earlier nor a later one of its name.
CREATE TABLE troupe.login_scopes (
    login uuid NOT NULL,
    namespace text COLLATE "C" NOT NULL,
    uid text NOT NULL,
    since bigint NOT NULL,  -- Its first revision,
    until bigint,  -- and its last, once it has been deleted.
    PRIMARY KEY (login, namespace)
);

CREATE FUNCTION troupe.end_scopes()
RETURNS trigger
LANGUAGE plpgsql
AS $$
BEGIN
    UPDATE troupe.login_scopes SET until = (SELECT revision FROM troupe.head) WHERE namespace = OLD.name AND until IS NULL;
    RETURN NULL;
END $$;
CREATE TRIGGER end_scopes AFTER DELETE ON troupe.objects
FOR EACH ROW WHEN (OLD.resource = 'namespaces' AND OLD.api_group = '') EXECUTE FUNCTION troupe.end_scopes();

-- Confines a login to a namespace as it is now. NULL if there is none of that name.
CREATE FUNCTION troupe.add_scope(login uuid, namespace_name text)
RETURNS boolean
LANGUAGE sql
BEGIN ATOMIC
    INSERT INTO troupe.login_scopes (login, namespace, uid, since)
    SELECT login, namespace_name, body #>> '{metadata,uid}', coalesce(
        (SELECT max(revision) FROM k8s.history
            WHERE (name, resource, api_group, verb) = (namespace_name, 'namespaces', '', 'created')),
        -- Its creation is no longer kept, and a creationTimestamp has whole seconds.
        (SELECT max(revision) + 1 FROM troupe.history
            WHERE namespace = namespace_name
                AND at < troupe.moment(live.body #>> '{metadata,creationTimestamp}') + interval '1 s'),
        0)
    FROM (
        SELECT troupe.to_jsonb(body) AS body FROM troupe.objects
        WHERE (api_group, resource, namespace, name) = ('', 'namespaces', '', namespace_name) FOR SHARE
    ) live
    RETURNING true;
END;

CREATE FUNCTION troupe.role_of(login uuid)
RETURNS text
LANGUAGE sql IMMUTABLE
RETURN 'troupe_login_' || replace(login::text, '-', '');

-- Every role that has been given the views.
CREATE VIEW troupe.readers AS
SELECT role_name, coalesce(verifier, password) AS secret, verifier, 'k8s' AS schema, true AS is_shared, false AS revoked
FROM troupe.reader
UNION ALL
SELECT troupe.role_of(id), verifier, verifier, CASE WHEN is_confined THEN 'confined' ELSE 'k8s' END, false, revoked
FROM troupe.logins WHERE service = 'sql';

CREATE VIEW troupe.own_scopes AS
SELECT namespace, since FROM troupe.login_scopes JOIN troupe.logins ON id = login
WHERE troupe.role_of(id) = session_user AND until IS NULL AND NOT revoked;

-- An earlier release that restores a backup leaves this behind.
DROP SCHEMA IF EXISTS confined CASCADE;
CREATE SCHEMA confined;
COMMENT ON SCHEMA confined IS 'The schema k8s, as far as it concerns the namespaces of this login.';

CREATE FUNCTION confined.objects_at(moment timestamptz)
RETURNS SETOF k8s.objects
LANGUAGE plpgsql STABLE STRICT SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    scope record;
BEGIN
    FOR scope IN SELECT * FROM troupe.own_scopes LOOP
        -- With constants, so that the planner leaves out the other namespaces before their horizons are looked at.
        RETURN QUERY EXECUTE format(
            'SELECT * FROM (SELECT * FROM k8s.objects_at(%L) WHERE namespace = %L OFFSET 0) own WHERE revision >= %s',
            moment, scope.namespace, scope.since);
    END LOOP;
END $$;

-- Gives `confined` a view for each one in `k8s` that has a namespace. A migration that changes those calls this again.
--
-- A barrier alone still lets the planner try a query's own comparisons first, and EXPLAIN ANALYZE would then count
-- other teams' rows that meet them. OFFSET 0 lets none through.
CREATE FUNCTION troupe.confine_views()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    view_name text;
BEGIN
    FOR view_name IN
        SELECT relname FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
        WHERE relnamespace = 'k8s'::regnamespace AND relkind = 'v' AND attname = 'namespace'
    LOOP
        EXECUTE format(
            'CREATE OR REPLACE VIEW confined.%1$I WITH (security_barrier) AS
             SELECT * FROM k8s.%1$I v WHERE namespace = ANY (ARRAY(SELECT namespace FROM troupe.own_scopes)) %2$s OFFSET 0',
            view_name,
            CASE WHEN view_name IN ('history', 'accesses') THEN
                'AND revision >= ((SELECT jsonb_object_agg(namespace, since) FROM troupe.own_scopes) -> v.namespace)::bigint'
            END);
    END LOOP;
END $$;

-- Gives each reader its views. A migration that adds one, and a restore, call this.
CREATE FUNCTION troupe.grant_views()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    reader record;
BEGIN
    FOR reader IN SELECT * FROM troupe.readers JOIN pg_roles ON rolname = role_name WHERE NOT revoked LOOP
        EXECUTE format(
            'GRANT CONNECT ON DATABASE %3$I TO %1$I; GRANT USAGE ON SCHEMA k8s, %2$I TO %1$I;
             GRANT SELECT ON ALL TABLES IN SCHEMA %2$I TO %1$I',
            reader.role_name, reader.schema, current_database());
    END LOOP;
END $$;

SELECT troupe.confine_views(), troupe.grant_views();

-- The ways in which a role that owns nothing can still write to the disk. Only a superuser can close the functions.
CREATE FUNCTION troupe.close_database()
RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    writer regprocedure;
BEGIN
    EXECUTE format('REVOKE TEMPORARY ON DATABASE %I FROM PUBLIC', current_database());
    FOR writer IN
        SELECT oid FROM pg_proc
        WHERE proname IN ('lo_creat', 'lo_create', 'lo_from_bytea', 'pg_logical_emit_message', 'pg_notify')
            AND current_setting('is_superuser')::boolean
    LOOP
        EXECUTE format('REVOKE EXECUTE ON FUNCTION %s FROM PUBLIC', writer);
    END LOOP;
END $$;

DROP FUNCTION troupe.admit_reader;

-- Makes each reader's role what it should be, or removes it. Postgres lets any role change its own password and
-- defaults, so one that has done so loses its sessions, and gets Troupe's back. Gives how many roles that was.
--
-- Only a superuser can see that a password differs. So that of the role `renewed` is set in any case.
CREATE FUNCTION troupe.mend_readers(longest interval, shared_sessions integer, named_sessions integer, renewed text)
RETURNS bigint
LANGUAGE plpgsql
SET lock_timeout = '2s'
AS $$
DECLARE
    is_superuser boolean := current_setting('is_superuser')::boolean;
    milliseconds bigint := ceil(extract(epoch FROM longest) * 1000);
    reader record;
    wanted text[];
    setting text;
    has_strayed boolean;
    mended bigint := 0;
BEGIN
    LOCK troupe.reader IN EXCLUSIVE MODE;
    FOR reader IN
        SELECT r.*, oid, rolcanlogin, rolconnlimit, CASE WHEN is_shared THEN shared_sessions ELSE named_sessions END AS sessions
        FROM troupe.readers r LEFT JOIN pg_roles ON rolname = role_name WHERE NOT revoked OR oid IS NOT NULL
    LOOP
        IF reader.revoked THEN
            PERFORM pg_terminate_backend(pid) FROM pg_stat_activity WHERE usesysid = reader.oid;
            -- In two steps, so that a session which slips in before the first commits still has a role to be found by.
            EXECUTE format(CASE WHEN reader.rolcanlogin THEN 'ALTER ROLE %I NOLOGIN' ELSE 'DROP OWNED BY %1$I; DROP ROLE %1$I' END,
                reader.role_name);
            CONTINUE;
        END IF;

        wanted := ARRAY[
            'search_path=' || CASE reader.schema WHEN 'k8s' THEN 'k8s' ELSE 'confined, k8s' END,
            'default_transaction_read_only=on',
            'statement_timeout=' || milliseconds,
            'idle_in_transaction_session_timeout=' || milliseconds
        ] || CASE WHEN is_superuser THEN ARRAY['temp_file_limit=1048576'] END;
        has_strayed := reader.rolconnlimit IS DISTINCT FROM reader.sessions
            OR (SELECT count(*) <> 1 OR NOT bool_and(setdatabase = 0 AND setconfig = wanted)
                FROM pg_db_role_setting WHERE setrole = reader.oid);
        IF is_superuser AND reader.verifier IS NOT NULL THEN
            has_strayed := has_strayed
                OR reader.verifier IS DISTINCT FROM (SELECT rolpassword FROM pg_authid WHERE oid = reader.oid);
        END IF;
        CONTINUE WHEN NOT has_strayed AND (is_superuser OR reader.role_name IS DISTINCT FROM renewed);

        IF reader.oid IS NULL THEN
            -- Membership is what lets an owner who is no superuser end the role's sessions.
            EXECUTE format('CREATE ROLE %I ROLE CURRENT_USER', reader.role_name);
            PERFORM troupe.close_database(), troupe.grant_views();
        ELSIF has_strayed THEN
            mended := mended + 1;
            PERFORM pg_terminate_backend(pid) FROM pg_stat_activity WHERE usesysid = reader.oid;
        END IF;
        BEGIN
            EXECUTE format('ALTER ROLE %I LOGIN PASSWORD %L CONNECTION LIMIT %s', reader.role_name, reader.secret, reader.sessions);
        EXCEPTION WHEN OTHERS THEN
            -- Raised anew, so that the server's log does not get the statement with the secret in it.
            RAISE USING ERRCODE = SQLSTATE, MESSAGE = SQLERRM;
        END;
        FOR setting IN
            SELECT coalesce('IN DATABASE ' || quote_ident(datname), '') || ' RESET ALL'
            FROM pg_db_role_setting LEFT JOIN pg_database d ON d.oid = setdatabase WHERE setrole = reader.oid
            UNION ALL SELECT 'SET ' || unnest(wanted)
        LOOP
            EXECUTE format('ALTER ROLE %I %s', reader.role_name, setting);
        END LOOP;
    END LOOP;
    RETURN mended;
END $$;

-- Ends the readers' sessions that stand in the cluster's way, and counts them. A role's timeouts are only defaults,
-- which a session can lift.
CREATE OR REPLACE FUNCTION troupe.dismiss_readers(longest interval)
RETURNS bigint
LANGUAGE sql
BEGIN ATOMIC
    SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
    WHERE usename IN (SELECT role_name FROM troupe.readers) AND (
        -- An old snapshot keeps vacuum from reclaiming what compaction has removed.
        xact_start < clock_timestamp() - longest
        -- Other databases, such as template1, are open to every role and have none of the limits set here.
        OR datname <> current_database()
        -- A reader has nothing to write, and one that has begun to could hold its own role against being mended.
        OR backend_xid IS NOT NULL
        -- Migrations wait for an advisory lock.
        OR pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory'));
END;
