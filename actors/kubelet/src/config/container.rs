//! One run of a container, as CRI describes it, and the files that it needs on the node.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::{VolumeDevice, VolumeMount};

use super::{dns, sandbox, security};
use crate::desired::{ContainerSpec, container_resources};
use crate::devices::{self, Devices};
use crate::error::{At, Error, Result};
use crate::host::{self, Layout};
use crate::inputs::{Inputs, Variables, expand};
use crate::prober::Termination;
use crate::runtime::{cri, label};
use crate::volumes::{self, Volumes};

const HOSTS: &str = "/etc/hosts";

/// What sets one run apart from the container's others.
pub struct Placement {
    pub image: cri::Image,
    pub attempt: u32,
    pub streak: u32,
}

/// `target` is the id of the container that an ephemeral one is to look into.
pub async fn container(
    inputs: &mut Inputs<'_>,
    container_spec: &ContainerSpec<'_>,
    placement: &Placement,
    volumes: &Volumes,
    devices: &Devices,
    target: Option<&str>,
) -> Result<cri::ContainerConfig> {
    let Inputs { host, desired, .. } = *inputs;
    let container = &*container_spec.container;
    let profiles = host.layout.home.join("seccomp");
    let security_context = Some(security::of_container(desired.spec, container, &placement.image, target, &profiles)?);
    let own = inputs.environment(container).await?;
    let devices = devices::allocate(devices, desired, container_spec).await?;
    let variables: Variables = devices.envs.into_iter().chain(own).collect();

    let blocks = container.volume_devices.iter().flatten().map(|device| block_device(device, volumes));
    let blocks = blocks.collect::<Result<Vec<_>>>()?;
    let mut mounts = devices.mounts;
    for (position, mount) in container.volume_mounts.iter().flatten().enumerate() {
        let spare = host.layout.sub_paths(desired.uid()).join(format!("{}.{position}", container.name));
        mounts.push(volume_mount(mount, volumes, &variables, spare).await?);
    }
    let log_path = Layout::log_name(&container.name, placement.attempt);
    let log = host.layout.logs(desired.object).join(&log_path);
    let hosts = host.layout.pod(desired.uid()).join("hosts");
    let message = host.layout.termination_message(desired.uid(), &container.name, placement.attempt);
    let message_path = container.termination_message_path.as_deref().unwrap_or("/dev/termination-log");
    for (inside, outside) in [(HOSTS, &hosts), (message_path, &message)] {
        if mounts.iter().all(|mount| Path::new(&mount.container_path) != Path::new(inside)) {
            let read_only = container.security_context.as_ref().and_then(|it| it.read_only_root_filesystem);
            mounts.push(cri::Mount { readonly: inside == HOSTS && read_only == Some(true), ..bind(outside, inside) });
        }
    }
    let hosts_text = dns::hosts_file(&host.settings, desired, inputs.addresses);
    let nested = nested_mounts(&mounts, volumes);
    host::blocking(move || {
        [&log, &message].iter().filter_map(|file| file.parent()).try_for_each(|it| fs::create_dir_all(it).at(it))?;
        // Any user that the container runs as must be able to leave a message.
        for (file, text, mode) in [(&hosts, hosts_text.as_str(), 0o644), (&message, "", 0o666)] {
            if !fs::read(file).is_ok_and(|present| present == text.as_bytes()) {
                fs::write(file, text)
                    .and_then(|()| fs::set_permissions(file, Permissions::from_mode(mode)))
                    .at(file)?;
            }
        }
        nested.iter().try_for_each(|(source, point)| make_mount_point(source, point).at(point))
    })
    .await?;

    let expanded = |words: &Option<Vec<String>>| {
        words.iter().flatten().map(|word| expand(word, |name| variables.get(name))).collect()
    };
    let mut labels = sandbox::labels(desired);
    labels.insert(label::CONTAINER_NAME.into(), container.name.clone());
    let marks = [
        (label::IMAGE.into(), container_spec.image().into()),
        (label::STREAK.into(), placement.streak.to_string()),
        (label::TERMINATION.into(), serde_json::json!(Termination::of(desired, container_spec)).to_string()),
    ];
    let image = cri::ImageSpec {
        image: placement.image.id.clone(),
        user_specified_image: container_spec.image().into(),
        ..Default::default()
    };
    Ok(cri::ContainerConfig {
        metadata: Some(cri::ContainerMetadata { name: container.name.clone(), attempt: placement.attempt }),
        image: Some(image),
        command: expanded(&container.command),
        args: expanded(&container.args),
        working_dir: container.working_dir.clone().unwrap_or_default(),
        envs: variables.into_iter().map(|(key, value)| cri::KeyValue { key, value }).collect(),
        mounts,
        devices: [devices.devices, blocks].concat(),
        cdi_devices: devices.cdi_devices,
        labels,
        annotations: devices.annotations.into_iter().chain(marks).collect(),
        log_path: log_path.to_string_lossy().into(),
        stdin: container.stdin == Some(true),
        stdin_once: container.stdin_once == Some(true),
        tty: container.tty == Some(true),
        linux: Some(cri::LinuxContainerConfig {
            resources: Some(container_resources(host, desired.spec, container)),
            security_context,
        }),
        windows: None,
    })
}

/// A `subPath` is first bound at `spare`, where nothing in the pod can swap it for a link.
async fn volume_mount(
    mount: &VolumeMount,
    volumes: &Volumes,
    variables: &Variables,
    spare: PathBuf,
) -> Result<cri::Mount> {
    let missing = || Error::refused(format!("cannot find a file system {:?} to mount into container", mount.name));
    let volume = volumes.get(&mount.name).filter(|volume| !volume.is_device).ok_or_else(missing)?;
    let sub_path = match mount.sub_path_expr.as_deref().filter(|expression| !expression.is_empty()) {
        Some(expression) => {
            let expanded = expand(expression, |name| variables.get(name).filter(|value| !value.is_empty()));
            if expanded.contains("$(") {
                return Err(Error::refused(format!("missing value for a variable in subPathExpr {expression:?}")));
            }
            expanded
        }
        None => mount.sub_path.clone().unwrap_or_default(),
    };
    let mut source = volume.path.clone();
    if !sub_path.is_empty() {
        source = host::blocking(move || volumes::bind_sub_path(&source, &sub_path, &spare).map(|()| spare)).await?;
    }
    let propagation = match mount.mount_propagation.as_deref() {
        Some("HostToContainer") => cri::MountPropagation::PropagationHostToContainer,
        Some("Bidirectional") => cri::MountPropagation::PropagationBidirectional,
        _ => cri::MountPropagation::PropagationPrivate,
    };
    if mount.recursive_read_only.as_deref() == Some("Enabled") {
        return Err(Error::refused(format!(
            "volume {:?} requested recursive read-only mode, which is not supported",
            mount.name
        )));
    }
    Ok(cri::Mount {
        readonly: volume.read_only || mount.read_only == Some(true),
        selinux_relabel: volume.is_own,
        propagation: propagation.into(),
        ..bind(&source, &mount.mount_path)
    })
}

/// The source and the place on the node of each mount inside a volume that the kubelet fills. Such a volume is
/// read-only in the container, so the runtime cannot make the place itself.
fn nested_mounts(mounts: &[cri::Mount], volumes: &Volumes) -> Vec<(PathBuf, PathBuf)> {
    let place = |inner: &cri::Mount| {
        let path = Path::new(&inner.container_path);
        let outer = path
            .ancestors()
            .skip(1)
            .find_map(|above| mounts.iter().find(|it| Path::new(&it.container_path) == above))?;
        let below = volumes::confined(path.strip_prefix(&outer.container_path).ok()?.to_str()?).ok()?;
        volumes.fills(Path::new(&outer.host_path)).then(|| Path::new(&outer.host_path).join(below))
    };
    mounts.iter().filter_map(|inner| Some((inner.host_path.clone().into(), place(inner)?))).collect()
}

fn make_mount_point(source: &Path, point: &Path) -> std::io::Result<()> {
    match point.parent() {
        _ if point.exists() => Ok(()),
        Some(directory) if !source.is_dir() => fs::create_dir_all(directory).and_then(|()| fs::write(point, "")),
        _ => fs::create_dir_all(point),
    }
}

fn block_device(device: &VolumeDevice, volumes: &Volumes) -> Result<cri::Device> {
    let missing = || Error::refused(format!("volume {:?} does not have volumeMode: Block", device.name));
    let volume = volumes.get(&device.name).filter(|volume| volume.is_device).ok_or_else(missing)?;
    Ok(cri::Device {
        container_path: device.device_path.clone(),
        host_path: volume.path.to_string_lossy().into(),
        permissions: if volume.read_only { "r" } else { "rwm" }.into(),
    })
}

fn bind(outside: &Path, inside: &str) -> cri::Mount {
    cri::Mount {
        host_path: outside.to_string_lossy().into(),
        container_path: Path::new("/").join(inside).to_string_lossy().into(),
        selinux_relabel: true,
        ..Default::default()
    }
}
