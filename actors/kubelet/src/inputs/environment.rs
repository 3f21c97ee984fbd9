//! A container's environment, and `$(NAME)`.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMap, Container, EnvVarSource, Secret, Service};
use troupe_model::{Key, Object};

use super::{Inputs, entries};
use crate::error::{Error, Result};

pub type Variables = BTreeMap<String, String>;

/// Replaces each `$(NAME)` that `lookup` knows. `$$` is one dollar sign, and all else stays as it is.
pub fn expand<'a>(text: &str, lookup: impl Fn(&str) -> Option<&'a String>) -> String {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        rest = match after.strip_prefix('(').and_then(|inside| inside.split_once(')')) {
            Some((name, beyond)) => {
                expanded.push_str(&lookup(name).cloned().unwrap_or_else(|| format!("$({name})")));
                beyond
            }
            None => {
                expanded.push('$');
                after.strip_prefix('$').unwrap_or(after)
            }
        };
    }
    expanded + rest
}

impl Inputs<'_> {
    /// Later sources win: Services, then `envFrom`, then `env`.
    pub async fn environment(&mut self, container: &Container) -> Result<Variables> {
        let mut variables = self.service_links();
        let namespace = self.desired.namespace();
        for source in container.env_from.iter().flatten() {
            let map = source.config_map_ref.iter().map(|it| (Key::of::<ConfigMap>(namespace, &it.name), it.optional));
            let secret = source.secret_ref.iter().map(|it| (Key::of::<Secret>(namespace, &it.name), it.optional));
            for (key, optional) in Vec::from_iter(map.chain(secret)) {
                let Some(object) = self.fetch(key, optional == Some(true)).await? else { continue };
                let prefix = source.prefix.as_deref().unwrap_or_default();
                let binary = object.field(&["binaryData"]);
                for (name, value) in entries(&object).into_iter().filter(|(name, _)| binary.get(name).is_none()) {
                    variables.insert(format!("{prefix}{name}"), String::from_utf8_lossy(&value).into());
                }
            }
        }
        for variable in container.env.iter().flatten() {
            let value = match &variable.value_from {
                Some(source) => self.value_from(source, container).await?,
                None => Some(expand(variable.value.as_deref().unwrap_or_default(), |name| variables.get(name))),
            };
            variables.extend(value.map(|value| (variable.name.clone(), value)));
        }
        // The runtime would refuse it too, and quote the value, which may be a Secret's.
        match variables.iter().find(|(_, value)| value.contains('\0')) {
            Some((name, _)) => Err(Error::refused(format!("the value of the variable {name:?} holds a NUL byte"))),
            None => Ok(variables),
        }
    }

    async fn value_from(&mut self, source: &EnvVarSource, container: &Container) -> Result<Option<String>> {
        let namespace = self.desired.namespace();
        let (kind, key, entry, optional) = match source {
            EnvVarSource { field_ref: Some(it), .. } => return self.field(&it.field_path).map(Some),
            EnvVarSource { resource_field_ref: Some(it), .. } => return self.resource(it, Some(container)).map(Some),
            EnvVarSource { config_map_key_ref: Some(it), .. } => {
                ("ConfigMap", Key::of::<ConfigMap>(namespace, &it.name), &it.key, it.optional == Some(true))
            }
            EnvVarSource { secret_key_ref: Some(it), .. } => {
                ("Secret", Key::of::<Secret>(namespace, &it.name), &it.key, it.optional == Some(true))
            }
            _ => return Err(Error::refused("valueFrom names no source that this node supports")),
        };
        match self.fetch(key.clone(), optional).await?.and_then(|object| entries(&object).remove(entry)) {
            None if !optional => {
                Err(Error::refused(format!("couldn't find key {entry} in {kind} {namespace}/{}", key.name)))
            }
            value => Ok(value.map(|value| String::from_utf8_lossy(&value).into())),
        }
    }

    fn service_links(&self) -> Variables {
        let linked = self.desired.spec.enable_service_links != Some(false);
        let neighbours = self.cluster.all::<Service>(Some(self.desired.namespace())).filter(|_| linked);
        self.cluster
            .find::<Service>("default", "kubernetes")
            .into_iter()
            .chain(neighbours)
            .flat_map(|it| links(it))
            .collect()
    }
}

/// The variables that stand for a Service, including those of Docker's links.
fn links(service: &Object) -> Vec<(String, String)> {
    let shout = |name: &str| name.to_uppercase().replace('-', "_");
    let Some(spec) = service.decoded::<Service>().ok().and_then(|service| service.spec.as_ref()) else {
        return Vec::new();
    };
    let Some(address) = spec.cluster_ip.as_deref().filter(|address| !matches!(*address, "" | "None")) else {
        return Vec::new();
    };
    let host = if address.contains(':') { format!("[{address}]") } else { address.into() };
    let mut links = vec![("SERVICE_HOST".to_owned(), address.to_owned())];
    for (position, port) in spec.ports.iter().flatten().enumerate() {
        let number = port.port.to_string();
        let protocol = port.protocol.as_deref().unwrap_or("TCP").to_lowercase();
        let url = format!("{protocol}://{host}:{number}");
        let stem = format!("PORT_{number}_{}", shout(&protocol));
        if position == 0 {
            links.extend([("SERVICE_PORT".into(), number.clone()), ("PORT".into(), url.clone())]);
        }
        let name = port.name.as_deref().filter(|name| !name.is_empty());
        links.extend(name.map(|name| (format!("SERVICE_PORT_{}", shout(name)), number.clone())));
        let parts = [("", url), ("_PROTO", protocol), ("_PORT", number), ("_ADDR", address.into())];
        links.extend(parts.map(|(suffix, value)| (format!("{stem}{suffix}"), value)));
    }
    links.into_iter().map(|(name, value)| (format!("{}_{name}", shout(&service.key.name)), value)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;
    use troupe_kinds::fixture;
    use troupe_model::Snapshot;

    use super::*;

    fn expanded(text: &str) -> String {
        let variables = Variables::from([("A".into(), "1".into()), ("B".into(), "$(A)".into())]);
        expand(text, |name| variables.get(name))
    }

    #[test]
    fn only_known_and_unescaped_references_are_replaced() {
        let cases = [
            ("$(A)-$(A)", "1-1"),
            ("$(B)", "$(A)"),
            ("$$(A)", "$(A)"),
            ("$$$(A)", "$1"),
            ("$(C) $A $() $(A $", "$(C) $A $() $(A $"),
        ];
        cases.iter().for_each(|(text, result)| assert_eq!(expanded(text), *result));
    }

    #[test]
    fn a_service_gives_its_address_in_every_form() {
        let spec = json!({"clusterIP": "10.0.0.7", "ports": [{"name": "web-ui", "port": 80}]});
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "my-app"}, "spec": spec});
        let links = Variables::from_iter(links(&fixture::put(&mut Snapshot::default(), service)));
        let names = ["SERVICE_HOST", "SERVICE_PORT_WEB_UI", "PORT", "PORT_80_TCP_PROTO"];
        assert_eq!(names.map(|name| &links[&format!("MY_APP_{name}")]), ["10.0.0.7", "80", "tcp://10.0.0.7:80", "tcp"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn doubling_every_dollar_protects_any_text(text in "[$()AB é]{0,20}") {
            prop_assert_eq!(expanded(&text.replace('$', "$$")), text);
        }
    }
}
