//! What Troupe needs to know of the machine, and checks before it starts anything.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use nix::unistd::{AccessFlags, Uid, access, gethostname};

use crate::error::{Error, Result};

/// Where packages put servers, though a user's `PATH` often lacks them.
const SYSTEM_FOLDERS: [&str; 3] = ["/usr/local/sbin", "/usr/sbin", "/sbin"];

pub fn is_root() -> bool {
    Uid::effective().is_root()
}

/// The host's name, in the lower case that a Node's name needs.
pub fn name() -> Result<String> {
    Ok(gethostname().map_err(Error::system("read the host's name"))?.to_string_lossy().trim().to_lowercase())
}

pub fn program_folders() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path)
        .filter(|folder| folder.is_absolute())
        .chain(SYSTEM_FOLDERS.map(PathBuf::from))
        .collect()
}

/// Finds `program` in the first of `folders` that has it, or names the Debian `package` that does.
pub fn find_program(program: &str, package: &str, folders: &[PathBuf]) -> Result<PathBuf> {
    let mut candidates = folders.iter().map(|folder| folder.join(program));
    let found = candidates.find(|path| path.is_file() && access(path, AccessFlags::X_OK).is_ok());
    found.ok_or_else(|| Error::MissingProgram { program: program.into(), package: package.into() })
}

pub fn this_program() -> Result<PathBuf> {
    std::env::current_exe().map_err(Error::system("find this program"))
}

/// Runs one of the host's tools on a short `script`.
pub fn run(program: &str, package: &str, arguments: &[&str], script: &str) -> Result<()> {
    let path = find_program(program, package, &program_folders())?;
    let run = || {
        let mut command = Command::new(&path);
        let mut child = command.args(arguments).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        child.stdin.take().map_or(Ok(()), |mut input| input.write_all(script.as_bytes()))?;
        match child.wait_with_output()? {
            ended if ended.status.success() => Ok(()),
            ended => Err(std::io::Error::other(String::from_utf8_lossy(&ended.stderr))),
        }
    };
    run().map_err(Error::file("run", &path))
}

/// `variable` is the setting that moves the port.
pub fn check_port(address: SocketAddr, variable: &'static str) -> Result<()> {
    TcpListener::bind(address).map(drop).map_err(|source| Error::Port { address, variable, source })
}

/// The address of the default route's link. Without such a route it is any link's, and at last the loopback's.
pub fn default_address() -> IpAddr {
    let routes = std::fs::read_to_string("/proc/net/route").unwrap_or_default();
    let link = default_link(&routes);
    let addresses = nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(|entry| {
        let address = entry.address?.as_sockaddr_in()?.ip();
        (!address.is_loopback() && !address.is_link_local()).then_some((entry.interface_name, address))
    });
    let best = addresses.min_by_key(|(name, _)| Some(name.as_str()) != link);
    best.map_or(Ipv4Addr::LOCALHOST, |(_, address)| address).into()
}

fn default_link(routes: &str) -> Option<&str> {
    let defaults = routes.lines().filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [link, "00000000", _, _, _, _, metric, "00000000", ..] => Some((metric.parse::<u32>().ok()?, link)),
        _ => None,
    });
    defaults.min().map(|(_, link)| link)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_route_with_the_lowest_metric_wins() {
        let routes = "Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT\n\
            tun0 00000000 0100080A 0003 0 0 0 00000080 0 0 0\n\
            wlan0 00000000 0101A8C0 0003 0 0 600 00000000 0 0 0\n\
            eth0 00000000 0100000A 0003 0 0 100 00000000 0 0 0\n\
            eth1 0000000A 00000000 0001 0 0 0 00FFFFFF 0 0 0\n";
        assert_eq!(default_link(routes), Some("eth0"));
        assert_eq!(default_link(""), None);
    }
}
