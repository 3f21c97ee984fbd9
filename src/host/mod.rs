//! What Troupe needs to know of the machine, and checks before it starts anything.

pub mod address;
pub mod limits;

use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::unistd::{AccessFlags, Uid, access, gethostname};

use crate::error::{Error, Result};

/// Where packages put servers, though a user's `PATH` often lacks them.
const SYSTEM_DIRECTORIES: [&str; 3] = ["/usr/local/sbin", "/usr/sbin", "/sbin"];

pub fn is_root() -> bool {
    Uid::effective().is_root()
}

/// The host's name, in the lower case that a Node's name needs.
pub fn name() -> Result<String> {
    Ok(gethostname().map_err(Error::system("read the host's name"))?.to_string_lossy().trim().to_lowercase())
}

pub fn binary_directories() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path)
        .filter(|directory| directory.is_absolute())
        .chain(SYSTEM_DIRECTORIES.map(PathBuf::from))
        .collect()
}

/// Finds `binary` in the first of `directories` that has it, or names the Debian `package` that does.
pub fn find_binary(binary: &str, package: &str, directories: &[PathBuf]) -> Result<PathBuf> {
    let mut candidates = directories.iter().map(|directory| directory.join(binary));
    let found = candidates.find(|path| path.is_file() && access(path, AccessFlags::X_OK).is_ok());
    found.ok_or_else(|| Error::MissingBinary { binary: binary.into(), package: package.into() })
}

pub fn this_binary() -> Result<PathBuf> {
    std::env::current_exe().map_err(Error::system("find this binary"))
}

/// Runs one of the host's tools on a short `script`, and gives what it prints.
pub fn run(binary: &str, package: &str, arguments: &[&str], script: &str) -> Result<String> {
    let path = find_binary(binary, package, &binary_directories())?;
    let run = || {
        let mut command = Command::new(&path);
        let mut child =
            command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        child.stdin.take().map_or(Ok(()), |mut input| input.write_all(script.as_bytes()))?;
        match child.wait_with_output()? {
            ended if ended.status.success() => Ok(String::from_utf8_lossy(&ended.stdout).trim().into()),
            ended => Err(std::io::Error::other(String::from_utf8_lossy(&ended.stderr))),
        }
    };
    run().map_err(Error::file("run", &path))
}

/// Loads what pods need and the kernel does not load by itself. `troupe status` tells of one that could not be.
pub fn load_modules() {
    for module in ["overlay", "br_netfilter"] {
        if !Path::new("/sys/module").join(module).exists()
            && let Err(error) = run("modprobe", "kmod", &[module], "")
        {
            tracing::debug!(module, %error, "a kernel module was not loaded, and may be built in");
        }
    }
}

/// `variable` is the setting that moves the port.
pub fn check_port(address: SocketAddr, variable: &'static str) -> Result<()> {
    TcpListener::bind(address).map(drop).map_err(|source| Error::Port { address, variable, source })
}
