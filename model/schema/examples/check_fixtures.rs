//! Checks the protobuf codec both ways on a folder of pairs, `GROUP.VERSION.KIND.json` and `GROUP.VERSION.KIND.pb`,
//! that hold the same object. Kubernetes publishes such pairs in the `testdata` of its API repository.

use std::error::Error;
use std::fs;
use std::path::Path;

use serde_json::Value;
use troupe_model::Json;
use troupe_schema::{Schema, body, protobuf};

fn check(json_file: &Path) -> Result<(), Box<dyn Error>> {
    let expected: Value = serde_json::from_slice(&fs::read(json_file)?)?;
    let bytes = fs::read(json_file.with_extension("pb"))?;
    let kind = json_file.with_extension("").extension().ok_or("no kind in the name")?.to_string_lossy().into_owned();
    let schema = Schema::built_in(expected["apiVersion"].text(), &kind).ok_or("not in the table")?;

    let (mut decoded, encoded) = if expected["kind"].is_null() {
        (protobuf::decode_as(&schema, &bytes)?, protobuf::encode_as(&schema, &expected))
    } else {
        (body::decode(protobuf::MEDIA_TYPE, &bytes)?.value, body::to_protobuf(&expected))
    };
    schema.normalize(&mut decoded)?;
    if decoded != expected {
        return Err(format!("decoding differs: {:?}", troupe_model::json::merge_difference(&expected, &decoded)).into());
    }
    if encoded != Some(bytes) {
        return Err("encoding gives other bytes".into());
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let folder = std::env::args_os().nth(1).ok_or("usage: check_fixtures FOLDER")?;
    let (mut passed, mut failed) = (0, 0);
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "json") {
            match check(&path) {
                Ok(()) => passed += 1,
                Err(error) => {
                    failed += 1;
                    println!("{}: {error}", path.display());
                }
            }
        }
    }
    println!("{passed} passed, {failed} failed");
    if failed == 0 && passed > 0 { Ok(()) } else { Err("the check failed".into()) }
}
