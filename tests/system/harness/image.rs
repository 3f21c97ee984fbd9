//! The tests' one container image, made from the installed busybox, so that no registry is needed.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

use super::{Host, scratch};

/// Has a shell and busybox's tools. Given no command, it serves `hello from POD` on port 80, and logs each request.
pub const IMAGE: &str = "troupe.test/busybox:1";
const SERVE: &str = "echo hello from $(hostname) >/tmp/index.html; trap exit TERM; httpd -f -vv -h /tmp & wait";

/// The image, as `docker save` would write it.
pub fn image_archive() -> PathBuf {
    static ARCHIVE: LazyLock<PathBuf> = LazyLock::new(|| {
        let config = json!({"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", SERVE]});
        fs::write(scratch("image.tar"), image(IMAGE, &config, &layer())).unwrap();
        scratch("image.tar")
    });
    ARCHIVE.clone()
}

/// The archive of an image called `tag`, which holds only the installed `binary`, as its entry point.
pub fn binary_image(tag: &str, binary: &str) -> PathBuf {
    let mut layer = Builder::new(Vec::new());
    let archive = scratch(&format!("{binary}-image.tar"));
    add_binary(&mut layer, binary);
    let config = json!({"Env": ["PATH=/bin"], "Entrypoint": [binary]});
    fs::write(&archive, image(tag, &config, &layer.into_inner().unwrap())).unwrap();
    archive
}

fn image(tag: &str, config: &Value, layer: &[u8]) -> Vec<u8> {
    let digest = ring::digest::digest(&ring::digest::SHA256, layer);
    let digest: String = digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    let config = json!({
        "os": "linux",
        "architecture": std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64"),
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{digest}")]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]);
    let mut archive = Builder::new(Vec::new());
    add_file(&mut archive, "layer.tar", layer);
    add_file(&mut archive, "config.json", config.to_string().as_bytes());
    add_file(&mut archive, "manifest.json", manifest.to_string().as_bytes());
    archive.into_inner().unwrap()
}

fn layer() -> Vec<u8> {
    let shell = Host::new("image");
    let mut layer = Builder::new(Vec::new());
    add_binary(&mut layer, "busybox");
    for tool in shell.run("busybox --list").lines().filter(|tool| *tool != "busybox") {
        layer.append_link(&mut header(EntryType::Symlink, 0o777, 0), format!("bin/{tool}"), "busybox").unwrap();
    }
    layer.append_data(&mut header(EntryType::Directory, 0o1777, 0), "tmp", &[][..]).unwrap();
    add_file(&mut layer, "etc/passwd", b"root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n");
    add_file(&mut layer, "etc/group", b"root:x:0:\nnobody:x:65534:\n");
    layer.into_inner().unwrap()
}

fn add_binary(layer: &mut Builder<Vec<u8>>, name: &str) {
    let shell = Host::new("image");
    let path = shell.attempt(format!("command -v {name}")).unwrap_or_else(|_| panic!("no {name}: run `make setup`"));
    add_file(layer, &format!("bin/{name}"), &fs::read(&path).unwrap());
    // A static program has no libraries, and `ldd` fails on it.
    let libraries = shell.attempt(format!("ldd {path}")).unwrap_or_default();
    for library in libraries.split_whitespace().filter(|word| word.starts_with('/')) {
        add_file(layer, library.trim_start_matches('/'), &fs::read(library).unwrap());
    }
}

fn add_file(archive: &mut Builder<Vec<u8>>, path: &str, bytes: &[u8]) {
    archive.append_data(&mut header(EntryType::Regular, 0o755, bytes.len()), path, bytes).unwrap();
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header
}
