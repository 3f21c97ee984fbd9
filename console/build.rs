//! Lists the files under `web/`, so that each is compiled into the binary.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn files(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        found.extend(if path.is_dir() { files(&path)? } else { vec![path] });
    }
    found.sort();
    Ok(found)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=web");
    let mut table = String::from("&[\n");
    for path in files(Path::new("web"))? {
        if path.extension().is_some_and(|extension| ["js", "css", "svg"].iter().any(|served| extension == *served)) {
            let name = path.strip_prefix("web")?;
            table += &format!("({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {path:?}))),\n");
        }
    }
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("assets.rs"), table + "]")?)
}
