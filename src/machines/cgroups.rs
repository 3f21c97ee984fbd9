//! A machine's cgroups. With a root of its own, no kubelet takes another's pods for leftovers.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::mount::{MsFlags, mount};

use super::LocalMachine;
use crate::directory;
use crate::error::{Error, Result, unless_missing};

const ROOT: &str = "/sys/fs/cgroup";
/// The file that lists the machine's root in each hierarchy.
const RECORD: &str = "cgroups";
/// In version 2, a cgroup that hands controllers down can hold no process, so they go in this one below it.
const LEAF: &str = "init";
/// A shim ends a moment after its last container.
const ATTEMPTS: u32 = 100;
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(50);

pub struct Hierarchy {
    /// None in version 2.
    controllers: String,
    point: PathBuf,
    /// The cgroup below which the machine's goes.
    parent: PathBuf,
}

fn is_version_2() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

fn hierarchies() -> io::Result<Vec<Hierarchy>> {
    if is_version_2() {
        return Ok(vec![Hierarchy { controllers: String::new(), point: ROOT.into(), parent: ROOT.into() }]);
    }
    let hierarchy = |line: &str| {
        let [_, controllers, own] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { return None };
        let name = Some(controllers.trim_start_matches("name=")).filter(|name| !name.is_empty());
        let point = Path::new(ROOT).join(name.unwrap_or("unified"));
        let parent = point.join(own.trim_start_matches('/'));
        parent.exists().then(|| Hierarchy { controllers: controllers.into(), point, parent })
    };
    Ok(fs::read_to_string("/proc/self/cgroup")?.lines().filter_map(hierarchy).collect())
}

fn move_to(group: &Path) -> io::Result<()> {
    fs::write(group.join("cgroup.procs"), "0")
}

fn hand_down(group: &Path) -> io::Result<()> {
    let controllers = fs::read_to_string(group.join("cgroup.controllers"))?;
    let enabled: String = controllers.split_whitespace().map(|name| format!("+{name} ")).collect();
    fs::write(group.join("cgroup.subtree_control"), enabled)
}

/// Makes the machine's roots, and moves this process there: a cgroup namespace is rooted where its maker is.
pub fn make(machine: &LocalMachine) -> Result<Vec<Hierarchy>> {
    let name = format!("troupe-{}-{}", machine.name(), std::process::id());
    let hierarchies = hierarchies().map_err(Error::system("read this process's cgroups"))?;
    let record: String = hierarchies.iter().map(|found| format!("{}\n", found.parent.join(&name).display())).collect();
    directory::write_private(&machine.home.join(RECORD), &record)?;
    for Hierarchy { controllers, parent, .. } in &hierarchies {
        let group = parent.join(&name);
        let make = || {
            fs::create_dir_all(&group)?;
            if is_version_2() {
                hand_down(parent)?;
            }
            for key in ["cpuset.cpus", "cpuset.mems"].into_iter().filter(|_| controllers.contains("cpuset")) {
                fs::write(group.join(key), fs::read(parent.join(key))?)?;
            }
            move_to(&group)
        };
        make().map_err(Error::file("make", &group))?;
    }
    Ok(hierarchies)
}

/// Mounts them where runtimes look, from inside the new namespaces.
pub fn mount_all(hierarchies: &[Hierarchy]) -> io::Result<()> {
    let root = Path::new(ROOT);
    let mount =
        |kind: &str, point: &Path, options: &str| mount(Some(kind), point, Some(kind), MsFlags::empty(), Some(options));
    if let [Hierarchy { point, .. }] = hierarchies
        && point == root
    {
        mount("cgroup2", root, "")?;
        fs::create_dir(root.join(LEAF))?;
        return move_to(&root.join(LEAF)).and_then(|()| hand_down(root));
    }
    mount("tmpfs", root, "mode=755")?;
    for Hierarchy { controllers, point, .. } in hierarchies {
        fs::create_dir(point)?;
        match controllers.as_str() {
            "" => mount("cgroup2", point, "")?,
            named if named.starts_with("name=") => mount("cgroup", point, &format!("none,{named}"))?,
            _ => mount("cgroup", point, controllers)?,
        }
        for alias in controllers.split(',').filter(|alias| alias != controllers) {
            std::os::unix::fs::symlink(controllers, root.join(alias))?;
        }
    }
    Ok(())
}

fn recorded(machine: &LocalMachine) -> Result<Vec<PathBuf>> {
    let record = directory::read(&machine.home.join(RECORD))?.unwrap_or_default();
    Ok(record.lines().map(PathBuf::from).collect())
}

/// Moves this process to the cgroups of a machine that is running.
pub fn rejoin(machine: &LocalMachine) -> Result<()> {
    let groups = recorded(machine)?.into_iter().map(|root| if is_version_2() { root.join(LEAF) } else { root });
    groups.into_iter().try_for_each(|group| move_to(&group).map_err(Error::file("join", &group)))
}

pub async fn remove(machine: &LocalMachine) -> Result<()> {
    for root in recorded(machine)? {
        let remove = || directory::tree(&root)?.iter().rev().filter(|path| path.is_dir()).try_for_each(fs::remove_dir);
        let mut attempts = 1..ATTEMPTS;
        while let Err(error) = unless_missing(remove()) {
            attempts.next().ok_or_else(|| Error::file("remove", &root)(error))?;
            tokio::time::sleep(BETWEEN_ATTEMPTS).await;
        }
    }
    Ok(())
}
