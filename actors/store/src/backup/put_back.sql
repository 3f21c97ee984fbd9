-- Gives a restored cluster the credentials that set_aside.sql kept of the one before it.
INSERT INTO troupe.reader (role_name, password, verifier) SELECT * FROM kept_reader;
INSERT INTO troupe.feed AS f (source, is_tailed) SELECT * FROM kept_feed
ON CONFLICT (only_row) DO UPDATE SET is_tailed = f.is_tailed OR excluded.is_tailed;
INSERT INTO troupe.logins AS l (id, service, name, issued_at, revoked, is_confined, verifier, issuer, public_key)
SELECT * FROM kept_logins
ON CONFLICT (id) DO UPDATE SET revoked = l.revoked OR excluded.revoked, verifier = excluded.verifier, issuer = excluded.issuer;

-- A scope holds only if the restored namespace is the very one that it was given for.
INSERT INTO troupe.login_scopes (login, namespace, uid, since, until) SELECT * FROM kept_scopes ON CONFLICT DO NOTHING;
DELETE FROM troupe.login_scopes s WHERE NOT EXISTS (
    SELECT FROM k8s.objects o WHERE (o.api_group, o.resource, o.name) = ('', 'namespaces', s.namespace) AND o.uid = s.uid);
UPDATE troupe.login_scopes SET until = NULL;

DO $$
BEGIN
    -- The rest means nothing to the backup of another cluster.
    IF NOT EXISTS (SELECT FROM kept_objects JOIN k8s.objects USING (api_group, resource, name, uid) WHERE resource = 'namespaces') THEN
        RETURN;
    END IF;

    -- Retired keys stay retired. Those of Secrets are never removed, so every one that either side has is kept.
    DELETE FROM troupe.keys WHERE name NOT LIKE 'secrets%' AND split_part(name, '/', 1) IN (SELECT split_part(name, '/', 1) FROM kept_keys);
    INSERT INTO troupe.keys SELECT * FROM kept_keys ON CONFLICT (name) DO NOTHING;

    -- Certificates of users and of joined nodes end with an object. Those that have ended stay so, and later users stay.
    WITH restored AS (
        SELECT *, troupe.to_jsonb(body) -> 'metadata' AS metadata FROM troupe.objects
        WHERE (api_group, resource) = ('', 'nodes')
            OR (api_group, resource) = ('rbac.authorization.k8s.io', 'clusterrolebindings') AND name LIKE 'troupe:user:%'
    ), differing AS (
        SELECT api_group, resource, namespace, name, CASE WHEN resource <> 'nodes' THEN kept.body END AS body,
            restored.revision AS previous_revision, restored.body AS previous_body
        FROM restored FULL JOIN kept_objects kept USING (api_group, resource, namespace, name)
        WHERE metadata ->> 'uid' IS DISTINCT FROM kept.uid
            AND (resource = 'clusterrolebindings' OR metadata -> 'annotations' ? 'troupe.io/certified-by')
    ), logged AS (
        INSERT INTO troupe.changes
            (revision, api_group, resource, namespace, name, body, previous_revision, previous_body, author, at)
        SELECT head.revision + row_number() OVER (), differing.*, 'system:troupe:restore', now() FROM differing, troupe.head
        RETURNING *
    ), stored AS (
        INSERT INTO troupe.objects SELECT api_group, resource, namespace, name, revision, body FROM logged WHERE body IS NOT NULL
        ON CONFLICT (api_group, resource, namespace, name) DO UPDATE SET revision = excluded.revision, body = excluded.body
    ), deleted AS (
        DELETE FROM troupe.objects o USING logged l
        WHERE l.body IS NULL AND (o.api_group, o.resource, o.namespace, o.name) = (l.api_group, l.resource, l.namespace, l.name)
    )
    UPDATE troupe.head SET revision = revision + (SELECT count(*) FROM logged);
END $$;
