-- What a restore keeps of the cluster that it replaces. See put_back.sql.
CREATE TEMPORARY TABLE kept_reader ON COMMIT DROP AS SELECT role_name, password, verifier FROM troupe.reader;
CREATE TEMPORARY TABLE kept_feed ON COMMIT DROP AS SELECT source, is_tailed FROM troupe.feed;
CREATE TEMPORARY TABLE kept_logins ON COMMIT DROP AS
SELECT id, service, name, issued_at, revoked, is_confined, verifier, issuer, public_key FROM troupe.logins;
CREATE TEMPORARY TABLE kept_scopes ON COMMIT DROP AS SELECT login, namespace, uid, since, until FROM troupe.login_scopes;
CREATE TEMPORARY TABLE kept_keys ON COMMIT DROP AS SELECT name, sealed FROM troupe.keys;
CREATE TEMPORARY TABLE kept_objects ON COMMIT DROP AS
SELECT api_group, resource, namespace, name, troupe.whole(body) AS body, troupe.to_jsonb(body) #>> '{metadata,uid}' AS uid FROM troupe.objects
WHERE (api_group, resource) = ('', 'nodes')
    OR (api_group, resource, name) = ('', 'namespaces', 'kube-system')
    OR (api_group, resource) = ('rbac.authorization.k8s.io', 'clusterrolebindings') AND name LIKE 'troupe:user:%';
