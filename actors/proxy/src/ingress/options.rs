//! What an Ingress's annotations and a Service's port ask of the proxy. No I/O.

use k8s_openapi::api::core::v1::ServicePort;
use serde_json::Value;
use smol_str::SmolStr;
use troupe_model::ingress::unmet_guard;

const OWN: &str = "troupe.io";
/// Most charts set ingress-nginx's annotations, so those that mean the same here are read too.
const NGINX: &str = "nginx.ingress.kubernetes.io";

/// How a backend is spoken to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct BackendProtocol {
    pub tls: bool,
    pub http2: bool,
}

impl BackendProtocol {
    fn named(name: &str) -> Option<Self> {
        let (tls, http2) = match name.to_ascii_lowercase().trim_start_matches("kubernetes.io/") {
            "http" | "ws" => (false, false),
            "https" | "wss" => (true, false),
            "h2c" | "grpc" => (false, true),
            "h2" | "grpcs" => (true, true),
            _ => return None,
        };
        Some(Self { tls, http2 })
    }
}

/// When plain HTTP is redirected to HTTPS.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Redirect {
    Never,
    WithCertificate,
    Always,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// The Ingress asks for protection that Troupe cannot give, so nobody is let in.
    pub is_closed: bool,
    pub redirect: Redirect,
    /// The host that the backend is asked for, in place of the client's.
    pub upstream_host: Option<SmolStr>,
    protocol: Option<BackendProtocol>,
}

impl Options {
    pub fn of(annotations: &Value) -> Self {
        let under = |prefix: &str, name: &str| annotations[format!("{prefix}/{name}")].as_str().map(str::trim);
        let read = |name| under(OWN, name).or_else(|| under(NGINX, name)).filter(|value| !value.is_empty());
        let redirect = match (read("force-ssl-redirect"), read("ssl-redirect")) {
            (Some("true"), _) => Redirect::Always,
            (_, Some("true")) => Redirect::WithCertificate,
            _ => Redirect::Never,
        };
        Self {
            is_closed: unmet_guard(annotations).is_some(),
            redirect,
            upstream_host: read("upstream-vhost").map(SmolStr::from),
            protocol: read("backend-protocol").and_then(BackendProtocol::named),
        }
    }

    /// The annotation decides, or else the port's `appProtocol`, or else its name.
    pub fn protocol(&self, port: Option<&ServicePort>) -> BackendProtocol {
        let stated =
            port.and_then(|port| port.app_protocol.as_deref().or(port.name.as_deref().filter(|it| *it == "https")));
        self.protocol.or_else(|| BackendProtocol::named(stated?)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_annotation_or_else_the_port_names_the_protocol() {
        for (annotations, port, wanted) in [
            (json!({}), json!({"port": 443}), "http"),
            (json!({}), json!({"port": 1, "name": "https"}), "https"),
            (json!({}), json!({"port": 1, "name": "grpc"}), "http"),
            (json!({}), json!({"port": 1, "name": "https", "appProtocol": "http"}), "http"),
            (json!({}), json!({"port": 1, "appProtocol": "kubernetes.io/h2c"}), "h2c"),
            (json!({}), json!({"port": 1, "appProtocol": "example.org/other"}), "http"),
            (json!({"nginx.ingress.kubernetes.io/backend-protocol": "GRPCS"}), json!({"port": 1}), "h2"),
            (json!({"troupe.io/backend-protocol": "http"}), json!({"port": 1, "appProtocol": "https"}), "http"),
        ] {
            let found = Options::of(&annotations).protocol(Some(&serde_json::from_value(port.clone()).unwrap()));
            assert_eq!(Some(found), BackendProtocol::named(wanted), "{annotations} {port}");
        }
    }
}
