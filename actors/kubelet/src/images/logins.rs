//! Which of a pod's pull secrets are for the registry of an image.

use std::cmp::Reverse;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde_json::Value;
use troupe_model::Json;

use super::name::split_registry;
use crate::inputs::Entries;
use crate::runtime::cri;

const DOCKER_HUB: &str = "docker.io";

/// The logins in `secrets` that apply to `image`, the most specific first.
pub fn matching(secrets: &[Entries], image: &str) -> Vec<cri::AuthConfig> {
    let image = match split_registry(image) {
        (Some(_), _) => image.into(),
        (None, path) if path.contains('/') => format!("{DOCKER_HUB}/{path}"),
        (None, name) => format!("{DOCKER_HUB}/library/{name}"),
    };
    let (host, path) = split(&image);
    let mut found = Vec::new();
    for secret in secrets {
        let read = |key: &str| secret.get(key).and_then(|text| serde_json::from_slice::<Value>(text).ok());
        let registries = read(".dockerconfigjson").map(|mut file| file.remove("auths")).or_else(|| read(".dockercfg"));
        for (registry, login) in registries.iter().flat_map(Json::entries) {
            let (pattern, prefix) = split(registry);
            let prefix = without_version(prefix);
            if host_matches(pattern, host) && path.starts_with(prefix) {
                found.push((Reverse((prefix.len(), !pattern.contains('*'))), read_login(login)));
            }
        }
    }
    found.sort_by_key(|(rank, _)| *rank);
    found.into_iter().map(|(_, login)| login).collect()
}

/// `auth` is `USER:PASSWORD` in base64, and wins over the two fields. The runtime takes it only padded, and alone.
fn read_login(login: &Value) -> cri::AuthConfig {
    let auth: String = login["auth"].text().split_whitespace().collect();
    let decoded = STANDARD_NO_PAD.decode(auth.trim_end_matches('=')).unwrap_or_default();
    let decoded = String::from_utf8_lossy(&decoded);
    let (username, password) = decoded.split_once(':').unwrap_or((login["username"].text(), login["password"].text()));
    cri::AuthConfig {
        username: username.into(),
        password: password.into(),
        identity_token: login["identitytoken"].text().into(),
        ..Default::default()
    }
}

/// The host and the path, without the scheme.
fn split(address: &str) -> (&str, &str) {
    let address = address.split_once("://").map_or(address, |(_, rest)| rest);
    let (host, path) = address.split_once('/').unwrap_or((address, ""));
    (if matches!(host, "index.docker.io" | "registry-1.docker.io") { DOCKER_HUB } else { host }, path)
}

/// A login's path, without the version of the registry's API that `docker login` may have put first.
fn without_version(path: &str) -> &str {
    match path.split_once('/').unwrap_or((path, "")) {
        ("v1" | "v2", rest) => rest,
        _ => path,
    }
}

/// A `*` stands for part of one label of the host's name, and never for the port.
fn host_matches(pattern: &str, host: &str) -> bool {
    let [(pattern, wanted_port), (host, port)] = [pattern, host].map(|it| it.split_once(':').unwrap_or((it, "")));
    let label_matches = |(pattern, label): (&str, &str)| match pattern.split_once('*') {
        Some((start, end)) => label.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == label,
    };
    wanted_port == port
        && pattern.split('.').count() == host.split('.').count()
        && pattern.split('.').zip(host.split('.')).all(label_matches)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_login_is_read_in_every_form() {
        for login in [
            json!({"username": "me", "password": "a:bc"}),
            json!({"auth": "bWU6YTpiYw=="}),
            json!({"auth": "bWU6YTpiYw"}),
            json!({"auth": "bWU6\r\nYTpiYw==\n"}),
            json!({"auth": "bWU6YTpiYw==", "username": "stale"}),
        ] {
            let read = read_login(&login);
            assert_eq!([read.username, read.password, read.auth], ["me", "a:bc", ""], "{login}");
        }
    }

    #[test]
    fn a_login_goes_only_to_its_own_registry() {
        let auths = json!({"auths": {
            "https://index.docker.io/v1/": {"username": "hub"},
            "*.example.com": {"username": "any"},
            "eu.example.com/team": {"username": "team"},
            "eu.example.com:5000": {"username": "port"},
            "https://us.example.org/v2/team": {"username": "versioned"},
        }});
        let secrets = [Entries::from([(".dockerconfigjson".into(), auths.to_string().into_bytes())])];
        let cases: [(&str, &[&str]); 9] = [
            ("us.example.org/team/app", &["versioned"]),
            ("us.example.org/other", &[]),
            ("nginx", &["hub"]),
            ("someone/app:1", &["hub"]),
            ("eu.example.com/team/app", &["team", "any"]),
            ("eu.example.com/other", &["any"]),
            ("eu.example.com:5000/app", &["port"]),
            ("eu.example.com.elsewhere.net/team/app", &[]),
            ("localhost/app", &[]),
        ];
        for (image, users) in cases {
            let found: Vec<_> = matching(&secrets, image).into_iter().map(|login| login.username).collect();
            assert_eq!(found, users, "{image}");
        }
    }
}
