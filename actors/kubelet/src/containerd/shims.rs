//! Ends the shims that containerd leaves behind when the start of a sandbox times out or is given up.

use crate::Settings;
use crate::runtime::ContainerRuntime;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::error::Result;
use crate::host;

#[derive(Default)]
pub struct StrayShims {
    /// Those that had neither a sandbox nor a child at the last look, as a new one has not for a moment.
    suspects: HashSet<(i32, String)>,
}

impl StrayShims {
    pub async fn end(&mut self, settings: &Settings, runtime: &dyn ContainerRuntime) -> Result<()> {
        let socket = settings.cri_socket.clone();
        let mut idle = host::blocking(move || childless(&socket)).await?;
        let sandboxes = if idle.is_empty() { Vec::new() } else { runtime.sandboxes(None).await? };
        idle.retain(|(_, id)| sandboxes.iter().all(|sandbox| sandbox.id != *id));
        for (process, sandbox) in idle.intersection(&self.suspects) {
            tracing::info!(process, sandbox, "ending a shim that has no sandbox");
            // It may just have ended by itself.
            let _ = kill(Pid::from_raw(*process), Signal::SIGKILL);
        }
        self.suspects = idle;
        Ok(())
    }
}

/// The shims of the containerd at `socket` that have no child, each with the id of its sandbox.
fn childless(socket: &Path) -> Result<HashSet<(i32, String)>> {
    let mut shims = HashSet::new();
    let mut parents = HashSet::new();
    for process in host::entries(Path::new("/proc"))? {
        let Ok(id) = host::name_of(&process).parse::<i32>() else { continue };
        let stat = fs::read_to_string(process.join("stat")).unwrap_or_default();
        let Some((name, rest)) = stat.rsplit_once(')') else { continue };
        parents.extend(rest.split_whitespace().nth(1).and_then(|parent| parent.parse::<i32>().ok()));
        // runc's shim is the parent of its containers, which another runtime's need not be.
        if name.ends_with("(containerd-shim") {
            let command = fs::read(process.join("cmdline")).unwrap_or_default();
            shims.extend(sandbox_of(&command, socket).map(|sandbox| (id, sandbox)));
        }
    }
    shims.retain(|(id, _)| !parents.contains(id));
    Ok(shims)
}

fn sandbox_of(command: &[u8], socket: &Path) -> Option<String> {
    let words: Vec<_> = command.split(|byte| *byte == 0).map(OsStr::from_bytes).collect();
    let flag = |name: &str| words.windows(2).find(|pair| pair[0] == name).map(|pair| pair[1]);
    let is_ours = Path::new(words.first()?).ends_with("containerd-shim-runc-v2")
        && flag("-address")? == socket
        && flag("-namespace")? == "k8s.io";
    Some(flag("-id").filter(|_| is_ours)?.to_str()?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_shims_of_our_own_containerd_count() {
        let sandbox = |line: &str| sandbox_of(line.replace(' ', "\0").as_bytes(), Path::new("/ours"));
        assert_eq!(sandbox("/bin/containerd-shim-runc-v2 -namespace k8s.io -id a -address /ours "), Some("a".into()));
        for other in [
            "/bin/containerd-shim-runc-v2 -namespace k8s.io -id a -address /theirs",
            "/bin/containerd-shim-runc-v2 -namespace moby -id a -address /ours",
            "/bin/containerd-shim-kata-v2 -namespace k8s.io -id a -address /ours",
            "",
        ] {
            assert_eq!(sandbox(other), None, "{other}");
        }
    }
}
