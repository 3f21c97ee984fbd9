//! The storage systems that both a pod's volume and a PersistentVolume can name.

use troupe_model::Json;
use troupe_model::names::{Check, dns_label};

use crate::check::Field;
use crate::check::formats::{no_backsteps, require};

const HOST_PATH_TYPES: &[&str] =
    &["", "BlockDevice", "CharDevice", "Directory", "DirectoryOrCreate", "File", "FileOrCreate", "Socket"];

fn required_fields(kind: &str) -> &'static [&'static str] {
    match kind {
        "awsElasticBlockStore" | "cinder" | "portworxVolume" => &["volumeID"],
        "azureDisk" => &["diskName", "diskURI"],
        "azureFile" => &["secretName", "shareName"],
        "cephfs" => &["monitors"],
        "flexVolume" => &["driver"],
        "gcePersistentDisk" => &["pdName"],
        "glusterfs" => &["endpoints", "path"],
        "hostPath" | "local" => &["path"],
        "iscsi" => &["targetPortal", "iqn"],
        "nfs" => &["server", "path"],
        "photonPersistentDisk" => &["pdID"],
        "quobyte" => &["volume"],
        "rbd" => &["monitors", "image"],
        "scaleIO" => &["gateway", "system", "volumeName"],
        "storageos" => &["volumeName"],
        "vsphereVolume" => &["volumePath"],
        _ => &[],
    }
}

/// Checks the source of type `kind` of the volume called `name`. A `persistent` one names namespaces too.
pub fn validate(kind: &str, source: Field, name: &str, persistent: bool) {
    source.requires(required_fields(kind));
    match kind {
        "hostPath" | "local" => {
            source.filled("path").is(no_backsteps).then(|_| _ = source.optional("type").one_of(HOST_PATH_TYPES));
        }
        "awsElasticBlockStore" | "gcePersistentDisk" => {
            source.at("partition").number(|number| (0..=255).contains(&number), "must be between 1 and 255, inclusive");
        }
        "nfs" => _ = source.at("path").is(|path| require(path.starts_with('/'), "must be an absolute path")),
        "iscsi" => iscsi(source, name),
        "fc" => fibre_channel(source),
        "flocker" => {
            let given = source.count(&["datasetName", "datasetUUID"]);
            source.missing_if(given == 0, "one of datasetName and datasetUUID is required");
            source.invalid_if(given == 2, "datasetName and datasetUUID can not be specified simultaneously");
            source.at("datasetName").is(|name| require(!name.contains('/'), "must not contain '/'"));
        }
        "flexVolume" => {
            for (key, option) in source.at("options").entries() {
                option.text_is(key, unreserved);
            }
        }
        "quobyte" => {
            const PAIRS: &str = "must be a host:port pair or multiple pairs separated by commas";
            let registry = source.at("registry").or_missing(PAIRS);
            registry.invalid_if(!registry.text().split(',').all(|pair| pair.contains(':')), PAIRS);
            let tenant = source.at("tenant");
            tenant.missing_if(tenant.size() > 64, "must be a UUID and may not exceed a length of 64 characters");
        }
        "azureDisk" => azure_disk(source),
        "azureFile" => _ = source.optional("secretNamespace").or_missing(""),
        "glusterfs" => {
            let namespace = source.optional("endpointsNamespace");
            namespace
                .invalid_if(namespace.is_zero(), "if the endpointnamespace is set, it must be a valid namespace name")
                .is(dns_label);
        }
        "cinder" | "storageos" => {
            source.filled("volumeName").is(dns_label);
            source.filled("volumeNamespace").is(dns_label);
            source.optional("secretRef").requires(if persistent { &["name", "namespace"] } else { &["name"] });
        }
        _ => {}
    }
}

fn unreserved(key: &str) -> Check {
    let domain = format!(".{}", key.split('/').next().unwrap_or_default().to_lowercase());
    let reserved = domain.ends_with(".kubernetes.io") || domain.ends_with(".k8s.io");
    require(!reserved, "kubernetes.io and k8s.io namespaces are reserved")
}

fn iscsi(source: Field, volume: &str) {
    source.filled("iqn").is(iscsi_name);
    source.shown_as("initiatorName", "initiatorname").if_set().is(iscsi_name);
    source.at("lun").between(0, 255);
    let authenticates = source["chapAuthDiscovery"].flag() || source["chapAuthSession"].flag();
    source.when(authenticates).required("secretRef");
    let too_long = source.has("initiatorName") && volume.len() + 1 + source["targetPortal"].text().len() > 64;
    let detail = "Total length of <volume name>:<iscsi.targetPortal> must be under 64 characters if iscsi.initiatorName is specified.";
    source.at("targetPortal").invalid_if(too_long, detail);
}

fn iscsi_name(name: &str) -> Check {
    let is_alphanumeric =
        |text: &str, length| text.len() == length && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let well_formed = match name.split_at_checked(3) {
        Some(("iqn", rest)) => rest.split_once(':').is_some_and(|(authority, unique)| {
            let dated = matches!(authority.as_bytes(), [b'.', a, b, c, d, b'-', e, f, b'.', _, ..]
                if [a, b, c, d, e, f].iter().all(|digit| digit.is_ascii_digit()));
            dated
                && !unique.is_empty()
                && !unique.contains(|letter: char| letter.is_whitespace() || ",;*&$|".contains(letter))
        }),
        Some(("eui", rest)) => rest.get(1..).is_some_and(|id| is_alphanumeric(id, 16)),
        Some(("naa", rest)) => rest.get(1..).is_some_and(|id| is_alphanumeric(id, 32)),
        _ => return Err("must be valid format starting with iqn, eui, or naa".into()),
    };
    require(well_formed, "must be valid format")
}

fn fibre_channel(source: Field) {
    let targets = source.at("targetWWNs");
    let given = source.count(&["targetWWNs", "wwids"]);
    targets.missing_if(given == 0, "must specify either targetWWNs or wwids, but not both");
    targets.invalid_if(given == 2, "targetWWNs and wwids can not be specified simultaneously");
    let lun = source.at("lun").when(targets.is_set());
    lun.missing_if(!lun.is_set(), "lun is required if targetWWNs is specified").between(0, 255);
}

fn azure_disk(source: Field) {
    source.optional("cachingMode").one_of(&["None", "ReadOnly", "ReadWrite"]);
    source.optional("kind").one_of(&["Dedicated", "Managed", "Shared"]);
    let (start, form) = match source["kind"].text() {
        "Managed" => (
            "/subscriptions/",
            "/subscriptions/{sub-id}/resourcegroups/{group-name}/providers/microsoft.compute/disks/{disk-id}",
        ),
        _ => ("https://", "https://{account-name}.blob.core.windows.net/{container-name}/{disk-name}.vhd"),
    };
    let uri = source.at("diskURI");
    uri.when(!uri.text().starts_with(start)).one_of(&[form]);
}
