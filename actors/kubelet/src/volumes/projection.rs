//! The files of the volumes that the kubelet fills. ConfigMap, Secret and downward API volumes are projections of one source.

use k8s_openapi::api::core::v1::{
    ConfigMap, ConfigMapProjection, DownwardAPIProjection, KeyToPath, ProjectedVolumeSource, Secret, SecretProjection,
    Volume, VolumeProjection,
};
use troupe_model::Key;

use super::atomic::{File, Files};
use crate::error::{Error, Result};
use crate::inputs::{Inputs, entries};

const DEFAULT_MODE: i32 = 0o644;
const DEFAULT_TOKEN_SECONDS: i64 = 3600;

pub fn of(volume: &Volume) -> Option<ProjectedVolumeSource> {
    let mut source = VolumeProjection::default();
    let default_mode = if let Some(it) = volume.config_map.clone() {
        source.config_map = Some(ConfigMapProjection { name: it.name, items: it.items, optional: it.optional });
        it.default_mode
    } else if let Some(it) = volume.secret.clone() {
        let name = it.secret_name.unwrap_or_default();
        source.secret = Some(SecretProjection { name, items: it.items, optional: it.optional });
        it.default_mode
    } else if let Some(it) = volume.downward_api.clone() {
        source.downward_api = Some(DownwardAPIProjection { items: it.items });
        it.default_mode
    } else {
        return volume.projected.clone();
    };
    Some(ProjectedVolumeSource { default_mode, sources: Some(vec![source]) })
}

pub async fn files(inputs: &mut Inputs<'_>, volume: &ProjectedVolumeSource) -> Result<Files> {
    let namespace = inputs.desired.namespace();
    let mut found = Vec::new();
    for source in volume.sources.iter().flatten() {
        match source {
            VolumeProjection { config_map: Some(it), .. } => {
                found.extend(select(inputs, Key::of::<ConfigMap>(namespace, &it.name), &it.items, it.optional).await?);
            }
            VolumeProjection { secret: Some(it), .. } => {
                found.extend(select(inputs, Key::of::<Secret>(namespace, &it.name), &it.items, it.optional).await?);
            }
            VolumeProjection { downward_api: Some(it), .. } => {
                for item in it.items.iter().flatten() {
                    let text = match &item.resource_field_ref {
                        Some(selector) => inputs.resource(selector, None)?,
                        None => inputs.field(item.field_ref.as_ref().map_or("", |field| &field.field_path))?,
                    };
                    found.push((item.path.clone(), text.into(), item.mode));
                }
            }
            VolumeProjection { service_account_token: Some(it), .. } => {
                let seconds = it.expiration_seconds.unwrap_or(DEFAULT_TOKEN_SECONDS);
                let token = inputs.token(it.audience.as_deref().unwrap_or_default(), seconds).await?;
                found.push((it.path.clone(), token.into(), inputs.desired.fs_group().map(|_| 0o600)));
            }
            _ if *source == VolumeProjection::default() => {}
            _ => return Err(Error::refused("it has a kind of source that this node does not support")),
        }
    }
    let mode = |own: Option<i32>| own.or(volume.default_mode).unwrap_or(DEFAULT_MODE).unsigned_abs() & 0o777;
    found
        .into_iter()
        .map(|(path, content, own)| Ok((super::confined(&path)?, File { content, mode: mode(own) })))
        .collect()
}

/// The chosen entries of a ConfigMap or a Secret: path, content and mode.
async fn select(
    inputs: &mut Inputs<'_>,
    key: Key,
    items: &Option<Vec<KeyToPath>>,
    optional: Option<bool>,
) -> Result<Vec<(String, Vec<u8>, Option<i32>)>> {
    let optional = optional == Some(true);
    let kind = if key.is::<Secret>() { "secret" } else { "config" };
    let data = inputs.fetch(key, optional).await?.map(|object| entries(&object)).unwrap_or_default();
    let Some(items) = items.as_ref().filter(|items| !items.is_empty()) else {
        return Ok(data.into_iter().map(|(name, content)| (name, content, None)).collect());
    };
    let chosen = items.iter().filter(|item| !optional || data.contains_key(&item.key)).map(|item| {
        let content = data
            .get(&item.key)
            .ok_or_else(|| Error::refused(format!("references non-existent {kind} key: {}", item.key)));
        Ok((item.path.clone(), content?.clone(), item.mode))
    });
    chosen.collect()
}
