//! A registry that wants a password, and has the tests' image under any name.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use base64::prelude::*;

use super::*;

pub const HOST: &str = "registry.troupe.test";
pub const USER: &str = "someone";
pub const PASSWORD: &str = "sesame";
const ADDRESS: &str = "127.0.0.1:5000";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

/// The same shell, with a node that pulls from this registry.
pub fn configure(host: &Host) -> Host {
    let directory = scratch("registries").join(HOST);
    fs::create_dir_all(&directory).unwrap();
    fs::write(directory.join("hosts.toml"), format!("server = \"http://{ADDRESS}\"\n[host.\"http://{ADDRESS}\"]\n"))
        .unwrap();
    host.with("TROUPE_REGISTRY_CONFIG", scratch("registries").display())
}

/// Call it once the image has been imported.
pub fn serve(host: &Host) {
    host.run("mkdir image; tar -C image -xf image.tar");
    // Any difference makes it another image than the imported one.
    let config = [fs::read(scratch("image/config.json")).unwrap(), b"\n".into()].concat();
    let layer = fs::read(scratch("image/layer.tar")).unwrap();
    let describe = |kind: &str, blob: &[u8]| json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest(blob), "size": blob.len()});
    let manifest = json!({
        "schemaVersion": 2, "mediaType": MANIFEST,
        "config": describe("config.v1+json", &config), "layers": [describe("layer.v1.tar", &layer)],
    });
    let listener = TcpListener::bind(ADDRESS).unwrap();
    let blobs = [manifest.to_string().into_bytes(), config, layer];
    // containerd may hang up once it has the headers.
    std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(answer(&stream, &blobs))));
}

fn digest(blob: &[u8]) -> String {
    let sum = ring::digest::digest(&ring::digest::SHA256, blob);
    sum.as_ref().iter().fold("sha256:".into(), |text, byte| format!("{text}{byte:02x}"))
}

fn answer(mut stream: &TcpStream, blobs: &[Vec<u8>; 3]) -> std::io::Result<()> {
    let head =
        BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect::<String>();
    if !head.contains(&BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}"))) {
        return write!(
            stream,
            "HTTP/1.1 401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"tests\"\r\nConnection: close\r\n\r\n"
        );
    }
    let blob = blobs.iter().find(|blob| head.contains(&digest(blob))).unwrap_or(&blobs[0]);
    write!(stream, "HTTP/1.1 200 OK\r\nContent-Type: {MANIFEST}\r\nConnection: close\r\n")?;
    write!(stream, "Docker-Content-Digest: {}\r\nContent-Length: {}\r\n\r\n", digest(blob), blob.len())?;
    stream.write_all(if head.starts_with("HEAD") { &[] } else { blob })
}
