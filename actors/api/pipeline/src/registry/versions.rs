//! From what is stored to what a client sees, and back: sealing, defaults and conversion between versions.

use std::sync::Arc;

use serde_json::{Value, json};
use troupe_model::meta::LAST_APPLIED;
use troupe_model::object::Body;
use troupe_model::{Json, Key, Object, Status};

use super::Served;
use super::custom::Custom;
use crate::env::{Env, WebhookCall};

/// The token controller reads these from the cache. `troupe.redacted` has the same list.
const OPEN_ANNOTATIONS: [&str; 2] = ["kubernetes.io/service-account.name", "kubernetes.io/service-account.uid"];
/// The stored annotation that holds all the others, sealed.
const SEALED_ANNOTATIONS: &str = "troupe.io/sealed";
const CONVERSION_SECONDS: u64 = 30;

impl Served {
    /// From the requested version to the one that the pipeline works in.
    pub fn to_working(&self, object: &mut Value) -> Result<(), Status> {
        if self.declaration.converts() {
            self.declaration.to_stored(object);
            self.working_schema.normalize(object)?;
        }
        Ok(())
    }

    pub fn to_requested(&self, object: &mut Value) -> Result<(), Status> {
        if self.declaration.converts() {
            self.declaration.from_stored(object);
            self.schema.normalize(object)?;
        }
        Ok(())
    }

    /// Whether the stored text of `object` is already what a client should get.
    fn is_verbatim(&self, object: &Object) -> bool {
        match &self.custom {
            // One that was written under an earlier CRD may lack a default, or have a field that is gone.
            Some(custom) => {
                Some(object.revision) > custom.crd.revision && object.type_meta().0 == self.kind.api_version
            }
            None => !self.declaration.converts() && !self.declaration.is_sealed,
        }
    }

    /// Whether `object` would now be stored in another form, so that even a write which changes nothing is of use.
    pub fn is_outdated(&self, env: &dyn Env, object: &Object) -> bool {
        if let Some(custom) = &self.custom {
            return custom.storage_version != object.type_meta().0;
        }
        let is_known = |name: &str| OPEN_ANNOTATIONS.contains(&name) || name == SEALED_ANNOTATIONS;
        let has_unsealed_annotations =
            || !object.field(&["metadata", "annotations"]).entries().all(|(name, _)| is_known(name));
        self.declaration.is_sealed
            && (env.is_superseded(object.field(&["sealed"]).text()) || has_unsealed_annotations())
    }

    /// Stored objects, in the version that the pipeline works in.
    pub async fn load_all(&self, env: &dyn Env, objects: &[Arc<Object>]) -> Result<Vec<Value>, Status> {
        let mut values = Vec::with_capacity(objects.len());
        for object in objects {
            let mut value = object.to_value()?;
            if self.declaration.is_sealed {
                unseal(env, &object.key, &mut value).await?;
            } else if let Some(custom) = self.custom.as_ref().filter(|_| !self.is_verbatim(object)) {
                custom.conform(&mut value)?;
            }
            values.push(value);
        }
        if let Some(custom) = &self.custom {
            custom.convert(env, &mut values, &self.kind.api_version).await?;
        }
        Ok(values)
    }

    pub async fn load(&self, env: &dyn Env, object: &Arc<Object>) -> Result<Value, Status> {
        Ok(self.load_all(env, std::slice::from_ref(object)).await?.pop().unwrap_or_default())
    }

    /// Stored objects as a client should get them. Most are returned as they are.
    pub async fn present(&self, env: &dyn Env, objects: Vec<Arc<Object>>) -> Result<Vec<Arc<Object>>, Status> {
        objects.iter().try_for_each(|object| object.check())?;
        if self.are_verbatim(&objects) {
            return Ok(objects);
        }
        let values = self.load_all(env, &objects).await?;
        let present = |(object, mut value): (Arc<Object>, Value)| {
            self.to_requested(&mut value)?;
            Ok(Arc::new(Object::new(object.key.clone(), object.revision, Object::encode(&value))))
        };
        objects.into_iter().zip(values).map(present).collect()
    }

    /// The same, of objects whose metadata alone is wanted. A Secret's values then stay sealed.
    pub async fn present_metadata(&self, env: &dyn Env, objects: Vec<Arc<Object>>) -> Result<Vec<Arc<Object>>, Status> {
        if !self.declaration.is_sealed {
            return self.present(env, objects).await;
        }
        let mut presented = Vec::with_capacity(objects.len());
        for object in objects {
            object.check()?;
            let mut metadata = object.field(&["metadata"]);
            if metadata["annotations"][SEALED_ANNOTATIONS].is_string() {
                unseal_annotations(env, &object.key, &mut metadata).await?;
            } else if metadata["annotations"].is_object() {
                metadata = self.load(env, &object).await?.remove("metadata");
            }
            let body = Object::encode(&json!({"metadata": metadata}));
            presented.push(Arc::new(Object::new(object.key.clone(), object.revision, body)));
        }
        Ok(presented)
    }

    /// Whether these objects can be sent as they are stored.
    pub fn are_verbatim(&self, objects: &[Arc<Object>]) -> bool {
        objects.iter().all(|object| self.is_verbatim(object))
    }

    /// The text to store for an object in the version that the pipeline works in.
    pub async fn encode(&self, env: &dyn Env, key: &Key, object: &Value) -> Result<Body, Status> {
        if self.declaration.is_sealed {
            return Ok(Object::encode(&seal(env, key, object.clone())?));
        }
        let Some(custom) = self.custom.as_ref().filter(|custom| custom.storage_version != self.kind.api_version) else {
            return Ok(Object::encode(object));
        };
        let mut converted = [object.clone()];
        custom.convert(env, &mut converted, &custom.storage_version).await?;
        Ok(Object::encode(&converted[0]))
    }

    /// An object that is in the working version of `self`, in the version that `other` serves.
    pub async fn convert_for(&self, env: &dyn Env, other: &Self, mut object: Value) -> Result<Value, Status> {
        match &self.custom {
            Some(custom) => custom.convert(env, std::slice::from_mut(&mut object), &other.kind.api_version).await?,
            None => other.to_requested(&mut object)?,
        }
        Ok(object)
    }

    /// The way back from [`Self::convert_for`].
    pub async fn convert_from(&self, env: &dyn Env, other: &Self, mut object: Value) -> Result<Value, Status> {
        match &self.custom {
            Some(custom) => custom.convert(env, std::slice::from_mut(&mut object), &self.kind.api_version).await?,
            None => other.to_working(&mut object)?,
        }
        Ok(object)
    }
}

impl Custom {
    /// Prunes and defaults an object by the schema of the version that it is in.
    fn conform(&self, object: &mut Value) -> Result<(), Status> {
        if let Some((_, schema)) = self.schemas.iter().find(|(version, _)| version == object["apiVersion"].text()) {
            schema.normalize(object)?;
            // An object that has outgrown a later schema can still be read and deleted.
            let _ = schema.apply_defaults(object);
        }
        Ok(())
    }

    async fn convert(&self, env: &dyn Env, objects: &mut [Value], api_version: &str) -> Result<(), Status> {
        let mut strays: Vec<&mut Value> =
            objects.iter_mut().filter(|object| object["apiVersion"] != api_version).collect();
        if self.conversion_webhook.is_null() {
            strays.iter_mut().for_each(|object| object.set("apiVersion", api_version));
        } else if !strays.is_empty() {
            self.ask_webhook(env, &mut strays, api_version).await.map_err(|why| {
                Status::internal(format_args!("conversion webhook for {} failed: {why}", self.crd.key.name))
            })?;
        }
        strays.into_iter().try_for_each(|object| self.conform(object))
    }

    async fn ask_webhook(&self, env: &dyn Env, objects: &mut [&mut Value], api_version: &str) -> Result<(), String> {
        let call = WebhookCall {
            client_config: &self.conversion_webhook["clientConfig"],
            review: ("apiextensions.k8s.io", "ConversionReview"),
            versions: &self.conversion_webhook["conversionReviewVersions"],
            seconds: CONVERSION_SECONDS,
        };
        let request = json!({"desiredAPIVersion": api_version, "objects": objects});
        let mut response = env.call_webhook(call, request).await.map_err(|error| error.to_string())?;
        if response["result"]["status"] != "Success" {
            return Err(response["result"]["message"].as_str().unwrap_or("it did not report success").into());
        }
        let answers = response.items_mut("convertedObjects");
        if answers.len() != objects.len() {
            return Err(format!("it returned {} objects, expected {}", answers.len(), objects.len()));
        }
        for (object, converted) in objects.iter_mut().zip(answers) {
            let same = |field: &&str| converted["metadata"][field] == object["metadata"][field];
            if converted["apiVersion"] != api_version
                || converted["kind"] != object["kind"]
                || !["name", "namespace", "uid"].iter().all(same)
            {
                return Err(format!("it did not return {} as {api_version}", object["metadata"]["name"]));
            }
            // Of the metadata, a conversion may change only labels and annotations.
            let mut metadata = object.remove("metadata");
            for field in ["labels", "annotations"] {
                metadata.set(field, converted.slot("metadata").remove(field));
            }
            converted.set("metadata", metadata);
            **object = converted.take();
        }
        Ok(())
    }
}

/// Tools keep copies of a Secret in its annotations, under names of their own. So those are sealed too, on their own.
fn seal(env: &dyn Env, key: &Key, mut secret: Value) -> Result<Value, Status> {
    let seal =
        |value: Value, context: String| env.seal(value.to_string().into_bytes(), &context).map_err(Status::internal);
    let annotations = secret.slot("metadata").remove("annotations");
    if !annotations.is_null() {
        let stored = secret.slot("metadata").slot("annotations");
        OPEN_ANNOTATIONS.into_iter().for_each(|name| stored.set(name, annotations[name].clone()));
        stored.set(SEALED_ANNOTATIONS, seal(annotations, annotations_context(key))?);
    }
    let hidden = json!({"data": secret.remove("data")});
    secret.set("sealed", seal(hidden, key.to_string())?);
    Ok(secret)
}

fn annotations_context(key: &Key) -> String {
    format!("{key}/annotations")
}

async fn open(env: &dyn Env, key: &Key, sealed: &Value, context: String) -> Result<Value, Status> {
    let failed = |why: &dyn std::fmt::Display| Status::internal(format_args!("{key} cannot be unsealed: {why}"));
    let hidden = env.unseal(sealed.text(), &context).await.map_err(|error| failed(&error))?;
    serde_json::from_slice(&hidden).map_err(|_| failed(&"it is not JSON"))
}

async fn unseal_annotations(env: &dyn Env, key: &Key, metadata: &mut Value) -> Result<(), Status> {
    let annotations = open(env, key, &metadata["annotations"][SEALED_ANNOTATIONS], annotations_context(key)).await?;
    metadata.set("annotations", annotations);
    Ok(())
}

async fn unseal(env: &dyn Env, key: &Key, secret: &mut Value) -> Result<(), Status> {
    let mut hidden = open(env, key, &secret.remove("sealed"), key.to_string()).await?;
    secret.set("data", hidden.remove("data"));
    let metadata = secret.slot("metadata");
    if metadata["annotations"][SEALED_ANNOTATIONS].is_string() {
        return unseal_annotations(env, key, metadata).await;
    }
    // Format 1 sealed only this one, with the data.
    metadata.get_mut("annotations").into_iter().for_each(|it| it.set(LAST_APPLIED, hidden.remove("lastApplied")));
    Ok(())
}
