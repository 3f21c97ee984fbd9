//! Keeps a role in one namespace from being root on its nodes, as it is wherever pods may be privileged.

use http::Method;
use serde_json::{Value, json};

use super::{ApiClient, segment};
use crate::error::Result;
use crate::terminal::note;

const LABEL: &str = "pod-security.kubernetes.io/enforce";
const DEFAULT_LEVEL: &str = "baseline";

/// A level that a namespace is to be given.
pub struct PodSecurity<'a> {
    namespace: &'a str,
    level: &'a str,
}

impl<'a> PodSecurity<'a> {
    /// The level that was `chosen`, or else the default if the namespace has none. That must suit the pods that it has.
    pub async fn for_namespace(
        client: &ApiClient,
        namespace: &'a str,
        chosen: Option<&'a str>,
    ) -> Result<Option<Self>> {
        let wanted = Self { namespace, level: chosen.unwrap_or(DEFAULT_LEVEL) };
        if chosen.is_none() {
            if !client.send(Method::GET, &wanted.path(), &Value::Null).await?["metadata"]["labels"][LABEL].is_null() {
                return Ok(None);
            }
            let warnings =
                client.warnings(Method::PATCH, &(wanted.apply_path() + "&dryRun=All"), &wanted.body()).await?;
            if !warnings.is_empty() {
                let remedy =
                    "use --pod-security privileged to give this user root on the nodes, or choose another namespace";
                return Err(client.failed(format!("{}: {remedy}", warnings.join("; "))));
            }
        }
        Ok(Some(wanted))
    }

    pub async fn apply(&self, client: &ApiClient) -> Result<()> {
        client.send(Method::PATCH, &self.apply_path(), &self.body()).await?;
        note(format_args!("The namespace {} now has the Pod Security level {}.", self.namespace, self.level));
        Ok(())
    }

    fn path(&self) -> String {
        format!("/api/v1/namespaces/{}", segment(self.namespace))
    }

    fn apply_path(&self) -> String {
        self.path() + "?fieldManager=troupe-user&force=true"
    }

    fn body(&self) -> Value {
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace, "labels": {LABEL: self.level}}})
    }
}
