-- Postgres inlines an IMMUTABLE function only if all that it calls is so too, and jsonb_build_object is not. With that
-- in a function of its own, a change that is no Secret's passes troupe.redacted without a call.

CREATE FUNCTION troupe.redacted_secret(body text)
RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN '{"apiVersion":"v1","kind":"Secret",' || substr(jsonb_set_lax(
    troupe.to_jsonb(body) - ARRAY['sealed', 'apiVersion', 'kind'],
    '{metadata,annotations}',
    nullif(jsonb_strip_nulls(jsonb_build_object(
        'kubernetes.io/service-account.name',
        troupe.to_jsonb(body) #> '{metadata,annotations,kubernetes.io/service-account.name}',
        'kubernetes.io/service-account.uid',
        troupe.to_jsonb(body) #> '{metadata,annotations,kubernetes.io/service-account.uid}')), '{}'),
    true, 'delete_key')::text, 2);

CREATE OR REPLACE FUNCTION troupe.redacted(api_group text, resource text, body text)
RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN resource = 'secrets' AND api_group = '' THEN troupe.redacted_secret(body) ELSE body END;
