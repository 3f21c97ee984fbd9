//! A kubeconfig for one user with a client certificate.

use base64::prelude::*;
use serde_json::json;

use crate::KeyError;
use crate::ca::KeyPairPem;

pub struct Kubeconfig<'a> {
    /// A URL.
    pub server: &'a str,
    /// As PEM.
    pub ca: &'a str,
    pub user: &'a str,
    pub identity: &'a KeyPairPem,
    pub namespace: Option<&'a str>,
}

impl Kubeconfig<'_> {
    pub fn to_yaml(&self) -> Result<String, KeyError> {
        let [ca, certificate, key] =
            [self.ca, &self.identity.certificate, &sec1(&self.identity.key)?].map(|pem| BASE64_STANDARD.encode(pem));
        // JSON's strings are YAML's too, and keep a name from being read as anything else.
        let user = json!(self.user);
        let server = self.server;
        let namespace = self.namespace.map(|name| format!(", namespace: {}", json!(name))).unwrap_or_default();
        Ok(format!(
            "apiVersion: v1
kind: Config
current-context: troupe
contexts:
- name: troupe
  context: {{cluster: troupe, user: {user}{namespace}}}
clusters:
- name: troupe
  cluster:
    server: {server}
    certificate-authority-data: {ca}
users:
- name: {user}
  user:
    client-certificate-data: {certificate}
    client-key-data: {key}
"
        ))
    }
}

/// The EC key inside a PKCS #8 one. Some clients, such as fabric8's for Java, read no other form.
fn sec1(pkcs8: &str) -> Result<String, KeyError> {
    let outer = pem::parse(pkcs8).map_err(KeyError::unreadable)?;
    let parts = yasna::parse_der(outer.contents(), |reader| {
        reader.read_sequence(|outer| {
            outer.next().read_u8()?;
            let curve = outer.next().read_sequence(|algorithm| {
                algorithm.next().read_oid()?;
                algorithm.next().read_oid()
            })?;
            let inner = outer.next().read_bytes()?;
            Ok((curve, yasna::parse_der(&inner, |key| key.collect_sequence_of(|part| part.read_der()))?))
        })
    });
    let (curve, parts) = parts.map_err(KeyError::unreadable)?;
    // On its own, the key must name its curve: after its version and its secret, and before its public point.
    let (before, after) = parts.split_at_checked(2).ok_or(KeyError::Damaged)?;
    let key = yasna::construct_der(|writer| {
        writer.write_sequence(|into| {
            before.iter().for_each(|part| into.next().write_der(part));
            into.next().write_tagged(yasna::Tag::context(0), |writer| writer.write_oid(&curve));
            after.iter().for_each(|part| into.next().write_der(part));
        })
    });
    Ok(crate::ca::encode(&pem::Pem::new("EC PRIVATE KEY", key)))
}
