//! Checks the protobuf codec on a directory in which each `NAME.pb` is kube-apiserver's encoding of `NAME.json`.

use std::error::Error;
use std::fs;
use std::path::Path;

use troupe_model::Json;
use troupe_schema::{Schema, body, protobuf};

fn main() -> Result<(), Box<dyn Error>> {
    let directory = std::env::args().nth(1).ok_or("usage: check-protobuf FOLDER")?;
    let mut passed = 0;
    let mut failed = 0;
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        match path.extension().filter(|extension| *extension == "pb").map(|_| check(&path)) {
            Some(Ok(())) => passed += 1,
            Some(Err(error)) => {
                println!("{}: {error}", path.display());
                failed += 1;
            }
            None => {}
        }
    }
    println!("{passed} passed, {failed} failed");
    if passed > 0 && failed == 0 { Ok(()) } else { Err("not every pair agrees".into()) }
}

fn check(path: &Path) -> Result<(), Box<dyn Error>> {
    let bytes = fs::read(path)?;
    let object = body::decode("application/json", &fs::read(path.with_extension("json"))?)?.value;
    // A WatchEvent does not name its kind, so the file's name does.
    let kind = path.file_stem().and_then(|stem| stem.to_str()?.rsplit('.').next()).unwrap_or_default();
    let schema = Schema::built_in(object["apiVersion"].text(), kind).ok_or("no such kind")?;

    let mut decoded = protobuf::decode_as(&schema, &bytes)?;
    schema.normalize(&mut decoded)?;
    for field in ["apiVersion", "kind"] {
        decoded.set(field, object[field].clone());
    }
    if decoded != object {
        return Err(format!("it decodes as {decoded}").into());
    } else if protobuf::encode_as(&schema, &object) != Some(bytes) {
        return Err("its JSON encodes to other bytes".into());
    }
    Ok(())
}
