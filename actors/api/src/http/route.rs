//! What a URL names, read without knowing which resources exist: authorization comes before that is revealed.

use http::Method;
use percent_encoding::percent_decode_str;
use troupe_model::{Key, Resource};

#[derive(Debug, PartialEq)]
pub struct Target {
    /// An empty namespace or name means that the URL has none.
    pub key: Key,
    pub version: String,
    pub subresource: String,
    /// What follows the subresource, still escaped, with its leading slash.
    pub rest: String,
    /// The older form of a watch, with `/watch/` in the path.
    pub watch: bool,
}

impl Target {
    /// `None` for a path that is not a resource's, such as `/version` or `/apis/apps`.
    pub fn parse(path: &str) -> Option<Self> {
        let segments: Vec<&str> = path.strip_prefix('/')?.split('/').collect();
        let (group, version, segments) = match &segments[..] {
            ["api", version, rest @ ..] => ("", version, rest),
            ["apis", group, version, rest @ ..] if !group.is_empty() => (*group, version, rest),
            _ => return None,
        };
        let watched = segments.strip_prefix(&["watch"]);
        let (namespace, segments) = match watched.unwrap_or(segments) {
            ["namespaces", namespace, rest @ ..] if !matches!(rest, [] | ["" | "status" | "finalize", ..]) => {
                (*namespace, rest)
            }
            segments => ("", segments),
        };
        let text = |segment: &str| percent_decode_str(segment).decode_utf8_lossy().into_owned();
        let [plural, name, subresource] = [0, 1, 2].map(|index| text(segments.get(index).unwrap_or(&"")));
        (!plural.is_empty()).then(|| Self {
            key: Resource::new(&text(group), &plural).key(&text(namespace), &name),
            version: text(version),
            subresource,
            rest: segments.iter().skip(3).flat_map(|segment| ["/", segment]).collect(),
            watch: watched.is_some(),
        })
    }

    /// The verb that roles know this request by.
    pub fn verb(&self, method: &Method, asks_to_watch: bool) -> &'static str {
        match (method.as_str(), self.key.name.is_empty()) {
            ("GET" | "HEAD", _) if self.watch => "watch",
            ("GET" | "HEAD", true) if asks_to_watch => "watch",
            ("GET" | "HEAD", true) => "list",
            ("GET" | "HEAD", false) => "get",
            ("POST", _) => "create",
            ("PUT", _) => "update",
            ("PATCH", _) => "patch",
            ("DELETE", true) => "deletecollection",
            ("DELETE", false) => "delete",
            _ => "",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_name_what_they_should() {
        let cases = [
            ("/api/v1/pods", "pods/", "", ""),
            ("/api/v1/namespaces/a", "namespaces/a", "", ""),
            ("/api/v1/namespaces/a/finalize", "namespaces/a", "finalize", ""),
            ("/api/v1/watch/namespaces/a/secrets/b", "secrets/a/b", "", ""),
            ("/apis/apps/v1/namespaces/a/deployments/", "deployments.apps/a/", "", ""),
            (
                "/apis/rbac.authorization.k8s.io/v1/clusterroles/a%3Ab",
                "clusterroles.rbac.authorization.k8s.io/a:b",
                "",
                "",
            ),
            ("/api/v1/namespaces/a/pods/b/proxy/x%2Fy/", "pods/a/b", "proxy", "/x%2Fy/"),
        ];
        for (path, key, subresource, rest) in cases {
            let target = Target::parse(path).unwrap();
            assert_eq!((&*target.key.to_string(), &*target.subresource, &*target.rest), (key, subresource, rest));
        }
        for path in ["/", "/version", "/api/v1", "/api/v1/", "/apis/apps/v1", "/apis//v1/pods", "*"] {
            assert_eq!(Target::parse(path), None, "{path}");
        }
    }
}
