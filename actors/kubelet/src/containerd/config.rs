//! The private containerd's configuration: Troupe's own, with the user's drop-ins merged over it.
//!
//! containerd can import files itself, but before 2.0 a file that names a plugin replaces all of that plugin's settings.

use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, statfs};
use serde_json::{Value, json};
use troupe_model::Json;

use super::{SANDBOX_IMAGE, handlers, home, network, state_of};
use crate::error::{At, Error, Result};
use crate::{Settings, host};

/// Version 2 of the file is read by containerd 1.6 and all later ones. It has all of CRI in this one plugin.
pub(super) const CRI: &str = "io.containerd.grpc.v1.cri";
/// Version 3 has this part of it apart, with the same keys,
const CRI_RUNTIME: &str = "io.containerd.cri.v1.runtime";
/// and this part with others.
const CRI_IMAGES: &str = "io.containerd.cri.v1.images";
const UNUSED_PLUGINS: [&str; 8] = [
    "io.containerd.internal.v1.opt",
    "io.containerd.internal.v1.restart",
    "io.containerd.internal.v1.tracing",
    "io.containerd.snapshotter.v1.aufs",
    "io.containerd.snapshotter.v1.btrfs",
    "io.containerd.snapshotter.v1.devmapper",
    "io.containerd.snapshotter.v1.zfs",
    "io.containerd.tracing.processor.v1.otlp",
];
/// containerd's own limits are a few seconds. On a starved node it would then give live shims up, and leave them behind.
const SHIM_TIMEOUT: &str = "60s";

/// What the user adds to the configuration.
#[derive(Clone, Copy)]
pub struct Additions<'a> {
    /// A `hosts.toml` tree.
    pub registries: Option<&'a Path>,
    /// A directory of CNI files to use in place of Troupe's.
    pub networks: Option<&'a Path>,
    /// A directory of `*.toml` files, which need not exist.
    pub drop_ins: &'a Path,
}

pub(super) fn file(data_dir: &Path) -> PathBuf {
    home(data_dir).join("config.toml")
}

pub(super) fn read(data_dir: &Path) -> Result<Value> {
    parse(&file(data_dir))
}

fn parse(file: &Path) -> Result<Value> {
    let text = fs::read_to_string(file).at(file)?;
    toml::from_str(&text).map_err(|error| {
        let line = error.span().and_then(|span| text.get(..span.start)).map_or(1, |before| before.split('\n').count());
        Error::refused(format!("{}, line {line}: {}", file.display(), error.message()))
    })
}

/// The file's text, for a containerd of `version`.
pub(super) fn compose(settings: &Settings, additions: Additions, version: [u32; 2]) -> Result<String> {
    let networks = additions.networks.map_or_else(|| settings.data_dir.join(network::DIRECTORY), PathBuf::from);
    let unmapped = additions.networks.is_none().then(|| networks.join(network::UNMAPPED));
    [&networks].into_iter().chain(&unmapped).try_for_each(|directory| fs::create_dir_all(directory).at(directory))?;
    let mut configuration = own(settings, additions, &networks, version)?;
    let mut drop_ins = host::entries(additions.drop_ins)?;
    drop_ins.retain(|file| file.extension().is_some_and(|extension| extension == "toml"));
    drop_ins.sort();
    for file in drop_ins {
        let drop_in =
            in_version_2(parse(&file)?).map_err(|why| Error::refused(format!("{}: {why}", file.display())))?;
        merge(&mut configuration, drop_in);
    }
    handlers::add_variants(
        configuration.slot("plugins").slot(CRI).slot("containerd").slot("runtimes"),
        unmapped.as_deref(),
    );
    let text = toml::to_string(&configuration).map_err(Error::refused)?;
    Ok(format!("# Written by Troupe at every start. Put your own settings in {:?}.\n{text}", additions.drop_ins))
}

fn own(settings: &Settings, additions: Additions, networks: &Path, version: [u32; 2]) -> Result<Value> {
    let home = home(&settings.data_dir);
    let state = state_of(settings);
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let plugins = match additions.networks {
        Some(_) => text(network::find_plugins(&["loopback"])?),
        None => text(&network::provide_plugins(state)?),
    };
    let mut cni = if version >= [2, 1] { json!({"bin_dirs": [plugins]}) } else { json!({"bin_dir": plugins}) };
    cni.set("conf_dir", text(networks));
    let mut containerd = handlers::installed(settings.tuning.cgroup_driver)?;
    // Overlays do not stack, so a node that is itself in a container copies layers instead.
    let is_stacked = statfs(&home).at(&home)?.filesystem_type() == OVERLAYFS_SUPER_MAGIC;
    containerd.set("snapshotter", if is_stacked { "native" } else { "overlayfs" });
    let cri = json!({
        "sandbox_image": SANDBOX_IMAGE,
        // Without the capability, as in many virtual machines, asking for a lower score fails every sandbox.
        "restrict_oom_score_adj": !host::may_exceed_limits(),
        "netns_mounts_under_state_dir": true,
        "stats_collect_period": 30,
        "enable_cdi": true,
        // This also keeps 2.1 from pulling through its transfer service, which unpacks for overlayfs alone.
        "image_pull_with_sync_fs": true,
        "registry": {"config_path": text(additions.registries.unwrap_or(&home.join("certs.d")))},
        "cni": cni,
        "containerd": containerd,
    });
    let timeouts =
        ["cleanup", "load", "shutdown"].map(|what| (format!("io.containerd.timeout.shim.{what}"), SHIM_TIMEOUT));
    Ok(json!({
        "version": 2,
        "root": text(&home.join("root")),
        "state": text(&state.join("state")),
        "disabled_plugins": UNUSED_PLUGINS,
        "grpc": {"address": text(&settings.cri_socket)},
        "timeouts": Value::from_iter(timeouts),
        "plugins": {
            CRI: cri,
            // Its usual socket belongs to the host's own containerd.
            "io.containerd.nri.v1.nri": {"disable": true, "socket_path": text(&state.join("nri.sock"))},
        },
    }))
}

/// Tools such as `nvidia-ctk` write whichever version the host's containerd prefers.
fn in_version_2(mut drop_in: Value) -> Result<Value, String> {
    if let Some(key) = ["/root", "/state", "/grpc/address"].into_iter().find(|key| drop_in.pointer(key).is_some()) {
        return Err(format!("`{}` is Troupe's to choose", key[1..].replace('/', ".")));
    } else if !drop_in["plugins"][CRI_IMAGES].is_null() {
        return Err(format!("give the settings of {CRI_IMAGES:?} as version 2 has them, in {CRI:?}"));
    }
    drop_in.remove("version");
    if let Some(plugins) = drop_in.get_mut("plugins")
        && let runtime @ Value::Object(_) = plugins.remove(CRI_RUNTIME)
    {
        merge(plugins.slot(CRI), runtime);
    }
    Ok(drop_in)
}

/// Tables are merged key by key, and any other value is replaced.
fn merge(into: &mut Value, from: Value) {
    match from {
        Value::Object(table) if into.is_object() => {
            table.into_iter().for_each(|(key, value)| merge(into.slot(&key), value))
        }
        value => *into = value,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drop_in(text: &str) -> Result<Value, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        in_version_2(parse(file.path()).map_err(|error| error.to_string())?)
    }

    #[test]
    fn a_drop_in_of_either_version_changes_only_what_it_names() {
        for (version, plugin) in [(2, CRI), (3, CRI_RUNTIME)] {
            let mut all =
                json!({"version": 2, "plugins": {CRI: {"enable_cdi": true, "containerd": {"snapshotter": "a"}}}});
            let as_saved_on_windows =
                format!("\u{feff}version = {version}\r\n[plugins.'{plugin}'.containerd]\r\nb = 1\r\n");
            merge(&mut all, drop_in(&as_saved_on_windows).unwrap());
            let cri = json!({"enable_cdi": true, "containerd": {"snapshotter": "a", "b": 1}});
            assert_eq!(all, json!({"version": 2, "plugins": {CRI: cri}}));
        }
    }

    #[test]
    fn a_drop_in_that_cannot_be_followed_is_refused() {
        for (text, cause) in [
            ("a = 1\nb = ", "line 2"),
            ("[grpc]\naddress = '/x'", "`grpc.address` is Troupe's"),
            ("[plugins.'io.containerd.cri.v1.images']\nsnapshotter = 'a'", "as version 2 has them"),
        ] {
            assert!(drop_in(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
