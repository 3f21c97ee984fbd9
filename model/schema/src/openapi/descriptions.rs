//! The sentences that `kubectl explain` shows. They come from `k8s-openapi`, when a document is made.

use std::sync::LazyLock;

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value};
use troupe_model::Json;

/// The fields of a type with an object's metadata, and of one with a list's. Custom resources borrow the descriptions
/// of `apiVersion`, `kind` and `metadata` from them.
pub static OBJECT_FIELDS: LazyLock<Value> = LazyLock::new(fields_of::<ConfigMap>);
pub static LIST_FIELDS: LazyLock<Value> = LazyLock::new(fields_of::<Status>);

fn fields_of<T: JsonSchema>() -> Value {
    T::json_schema(&mut SchemaGenerator::default()).to_value().remove("properties")
}

/// Has `generator` describe `T` and the types it reaches, if the document has `T`.
fn include<T: JsonSchema>(generator: &mut SchemaGenerator, schemas: &Map<String, Value>) {
    if schemas.contains_key(&*T::schema_name()) {
        generator.subschema_for::<T>();
    }
}

fn described(schemas: &Map<String, Value>) -> Map<String, Value> {
    let mut generator = SchemaGenerator::default();
    macro_rules! include_kinds {
        ($($($module:ident)::+: $($kind:ident),+;)+) => {$({
            use k8s_openapi::$($module)::+ as package;
            $(include::<package::$kind>(&mut generator, schemas);)+
        })+};
    }
    include_kinds! {
        api::admissionregistration::v1:
            MutatingWebhookConfiguration, ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
            ValidatingWebhookConfiguration;
        api::apps::v1: ControllerRevision, DaemonSet, Deployment, ReplicaSet, StatefulSet;
        api::authentication::v1: SelfSubjectReview, TokenRequest, TokenReview;
        api::authorization::v1:
            LocalSubjectAccessReview, SelfSubjectAccessReview, SelfSubjectRulesReview, SubjectAccessReview;
        api::autoscaling::v1: HorizontalPodAutoscaler, Scale;
        api::autoscaling::v2: HorizontalPodAutoscaler;
        api::batch::v1: CronJob, Job;
        api::certificates::v1: CertificateSigningRequest;
        api::coordination::v1: Lease;
        api::core::v1:
            Binding, ComponentStatus, ConfigMap, Endpoints, Event, LimitRange, Namespace, Node, PersistentVolume,
            PersistentVolumeClaim, Pod, PodTemplate, ReplicationController, ResourceQuota, Secret, Service,
            ServiceAccount;
        api::discovery::v1: EndpointSlice;
        api::events::v1: Event;
        api::flowcontrol::v1: FlowSchema, PriorityLevelConfiguration;
        api::networking::v1: IPAddress, Ingress, IngressClass, NetworkPolicy, ServiceCIDR;
        api::node::v1: RuntimeClass;
        api::policy::v1: Eviction, PodDisruptionBudget;
        api::rbac::v1: ClusterRole, ClusterRoleBinding, Role, RoleBinding;
        api::resource::v1: DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice;
        api::scheduling::v1: PriorityClass;
        api::storage::v1:
            CSIDriver, CSINode, CSIStorageCapacity, StorageClass, VolumeAttachment, VolumeAttributesClass;
        apiextensions_apiserver::pkg::apis::apiextensions::v1: CustomResourceDefinition;
        apimachinery::pkg::apis::meta::v1: DeleteOptions, ListMeta, ObjectMeta, Status;
        kube_aggregator::pkg::apis::apiregistration::v1: APIService;
    }
    generator.take_definitions(false)
}

pub fn add_to(schemas: &mut Map<String, Value>) {
    for (name, mut source) in described(schemas) {
        let Some(schema) = schemas.get_mut(&name) else { continue };
        schema.set("description", source.remove("description"));
        for (field, property) in schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
            property.set("description", source["properties"][field]["description"].clone());
        }
    }
}
