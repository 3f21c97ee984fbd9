//! The kernel's table of mounts.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

#[derive(Debug, PartialEq)]
pub struct Mount {
    pub point: PathBuf,
    pub kind: String,
    pub options: String,
}

pub fn all() -> Result<Vec<Mount>> {
    let table = Path::new("/proc/self/mounts");
    Ok(parse(&std::fs::read(table).map_err(Error::file("read", table))?))
}

fn parse(table: &[u8]) -> Vec<Mount> {
    let mount = |line: &[u8]| {
        let mut fields = line.split(|byte| *byte == b' ').skip(1);
        let point = unescape(fields.next()?);
        let mut text = || fields.next().map(|field| String::from_utf8_lossy(field).into());
        Some(Mount { point, kind: text()?, options: text()? })
    };
    table.split(|byte| *byte == b'\n').filter_map(mount).collect()
}

/// A space, a tab, a newline or a backslash is written in octal.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (octal, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        bytes.extend(u8::from_str_radix(&String::from_utf8_lossy(octal), 8));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mount_points_are_unescaped() {
        let mount = Mount { point: "/a b/c\\040".into(), kind: "tmpfs".into(), options: "rw,mode=755".into() };
        assert_eq!(parse(b"none /a\\040b/c\\134040 tmpfs rw,mode=755 0 0\n"), [mount]);
    }
}
